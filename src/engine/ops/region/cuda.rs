use super::{RegionPool, RegionPoolGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl OnCuda for RegionPool {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [attention, trunk, noise] = inputs();
        let [regions, local, effect, fake] = outputs();
        let Self { dtype, batch, positions, maps, channels } = *self;
        let arguments = arguments! { attention, trunk, noise, regions, local, effect, fake, positions, maps, channels };
        let grid = Grid::threads(channels).times(batch).with_shared_floats(maps.next_multiple_of(4) + positions);
        plan.launch("region::forward", Variant::scalar(dtype), grid, arguments);
        Ok(())
    }
}

impl OnCuda for RegionPoolGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [attention, trunk, fake, dregions, dlocal, deffect] = inputs();
        let [dattention, dtrunk] = outputs();
        let RegionPool { dtype, batch, positions, maps, channels } = self.0;
        let variant = Variant::scalar(dtype);
        let common = arguments! { dregions, dlocal, deffect, positions, maps, channels };
        let arguments = common.clone().and(arguments! { trunk, dattention, batch });
        plan.launch("region::attention_grad", variant, Grid::warps(batch * positions), arguments);
        let grid = Grid::threads(channels).times(batch).with_shared_floats_per_thread(maps);
        plan.launch("region::trunk_grad", variant, grid, common.and(arguments! { attention, fake, dtrunk }));
        Ok(())
    }
}
