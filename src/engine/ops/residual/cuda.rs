use super::{Residual, ResidualGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::column_sums::ColumnSums;

impl Residual {
    /// What both directions take.
    fn branch(&self) -> Arguments {
        let [x, bias, scale, draws] = inputs();
        arguments! { x, bias, scale, draws, rate: self.rate, rows: self.rows(), pixels: self.pixels, channels: self.channels }
    }
}

impl OnCuda for Residual {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [.., skip] = inputs::<5>();
        let [y] = outputs();
        let variant = Variant::widest(self.dtype, self.channels);
        let grid = Grid::threads(self.rows() * self.channels / variant.pack);
        plan.launch("residual::apply", variant, grid, arguments! { branch: self.branch(), skip, y });
        Ok(())
    }
}

impl OnCuda for ResidualGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [.., dy] = inputs::<5>();
        let [dx, dbias, dscale] = outputs();
        let channels = self.0.channels;
        let variant = Variant::widest(self.0.dtype, channels);
        let [for_bias, for_scale] = [(); 2].map(|()| ColumnSums::of_rows(plan, self.0.rows(), channels));
        let groups = for_bias.groups;
        let sums = arguments! { bias_sums: for_bias.scratch.clone(), scale_sums: for_scale.scratch.clone(), groups };
        let grid = Grid::threads(groups * channels / variant.pack);
        plan.launch(
            "residual::apply_gradient",
            variant,
            grid,
            arguments! { branch: self.0.branch(), dy, dx }.and(sums),
        );
        for_bias.total(plan, dbias);
        for_scale.total(plan, dscale);
        Ok(())
    }
}
