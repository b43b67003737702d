use super::{Crop, Orient, VIEWS};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl OnCuda for Crop {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [cuts, pool] = inputs();
        let [chips, has_data] = outputs();
        let Self { batch, size } = *self;
        let stretches = plan.scratch(8 * batch);
        plan.launch("crop::survey", Variant::F32, Grid::blocks(batch), arguments! { cuts, pool, stretches, has_data });
        let arguments = arguments! { cuts, pool, stretches, chips, size };
        plan.launch("crop::letterbox", Variant::F32, Grid::threads(size * size).times(batch), arguments);
        Ok(())
    }
}

impl OnCuda for Orient {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [chips] = inputs();
        let [views] = outputs();
        let Self { batch, size } = *self;
        let grid = Grid::threads(size * size).times(VIEWS * batch);
        plan.launch("crop::orient", Variant::F32, grid, arguments! { chips, views, size });
        Ok(())
    }
}
