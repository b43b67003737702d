use super::{RegionPool, RegionPoolGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

/// The pixels of one block of `kernels/region_grad.cu`.
const PIXELS: usize = 7;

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
        let grid = Grid::blocks(positions.div_ceil(PIXELS)).times(batch);
        let grid = grid.with_shared_floats_per_thread((maps * PIXELS).div_ceil(32));
        let tensors = arguments! { attention, trunk, fake, dregions, dlocal, deffect, dattention, dtrunk };
        let arguments = tensors.and(arguments! { positions, maps, channels });
        plan.launch("region_grad::backward", Variant::widest(dtype, channels), grid, arguments);
        Ok(())
    }
}
