//! A bias for each channel, fused with the activation that follows it.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// What follows the bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// The slope below zero, from 0 for ReLU to 1 for none.
    Leaky(f32),
    Sigmoid,
}

impl Tape {
    /// `activation(x + bias)`, where `bias` is `f32[C]`.
    pub fn biased(&mut self, x: Tensor, bias: Tensor, activation: Activation) -> Result<Tensor> {
        let dtype = self.float_type("biased", x)?;
        let spec = self.spec(x).clone();
        self.expect("biased", bias, &Spec::f32(&[spec.channels()]))?;
        let op = Bias { dtype, rows: spec.elements() / spec.channels(), channels: spec.channels(), activation };
        Ok(self.push(op, &[x, bias], [spec])[0])
    }
}

/// `(x, bias) → y`
#[derive(Clone, Copy, Debug)]
pub struct Bias {
    dtype: DType,
    rows: usize,
    channels: usize,
    activation: Activation,
}

impl Op for Bias {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.incoming(tape, 0), call.outputs[0]];
        let specs = [0, 1].map(|at| tape.spec(call.inputs[at]).clone());
        Ok(tape.push(BiasGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(dy, y) → (dx, dbias)`
#[derive(Clone, Copy, Debug)]
pub struct BiasGrad(Bias);

impl Op for BiasGrad {}
