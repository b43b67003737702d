use super::{NormPool, NormPoolGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, LaunchPlan, OnCuda, arguments, inputs, outputs};
use crate::engine::ops::norm::cuda::Tiling;
use crate::engine::ops::norm::{EPSILON, MOMENTUM, Norm};
use crate::engine::ops::pool::Pooled;

impl NormPool {
    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, own: Arguments) {
        let Pooled { batch, height, width, channels, .. } = self.pooled;
        let Tiling { variant, grid, lanes, .. } = self.norm.tiling();
        plan.launch(name, variant, grid, own.and(arguments! { batch, height, width, channels, lanes }));
    }
}

impl OnCuda for NormPool {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, affine, running] = inputs();
        let [y, statistics, chosen, winners] = outputs();
        let share_count = self.norm.tiling().share_count;
        let shares = plan.scratch(4 * share_count * 2 * self.norm.channels);
        let common = arguments! { x, affine, chosen, shares };
        self.launch(plan, "norm_pool::choose", common.clone().and(arguments! { winners }));
        let own = arguments! { running, y, statistics, share_count, epsilon: EPSILON, momentum: MOMENTUM };
        self.launch(plan, "norm_pool::normalise", common.and(own));
        Ok(())
    }
}

impl OnCuda for NormPoolGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x, affine, statistics, chosen, winners] = inputs();
        let [dx, daffine] = outputs();
        let shares = Norm { rows: self.0.pooled.out_pixels(), ..self.0.norm }.sum_gradient(plan, chosen);
        let own = arguments! { dy, x, affine, statistics, winners, dx, daffine };
        self.0.launch(plan, "norm_pool::backward", shares.and(own));
        Ok(())
    }
}
