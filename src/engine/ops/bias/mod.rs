//! A bias for each channel, fused with the activation that follows it.

mod activation;
mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

pub use activation::Activation;

impl Tape {
    /// `activation(x + bias)`, where `bias` is `f32[C]`.
    pub fn biased(&mut self, x: Tensor, bias: Tensor, activation: Activation) -> Result<Tensor> {
        self.push_bias(x, bias, activation, false)
    }

    /// `activation(x)`
    pub fn activated(&mut self, x: Tensor, activation: Activation) -> Result<Tensor> {
        let zeros = self.fill(0.0, &[self.spec(x).channels()]);
        self.push_bias(x, zeros, activation, true)
    }

    fn push_bias(&mut self, x: Tensor, bias: Tensor, activation: Activation, is_zero: bool) -> Result<Tensor> {
        let dtype = self.float_type("biased", x)?;
        let spec = self.spec(x).clone();
        self.expect("biased", bias, &Spec::f32(&[spec.channels()]))?;
        let op =
            Bias { dtype, rows: spec.elements() / spec.channels(), channels: spec.channels(), activation, is_zero };
        Ok(self.push(op, &[x, bias], [spec])[0])
    }
}

/// `(x, bias) → y`
#[derive(Clone, Copy, Debug)]
pub struct Bias {
    dtype: DType,
    rows: usize,
    channels: usize,
    pub activation: Activation,
    /// The bias is all zeros, so a convolution can take the activation alone.
    pub is_zero: bool,
}

impl Op for Bias {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let kept = if self.activation.keeps_input() { call.inputs[0] } else { call.outputs[0] };
        let inputs = [call.incoming(tape, 0), kept, call.inputs[1]];
        let specs = [0, 1].map(|at| tape.spec(call.inputs[at]).clone());
        Ok(tape.push(BiasGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(dy, y or x, bias) → (dx, dbias)`. See [`Activation::keeps_input`].
#[derive(Clone, Copy, Debug)]
pub struct BiasGrad(Bias);

impl Op for BiasGrad {}
