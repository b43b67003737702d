use super::{CrossEntropy, CrossEntropyGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl OnCuda for CrossEntropy {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [logits, labels] = inputs();
        let [loss] = outputs();
        let Self { rows, classes, smoothing } = *self;
        let arguments = arguments! { logits, labels, loss, rows, classes, smoothing };
        plan.launch("cross_entropy::forward", Variant::F32, Grid::blocks(1), arguments);
        Ok(())
    }
}

impl OnCuda for CrossEntropyGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [logits, labels, dloss] = inputs();
        let [dlogits] = outputs();
        let CrossEntropy { rows, classes, smoothing } = self.0;
        let arguments = arguments! { logits, labels, dloss, dlogits, rows, classes, smoothing };
        plan.launch("cross_entropy::backward", Variant::F32, Grid::warps(rows), arguments);
        Ok(())
    }
}
