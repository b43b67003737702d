use super::{BLOCK, GroupedFilterGrad, PackGrouped, PackedGrouped, Reach};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::column_sums::ColumnSums;
use crate::engine::ops::norm::EPSILON;

/// As in `kernels/grouped.cu`.
const PIXELS: usize = 4;

impl Reach {
    fn fields(&self) -> Arguments {
        let Self { batch, source: [source_height, source_width], target: [height, width], channels, group, .. } = *self;
        let Self { kernel, stride, spread, padding, .. } = *self;
        arguments! { batch, source_height, source_width, height, width, channels, group, kernel, stride, spread, padding }
    }
}

impl OnCuda for PackedGrouped {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [source, packed] = inputs();
        let [target] = outputs();
        let reach = Reach::new(self.grouping, self.backward);
        let variant = Variant::widest(reach.dtype, reach.channels);
        let grid = Grid::threads(
            reach.batch * reach.target[0] * reach.target[1].div_ceil(PIXELS) * reach.channels / variant.pack,
        );
        let arguments =
            arguments! { source, packed, target, reach: reach.fields(), activation: self.activation.fields() };
        plan.launch("grouped::convolve", variant, grid, arguments);
        Ok(())
    }
}

impl OnCuda for GroupedFilterGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x] = inputs();
        let [dfilter] = outputs();
        let reach = Reach::new(self.0, false);
        let variant = Variant::widest(reach.dtype, reach.channels);
        let weights = reach.channels * self.0.terms();
        // A row of the map is work enough for a thread, so each counts as eight.
        let sums = ColumnSums::of_rows(plan, 8 * reach.batch * reach.target[0], weights);
        let arguments = arguments! { dy, x, sums: sums.scratch.clone(), shares: sums.groups, reach: reach.fields() };
        plan.launch(
            "grouped::sum_filter_gradient",
            variant,
            Grid::threads(sums.groups * weights / variant.pack),
            arguments,
        );
        sums.total(plan, dfilter);
        Ok(())
    }
}

impl OnCuda for PackGrouped {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [filter, affine, running] = inputs();
        let [packed] = outputs();
        let Self { channels, taps, group, fold, backward } = *self;
        let [affine, running] = [affine, running].map(|tensor| tensor.when(fold));
        let length = channels.next_multiple_of(BLOCK) * (taps * group + 1);
        let arguments =
            arguments! { filter, affine, running, packed, length, channels, taps, group, backward, epsilon: EPSILON };
        plan.launch("pack_grouped::blocks", Variant::F32, Grid::threads(length), arguments);
        Ok(())
    }
}
