use super::{FrozenMaxPool, MaxPool, MaxPoolGrad, MeanPool, MeanPoolGrad, Pooled};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl Pooled {
    /// `written` is the pixels of one image that the kernel writes.
    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, written: usize, tensors: Arguments) {
        let Self { dtype, batch, height, width, channels } = *self;
        let variant = Variant::widest(dtype, channels);
        let grid = Grid::threads(batch * written * channels / variant.pack);
        plan.launch(name, variant, grid, tensors.and(arguments! { batch, height, width, channels }));
    }

    fn launch_maximum(&self, plan: &mut LaunchPlan<'_>, keeps_winners: bool) {
        let [x] = inputs();
        let [y, winners] = outputs();
        let tensors = arguments! { x, y, winners: winners.when(keeps_winners) };
        self.launch(plan, "pool::maximum", self.out_height() * self.out_width(), tensors);
    }
}

impl OnCuda for MaxPool {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        self.0.launch_maximum(plan, true);
        Ok(())
    }
}

impl OnCuda for FrozenMaxPool {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        self.0.launch_maximum(plan, false);
        Ok(())
    }
}

impl OnCuda for MaxPoolGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, winners] = inputs();
        let [dx] = outputs();
        self.0.launch(plan, "pool::maximum_grad", self.0.positions(), arguments! { dy, winners, dx });
        Ok(())
    }
}

impl OnCuda for MeanPool {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x] = inputs();
        let [y] = outputs();
        self.0.launch(plan, "pool::mean", 1, arguments! { x, y });
        Ok(())
    }
}

impl OnCuda for MeanPoolGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy] = inputs();
        let [dx] = outputs();
        self.0.launch(plan, "pool::mean_grad", self.0.positions(), arguments! { dy, dx });
        Ok(())
    }
}
