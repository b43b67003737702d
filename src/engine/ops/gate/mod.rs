//! A factor for each channel of each image, which ends squeeze-and-excitation.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

impl Tape {
    /// `x` is `[N, H, W, C]`, and `gates` is `f32[N, C]`.
    pub fn gate(&mut self, x: Tensor, gates: Tensor) -> Result<Tensor> {
        let dtype = self.float_type("gate", x)?;
        let [images, height, width, channels] = self.dims("gate", x)?;
        self.expect("gate", gates, &Spec::f32(&[images, channels]))?;
        Ok(self.push(Gate { dtype, images, pixels: height * width, channels }, &[x, gates], [self.spec(x).clone()])[0])
    }
}

/// `(x, gates) → y`
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    dtype: DType,
    images: usize,
    /// Of one image.
    pixels: usize,
    channels: usize,
}

impl Op for Gate {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let [dgates] = tape.push(GateGrad(*self), &[dy, call.inputs[0]], [Spec::f32(&[self.images, self.channels])]);
        Ok(vec![Some(tape.gate(dy, call.inputs[1])?), Some(dgates)])
    }
}

/// `(dy, x) → dgates`
#[derive(Clone, Copy, Debug)]
pub struct GateGrad(Gate);

impl Op for GateGrad {}
