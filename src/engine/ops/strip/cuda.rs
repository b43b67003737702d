use super::{StripAttention, StripAttentionGrad};
use crate::engine::device::cuda::{
    Arg, Arguments, COMMON_SHARED_BYTES, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs,
};
use crate::engine::{DType, Result};

/// A kernel of which a block is one image, with working memory of its own.
pub struct PerImage {
    pub batch: usize,
    pub sizes: Arguments,
    /// The working memory of the forward pass. The backward one needs as much again.
    pub work_floats: usize,
    pub weight_count: usize,
    pub variant: Variant,
}

impl PerImage {
    /// The working memory is shared memory if it fits there, and otherwise spills to the op's scratch.
    pub fn forward(&self, plan: &mut LaunchPlan<'_>, name: &'static str, tensors: Arguments) {
        let work_floats = self.work_floats;
        let fits = 4 * work_floats <= COMMON_SHARED_BYTES;
        let spill = if fits { Arg::Null } else { plan.scratch(4 * self.batch * work_floats) };
        let grid = Grid::blocks(self.batch).with_shared_floats(if fits { work_floats } else { 0 });
        plan.launch(name, self.variant, grid, tensors.and(self.sizes.clone()).and(arguments! { spill, work_floats }));
    }

    /// The kernel writes each image's gradient of the weights, and their sum goes to `dweights`.
    pub fn backward(&self, plan: &mut LaunchPlan<'_>, name: &'static str, tensors: Arguments, dweights: Arg) {
        let columns = self.weight_count;
        let by_image = plan.scratch(4 * self.batch * columns);
        let doubled = Self { work_floats: 2 * self.work_floats, sizes: self.sizes.clone(), ..*self };
        doubled.forward(plan, name, tensors.and(arguments! { by_image }));
        let arguments = arguments! { matrix: by_image, totals: dweights, row_count: self.batch, columns };
        let variant = Variant::widest(DType::F32, columns);
        plan.launch("sums::rows", variant, Grid::threads(columns / variant.pack), arguments);
    }
}

impl StripAttention {
    pub(in crate::engine::ops) fn per_image(&self) -> PerImage {
        let Self { batch, height, width, maps } = *self;
        PerImage {
            batch,
            sizes: arguments! { height, width, maps },
            work_floats: 2 * self.image_length() + 2 * (height + width) * maps,
            weight_count: self.weight_count(),
            variant: Variant::F32,
        }
    }
}

impl OnCuda for StripAttention {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [scores, weights] = inputs();
        let [attention] = outputs();
        self.per_image().forward(plan, "strip::forward", arguments! { scores, weights, attention });
        Ok(())
    }
}

impl OnCuda for StripAttentionGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [scores, weights, dattention] = inputs();
        let [dscores, dweights] = outputs();
        let tensors = arguments! { scores, weights, dattention, dscores };
        self.0.per_image().backward(plan, "strip::backward", tensors, dweights);
        Ok(())
    }
}
