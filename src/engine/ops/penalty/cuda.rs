use super::{MeanPenalty, MeanPenaltyGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl MeanPenalty {
    /// The inputs and settings that both passes take.
    fn arguments(&self) -> Arguments {
        let [x, targets] = inputs();
        arguments! {
            x,
            targets: targets.when(self.constant.is_none()),
            weights: Arg::Input(self.weights_input()).when(self.weighted),
            constant: self.constant.unwrap_or(0.0),
            penalty: self.penalty as usize,
            length: self.length,
            channels: self.channels,
        }
    }
}

impl OnCuda for MeanPenalty {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [loss, share] = outputs();
        let blocks = self.length.div_ceil(1024).min(512);
        let sums = plan.scratch(8 * blocks);
        plan.launch("penalty::sums", Variant::F32, Grid::blocks(blocks), self.arguments().and(arguments! { sums }));
        plan.launch("penalty::finish", Variant::F32, Grid::blocks(1), arguments! { sums, loss, share, blocks });
        Ok(())
    }
}

impl OnCuda for MeanPenaltyGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [share, dloss] = std::array::from_fn(|index| Arg::Input(self.0.input_count() + index));
        let [dx] = outputs();
        let arguments = self.0.arguments().and(arguments! { share, dloss, dx });
        plan.launch("penalty::backward", Variant::F32, Grid::threads(self.0.length), arguments);
        Ok(())
    }
}
