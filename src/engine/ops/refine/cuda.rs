use super::{Join, Refine, Split};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::strip::cuda::PerImage;

impl Split {
    fn variant(&self) -> Variant {
        // A power of two divides both widths if it divides their bitwise union.
        Variant::widest(self.dtype, self.left | self.right)
    }

    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, tensors: Arguments) {
        let grid = Grid::threads(self.rows * self.channels() / self.variant().pack);
        let sizes = arguments! { rows: self.rows, left_width: self.left, right_width: self.right };
        plan.launch(name, self.variant(), grid, tensors.and(sizes));
    }
}

impl OnCuda for Split {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x] = inputs();
        let [left, right] = outputs();
        self.launch(plan, "refine::split", arguments! { x, left, right });
        Ok(())
    }
}

impl OnCuda for Join {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [left, right] = inputs();
        let [x] = outputs();
        self.0.launch(plan, "refine::join", arguments! { left, right, x });
        Ok(())
    }
}

impl OnCuda for Refine {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [projected, strip_weights, frm_weights] = inputs();
        let [pooled, attention] = outputs();
        let scores = plan.scratch(4 * self.split.rows * self.split.left);
        let features = plan.scratch(4 * self.split.rows * self.split.right);
        let frm = self.frm.per_image();
        let work_floats = frm.work_floats.max(self.strip.per_image().work_floats);
        let tensors = arguments! { projected, strip_weights, frm_weights, scores, features, attention, pooled };
        PerImage { work_floats, variant: self.split.variant(), ..frm }.forward(plan, "refine::forward", tensors);
        Ok(())
    }
}
