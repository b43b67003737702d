//! Softmax cross-entropy with label smoothing, averaged over rows. Its gradient is `(softmax − target) / rows`.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

impl Tape {
    /// `logits` is `f32[N, K]` and `labels` `u32[N]`. A label that names no class makes the loss NaN.
    pub fn cross_entropy(&mut self, logits: Tensor, labels: Tensor, smoothing: f32) -> Result<Tensor> {
        let [rows, classes] = self.f32_dims("cross_entropy", logits)?;
        self.expect("cross_entropy", labels, &Spec::new(DType::U32, &[rows]))?;
        Ok(self.push(CrossEntropy { rows, classes, smoothing }, &[logits, labels], [Spec::f32(&[])])[0])
    }
}

/// `(logits, labels) → loss`
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropy {
    rows: usize,
    classes: usize,
    smoothing: f32,
}

impl Op for CrossEntropy {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.inputs[0], call.inputs[1], call.incoming(tape, 0)];
        Ok(tape.push(CrossEntropyGrad(*self), &inputs, [Spec::f32(&[self.rows, self.classes])]).map(Some).into())
    }
}

/// `(logits, labels, dloss) → dlogits`
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropyGrad(CrossEntropy);

impl Op for CrossEntropyGrad {}
