use super::{Frm, FrmGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::strip::cuda::PerImage;

impl Frm {
    pub(in crate::engine::ops) fn per_image(&self) -> PerImage {
        let Self { batch, height, width, channels, maps } = *self;
        let lines = height + width;
        PerImage {
            batch,
            sizes: arguments! { height, width, channels, maps },
            work_floats: 2 * lines * channels + self.positions() + (lines + self.positions()) * maps,
            weight_count: self.weight_count(),
            variant: Variant::F32,
        }
    }
}

impl OnCuda for Frm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [features, attention, weights] = inputs();
        let [pooled] = outputs();
        self.per_image().forward(plan, "frm::forward", arguments! { features, attention, weights, pooled });
        Ok(())
    }
}

impl OnCuda for FrmGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [features, attention, weights, dpooled] = inputs();
        let [dfeatures, dattention, dweights] = outputs();
        let tensors = arguments! { features, attention, weights, dpooled, dfeatures, dattention };
        self.0.per_image().backward(plan, "frm::backward", tensors, dweights);
        Ok(())
    }
}
