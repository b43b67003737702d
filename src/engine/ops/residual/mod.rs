//! The end of a residual branch in training: `y = skip + keep · scale · (x + bias)`.
//!
//! `scale` is the layer scale of each channel. `keep` is stochastic depth (Huang et al. 2016): 0 for an image whose draw is
//! below the rate, and `1/(1 − rate)` for the others.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// What is done to a branch before it is added.
#[derive(Clone, Copy, Default)]
pub struct BranchEnd {
    pub bias: Option<Tensor>,
    pub scale: Option<Tensor>,
    /// A draw from 0 to 1 for each image, and the rate.
    pub dropping: Option<(Tensor, f32)>,
}

impl Tape {
    pub fn add_branch(&mut self, x: Tensor, skip: Tensor, end: BranchEnd) -> Result<Tensor> {
        const OP: &str = "add_branch";
        let dtype = self.float_type(OP, x)?;
        let [images, height, width, channels] = self.dims(OP, x)?;
        let bias = end.bias.unwrap_or_else(|| self.fill(0.0, &[channels]));
        let scale = end.scale.unwrap_or_else(|| self.fill(1.0, &[channels]));
        let (draws, rate) = end.dropping.unwrap_or_else(|| (self.fill(1.0, &[images]), 0.0));
        require!((0.0..1.0).contains(&rate), OP, "the rate is {rate}");
        self.expect(OP, skip, self.spec(x))?;
        self.expect(OP, draws, &Spec::f32(&[images]))?;
        [bias, scale].iter().try_for_each(|&vector| self.expect(OP, vector, &Spec::f32(&[channels])))?;
        let op = Residual { dtype, images, pixels: height * width, channels, rate };
        Ok(self.push(op, &[x, bias, scale, draws, skip], [self.spec(x).clone()])[0])
    }
}

/// `(x, bias, scale, draws, skip) → y`
#[derive(Clone, Copy, Debug)]
pub struct Residual {
    dtype: DType,
    images: usize,
    /// Of one image.
    pixels: usize,
    channels: usize,
    rate: f32,
}

impl Residual {
    fn rows(&self) -> usize {
        self.images * self.pixels
    }

    #[inline(always)]
    fn keep(&self, draw: f32) -> f32 {
        if draw < self.rate { 0.0 } else { 1.0 / (1.0 - self.rate) }
    }
}

impl Op for Residual {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let specs = [0, 1, 2].map(|input| tape.spec(call.inputs[input]).clone());
        let [dx, dbias, dscale] = tape.push(ResidualGrad(*self), &[&call.inputs[..4], &[dy]].concat(), specs);
        Ok(vec![Some(dx), Some(dbias), Some(dscale), None, Some(dy)])
    }
}

/// `(x, bias, scale, draws, dy) → (dx, dbias, dscale)`
#[derive(Clone, Copy, Debug)]
pub struct ResidualGrad(Residual);

impl Op for ResidualGrad {}
