use super::{Goal, PairLoss, PairLossGrad, ProxyLoss, ProxyLossGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl Goal {
    fn arguments(&self) -> Arguments {
        arguments! { sign: self.sign(), logarithmic: self.logarithmic }
    }
}

impl PairLoss {
    fn layout(&self) -> Arguments {
        let Self { sets, size, length, set_stride, member_stride, .. } = *self;
        arguments! { sets, size, length, set_stride, member_stride }
    }

    fn costing(&self) -> Arguments {
        arguments! { group: self.group, share: self.share() }.and(self.goal.arguments())
    }
}

impl OnCuda for PairLoss {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [vectors] = inputs();
        let [loss, gram] = outputs();
        let Self { sets, size, .. } = *self;
        let arguments = arguments! { vectors, gram }.and(self.layout());
        plan.launch("cosine::gram_matrix", Variant::F32, Grid::warps(sets * size * size), arguments);
        let arguments = arguments! { gram, loss, sets, size }.and(self.costing());
        plan.launch("cosine::pair_loss", Variant::F32, Grid::blocks(1), arguments);
        Ok(())
    }
}

impl OnCuda for PairLossGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [vectors, gram, dloss] = inputs();
        let [dvectors] = outputs();
        let arguments = arguments! { vectors, gram, dloss, dvectors }.and(self.0.layout()).and(self.0.costing());
        let grid = Grid::blocks(self.0.sets * self.0.size).with_shared_floats(self.0.size);
        plan.launch("cosine::pair_grad", Variant::F32, grid, arguments);
        Ok(())
    }
}

impl ProxyLoss {
    fn settings(&self) -> Arguments {
        let Self { rows, classes, per_class, length, goal } = *self;
        arguments! { rows, classes, per_class, length }.and(goal.arguments())
    }
}

impl OnCuda for ProxyLoss {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [features, proxies, labels] = inputs();
        let [loss] = outputs();
        let arguments = arguments! { features, proxies, labels, loss }.and(self.settings());
        plan.launch("cosine::proxy_loss", Variant::F32, Grid::blocks(1), arguments);
        Ok(())
    }
}

impl OnCuda for ProxyLossGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [features, proxies, labels, dloss] = inputs();
        let [dfeatures, dproxies] = outputs();
        let arguments = arguments! { features, proxies, labels, dloss, dfeatures, dproxies }.and(self.0.settings());
        let grid = Grid::warps(self.0.rows + self.0.classes * self.0.per_class);
        plan.launch("cosine::proxy_grad", Variant::F32, grid, arguments);
        Ok(())
    }
}
