use super::{MaxPool, MeanPool, MeanPoolGrad, Pooled};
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
}

impl OnCuda for MaxPool {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x] = inputs();
        let [y] = outputs();
        self.0.launch(plan, "pool::maximum", self.0.out_height() * self.0.out_width(), arguments! { x, y });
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
