use super::{Activation, Bias, BiasGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl Bias {
    fn settings(&self) -> Arguments {
        let slope = if let Activation::Leaky(slope) = self.activation { slope } else { 0.0 };
        let logistic = self.activation == Activation::Sigmoid;
        arguments! { rows: self.rows, channels: self.channels, slope, logistic }
    }
}

impl OnCuda for Bias {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, bias] = inputs();
        let [y] = outputs();
        let variant = Variant::widest(self.dtype, self.channels);
        let grid = Grid::threads(self.rows * self.channels / variant.pack);
        plan.launch("bias::apply", variant, grid, arguments! { x, bias, y }.and(self.settings()));
        Ok(())
    }
}

impl OnCuda for BiasGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, y] = inputs();
        let [dx, dbias] = outputs();
        let Bias { dtype, rows, channels, .. } = self.0;
        let variant = Variant::widest(dtype, channels);
        let groups = rows.div_ceil(8).min(4096);
        let sums = plan.scratch(4 * groups * channels);
        let arguments = arguments! { dy, y, dx, sums, groups }.and(self.0.settings());
        plan.launch("bias::apply_gradient", variant, Grid::threads(groups * channels / variant.pack), arguments);
        let arguments = arguments! { sums, dbias, groups, channels };
        plan.launch("bias::finish_gradient", variant, Grid::warps(channels), arguments);
        Ok(())
    }
}
