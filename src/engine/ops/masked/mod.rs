//! Masks, which are `f32[N, H, W, 1]` from 0 to 1 and have no gradient: following one through a convolution, and
//! changing an image only inside one. All f32.

mod cost;
mod cpu;
mod cuda;
mod reference;

use super::conv::Geometry;
use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// What a window sees of a mask, at each place. Padding lies outside the mask.
#[derive(Clone, Copy)]
pub struct Covered {
    /// The mean of the mask. With a kernel as large as its stride, this is the mask shrunk by area.
    pub share: Tensor,
    /// 1 where the share is above 0, and 0 elsewhere.
    pub any: Tensor,
    /// `any / share`, by which a partial convolution makes up for what it did not see.
    pub amends: Tensor,
}

impl Tape {
    pub fn coverage(&mut self, mask: Tensor, [kernel, stride, padding]: [usize; 3]) -> Result<Covered> {
        let [batch, height, width, channels] = self.f32_dims("coverage", mask)?;
        let window =
            Geometry { dtype: DType::F32, batch, height, width, channels, filters: 1, kernel, stride, padding };
        require!(channels == 1 && window.fits(), "coverage", "the window does not fit: {window:?}");
        let spec = Spec::f32(&[batch, window.out_height(), window.out_width(), 1]);
        let [share, any, amends] = self.push(Coverage(window), &[mask], [spec.clone(), spec.clone(), spec]);
        Ok(Covered { share, any, amends })
    }

    /// `image + mask · (gain · image + offset)`. `change` has a gain for each of the image's channels, and then an offset.
    pub fn retouch(&mut self, image: Tensor, change: Tensor, mask: Tensor) -> Result<Tensor> {
        let [images, height, width, channels] = self.f32_dims("retouch", image)?;
        self.expect("retouch", change, &Spec::f32(&[images, height, width, 2 * channels]))?;
        self.expect_map("retouch", mask, image)?;
        let op = Retouch { pixels: images * height * width, channels };
        Ok(self.push(op, &[image, change, mask], [self.spec(image).clone()])[0])
    }
}

/// `(mask) → (share, any, amends)`
#[derive(Clone, Copy, Debug)]
pub struct Coverage(Geometry);

impl Op for Coverage {}

/// `(image, change, mask) → y`
#[derive(Clone, Copy, Debug)]
pub struct Retouch {
    pixels: usize,
    channels: usize,
}

impl Op for Retouch {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [&call.inputs[..], &[call.incoming(tape, 0)]].concat();
        let specs = [0, 1].map(|at| tape.spec(call.inputs[at]).clone());
        Ok(tape.push(RetouchGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(image, change, mask, dy) → (dimage, dchange)`
#[derive(Clone, Copy, Debug)]
pub struct RetouchGrad(Retouch);

impl Op for RetouchGrad {}
