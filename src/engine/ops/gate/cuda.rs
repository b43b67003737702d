use super::{Gate, GateGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl OnCuda for Gate {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, gates] = inputs();
        let [y] = outputs();
        let Self { dtype, images, pixels, channels } = *self;
        let variant = Variant::widest(dtype, channels);
        let grid = Grid::threads(images * pixels * channels / variant.pack);
        plan.launch("gate::apply", variant, grid, arguments! { x, gates, y, images, pixels, channels });
        Ok(())
    }
}

impl OnCuda for GateGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x] = inputs();
        let [dgates] = outputs();
        let Gate { dtype, images, pixels, channels } = self.0;
        let variant = Variant::widest(dtype, channels);
        let grid = Grid::warps(images * channels / variant.pack);
        plan.launch("gate::sum_gradient", variant, grid, arguments! { dy, x, dgates, images, pixels, channels });
        Ok(())
    }
}
