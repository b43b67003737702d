//! Layer norm over the last axis, after the bias of the layer before it: `y = γ · (x + bias − μ)/√(σ² + ε) + β`.
//!
//! `affine` is `[2, C]`: γ, then β. The gradient takes each row's statistics again, so nothing but `x` is kept.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

impl Tape {
    pub fn layer_norm(&mut self, x: Tensor, bias: Option<Tensor>, affine: Tensor, epsilon: f32) -> Result<Tensor> {
        let dtype = self.float_type("layer_norm", x)?;
        let spec = self.spec(x).clone();
        let channels = spec.channels();
        let bias = bias.unwrap_or_else(|| self.fill(0.0, &[channels]));
        self.expect("layer_norm", bias, &Spec::f32(&[channels]))?;
        self.expect("layer_norm", affine, &Spec::f32(&[2, channels]))?;
        let op = LayerNorm { dtype, rows: spec.elements() / channels, channels, epsilon };
        Ok(self.push(op, &[x, bias, affine], [spec])[0])
    }
}

/// `(x, bias, affine) → y`
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    dtype: DType,
    rows: usize,
    channels: usize,
    pub epsilon: f32,
}

impl Op for LayerNorm {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [&[call.incoming(tape, 0)], &call.inputs[..]].concat();
        let specs = [0, 1, 2].map(|input| tape.spec(call.inputs[input]).clone());
        Ok(tape.push(LayerNormGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(dy, x, bias, affine) → (dx, dbias, daffine)`
#[derive(Clone, Copy, Debug)]
pub struct LayerNormGrad(LayerNorm);

impl Op for LayerNormGrad {}
