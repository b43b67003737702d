use super::{Linear, LinearGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl Linear {
    fn sizes(&self) -> Arguments {
        arguments! { rows: self.rows, channels: self.channels, outputs: self.outputs }
    }
}

impl OnCuda for Linear {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, weight, bias] = inputs();
        let [y] = outputs();
        let arguments = arguments! { x, weight, bias: bias.when(self.bias), y }.and(self.sizes());
        plan.launch("linear::forward", Variant::F32, Grid::warps(self.rows * self.outputs), arguments);
        Ok(())
    }
}

impl OnCuda for LinearGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x, weight] = inputs();
        let [dx, dweight, dbias] = outputs();
        let layer = self.0;
        let arguments = arguments! { dy, x, weight, dx, dweight, dbias }.and(layer.sizes());
        let grid = Grid::threads(layer.rows.max(layer.outputs) * layer.channels);
        plan.launch("linear::backward", Variant::F32, grid, arguments);
        Ok(())
    }
}
