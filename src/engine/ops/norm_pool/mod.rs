//! Batch norm, ReLU and the max pool as one op, for training a stem. The normalised map never reaches memory.
//!
//! The norm and ReLU never reverse the order of a channel's values unless its scale is negative. So each window's winner is
//! picked from `x` itself, by the scale's sign, and only the winners are normalised.

mod cost;
mod cpu;
mod cuda;
mod reference;

use super::norm::{Epilogue, Mode, Norm};
use super::pool::Pooled;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Tape, Tensor};

impl Tape {
    /// `max_pool(relu(batch_norm(x)))`. `parameters` are `affine` and `running`.
    pub fn batch_norm_and_pool(&mut self, x: Tensor, parameters: [Tensor; 2], mode: Mode) -> Result<Tensor> {
        if mode == Mode::Inference {
            let map = self.batch_norm(x, parameters, None, true, mode)?;
            return self.max_pool(map);
        }
        let pooled = Pooled::of(self, "batch_norm_and_pool", x)?;
        let norm = Norm::of(self, x, parameters, Epilogue { residual: false, relu: true })?;
        let y = pooled.out_spec(norm.dtype);
        let outputs = [y.clone(), norm.pair_spec(), y, pooled.out_spec(DType::U8)];
        Ok(self.push(NormPool { norm, pooled }, &[x, parameters[0], parameters[1]], outputs)[0])
    }
}

/// `(x, affine, running) → (y, statistics, chosen, winners)`
///
/// A winner is the tap, 0 to 8, of the first best element of a window, and `chosen` is that element of `x`.
#[derive(Clone, Copy, Debug)]
pub struct NormPool {
    norm: Norm,
    pooled: Pooled,
}

impl Op for NormPool {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [&[call.incoming(tape, 0)], &call.inputs[..2], &call.outputs[1..]].concat();
        let specs = [0, 1].map(|index| tape.spec(call.inputs[index]).clone());
        Ok(tape.push(NormPoolGrad(*self), &inputs, specs).map(Some).into())
    }

    fn updates(&self, input: usize) -> bool {
        input == 2
    }
}

/// `(dy, x, affine, statistics, chosen, winners) → (dx, daffine)`. Only the winners have a gradient, so the sums are over those.
#[derive(Clone, Copy, Debug)]
pub struct NormPoolGrad(NormPool);

impl Op for NormPoolGrad {}
