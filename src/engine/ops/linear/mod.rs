//! A fully connected layer in f32: `y = x · weightᵀ + bias`.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{Result, Spec, Tape, Tensor};

impl Tape {
    /// `x` is `[N, C]`, `weight` `[K, C]` and `bias` `[K]`.
    pub fn linear(&mut self, x: Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        let [rows, channels] = self.f32_dims("linear", x)?;
        let [outputs, _] = self.dims("linear", weight)?;
        self.expect("linear", weight, &Spec::f32(&[outputs, channels]))?;
        bias.iter().try_for_each(|&bias| self.expect("linear", bias, &Spec::f32(&[outputs])))?;
        let op = Linear { rows, channels, outputs, bias: bias.is_some() };
        Ok(self.push(op, &[&[x, weight], bias.as_slice()].concat(), [Spec::f32(&[rows, outputs])])[0])
    }
}

/// `(x, weight, bias?) → y`
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    rows: usize,
    channels: usize,
    outputs: usize,
    bias: bool,
}

impl Op for Linear {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let x = call.inputs[0];
        let weight = call.inputs[1];
        let specs = [tape.spec(x).clone(), tape.spec(weight).clone(), Spec::f32(&[self.outputs])];
        Ok(tape.push(LinearGrad(*self), &[dy, x, weight], specs).map(Some)[..call.inputs.len()].into())
    }
}

/// `(dy, x, weight) → (dx, dweight, dbias)`
#[derive(Clone, Copy, Debug)]
pub struct LinearGrad(Linear);

impl Op for LinearGrad {}
