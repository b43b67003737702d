use super::{SHORTEST, SpectralNorm, SpectralNormGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl SpectralNorm {
    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, grid: Grid, own: Arguments) {
        plan.launch(name, Variant::F32, grid, own.and(arguments! { rows: self.rows, columns: self.columns }));
    }
}

impl OnCuda for SpectralNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [weight, u] = inputs();
        let [y, saved] = outputs();
        self.launch(plan, "spectral::across", Grid::threads(self.columns), arguments! { weight, u, saved });
        self.launch(plan, "spectral::down", Grid::warps(self.rows), arguments! { weight, saved });
        self.launch(plan, "spectral::finish", Grid::blocks(1), arguments! { saved, u, shortest: SHORTEST });
        self.launch(plan, "spectral::divide", Grid::threads(self.rows * self.columns), arguments! { weight, saved, y });
        Ok(())
    }
}

impl OnCuda for SpectralNormGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, y, saved] = inputs();
        let [dweight] = outputs();
        let norm = self.0;
        let by_row = plan.scratch(4 * norm.rows);
        norm.launch(plan, "spectral::row_products", Grid::warps(norm.rows), arguments! { dy, y, by_row });
        norm.launch(plan, "spectral::backward", Grid::blocks(norm.rows), arguments! { dy, saved, by_row, dweight });
        Ok(())
    }
}
