//! Losses that are the mean of a penalty on each element, which a map may weigh. All f32.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{Result, Spec, Tape, Tensor};

/// What an element `x` costs, given its target `t`. `kernels/penalty.cu` has them in this order.
#[derive(Clone, Copy, Debug)]
pub enum Penalty {
    /// `|x − t|`
    Absolute,
    /// `(x − t)²`
    Square,
    /// `max(0, 1 − t·x)`
    Hinge,
    /// `−t·x`
    Linear,
    /// The binary cross-entropy of the logit `x`.
    Logistic,
}

/// It has no gradient.
#[derive(Clone, Copy)]
pub enum Goal {
    Each(Tensor),
    All(f32),
}

impl Tape {
    /// With `weights`, a map over `x`, the mean is a weighted one, and 0 where they all are.
    pub fn mean_penalty(&mut self, penalty: Penalty, x: Tensor, goal: Goal, weights: Option<Tensor>) -> Result<Tensor> {
        let spec = Spec::f32(&self.spec(x).shape);
        let mut inputs = vec![x];
        let constant = match goal {
            Goal::All(value) => Some(value),
            Goal::Each(targets) => {
                inputs.push(targets);
                None
            }
        };
        self.float_type("mean_penalty", x)?;
        inputs.iter().try_for_each(|&input| self.expect("mean_penalty", input, &spec))?;
        weights.iter().try_for_each(|&weights| self.expect_map("mean_penalty", weights, x))?;
        inputs.extend(weights);
        let length = spec.elements();
        let channels = spec.channels();
        let op = MeanPenalty { penalty, length, channels, constant, weighted: weights.is_some() };
        Ok(self.push(op, &inputs, [Spec::f32(&[]), Spec::f32(&[])])[0])
    }
}

/// `(x, targets?, weights?) → (loss, share)`. The share is 1 over the sum of the elements' weights, or 0.
#[derive(Clone, Copy, Debug)]
pub struct MeanPenalty {
    penalty: Penalty,
    length: usize,
    channels: usize,
    constant: Option<f32>,
    weighted: bool,
}

impl MeanPenalty {
    /// Where the weights are among the inputs, or would be.
    fn weights_input(&self) -> usize {
        1 + usize::from(self.constant.is_none())
    }

    fn input_count(&self) -> usize {
        self.weights_input() + usize::from(self.weighted)
    }
}

impl Op for MeanPenalty {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [&call.inputs[..], &[call.outputs[1], call.incoming(tape, 0)]].concat();
        Ok(tape.push(MeanPenaltyGrad(*self), &inputs, [tape.spec(call.inputs[0]).clone()]).map(Some).into())
    }
}

/// `(x, targets?, weights?, share, dloss) → dx`
#[derive(Clone, Copy, Debug)]
pub struct MeanPenaltyGrad(MeanPenalty);

impl Op for MeanPenaltyGrad {}
