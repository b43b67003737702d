use super::{CHUNK, GlobalNorm, Rule, Update};
use crate::engine::Result;
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

/// A `Chunk` of `kernels/optimizer.cu` for each chunk. `of_tensor` gives the fields that a tensor's chunks share.
fn chunk_table(chunks: &[(usize, usize)], lengths: &[usize], of_tensor: impl Fn(usize) -> Arguments) -> Arg {
    let row = |&(tensor, start): &(usize, usize)| {
        arguments! { start, end: lengths[tensor].min(start + CHUNK) }.and(of_tensor(tensor))
    };
    Arg::Table(chunks.iter().map(row).collect())
}

/// The fields by which a chunk finds the gradient that is this input.
fn gradient_fields(input: usize, rounded_gradients: &[usize]) -> Arguments {
    let is_rounded = rounded_gradients.contains(&input);
    arguments! { gradient: Arg::Input(input).when(!is_rounded), rounded_gradient: Arg::Input(input).when(is_rounded) }
}

impl OnCuda for GlobalNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [length] = outputs();
        let count = self.chunks.len();
        let chunks = chunk_table(&self.chunks, &self.lengths, |tensor| {
            let [parameter, first_moment, second_moment, rounded_parameter] = [const { Arg::Null }; 4];
            let unused = arguments! { parameter, first_moment, second_moment, rounded_parameter, rate_scale: 0.0, decay_scale: 0.0 };
            gradient_fields(tensor, &self.rounded_gradients).and(unused)
        });
        let by_chunk = plan.scratch(4 * count);
        plan.launch("optimizer::squares", Variant::F32, Grid::blocks(count), arguments! { chunks, by_chunk });
        plan.launch("optimizer::finish_norm", Variant::F32, Grid::blocks(1), arguments! { by_chunk, length, count });
        Ok(())
    }
}

impl OnCuda for Update {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [pace, length] = inputs();
        let chunks = chunk_table(&self.chunks, &self.lengths, |slot| {
            let gradient = self.first_input(slot);
            let [parameter, first_moment, second_moment] =
                std::array::from_fn(|index| Arg::Input(gradient + 1 + index));
            let second_moment = second_moment.when(self.rule.moments() == 2);
            let copy = self.rounded_parameters.iter().position(|&input| input == gradient + 1);
            let rounded_parameter = copy.map_or(Arg::Null, Arg::Output);
            let rate_scale = self.rate_scales[slot];
            let decay_scale = self.decay_scales[slot];
            let states =
                arguments! { parameter, first_moment, second_moment, rounded_parameter, rate_scale, decay_scale };
            gradient_fields(gradient, &self.rounded_gradients).and(states)
        });
        let (name, settings) = match self.rule {
            Rule::Sgd { momentum, decay } => ("optimizer::sgd", arguments! { momentum, decay }),
            Rule::AdamW { betas: [beta1, beta2], epsilon, decay } => {
                ("optimizer::adamw", arguments! { beta1, beta2, epsilon, decay })
            }
        };
        let arguments = arguments! { chunks, pace, length, clip: self.clip }.and(settings);
        plan.launch(name, Variant::F32, Grid::blocks(self.chunks.len()), arguments);
        Ok(())
    }
}
