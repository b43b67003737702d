//! Region-aware instance normalisation (RAIN; Ling et al. 2021), and plain instance norm, each fused with a leaky ReLU.
//!
//! Each image and channel has a mean μ and a deviation σ in each region, weighted by the mask `m` for the foreground
//! and by `1 − m` for the background. The variance is biased, and statistics are f32.
//!
//! ```text
//! y = (1 − m)·((1 + γb)·(x − μb)/σb + βb) + m·((1 + γf)·((x − μf)/σf·σb + μb) + βf)
//! ```
//!
//! Where either region is empty, the whole image is normalised as a background.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

impl Tape {
    /// `mask` is `f32[N, H, W, 1]`, from 0 to 1, and has no gradient. `affine` is `[4, C]`: γb, βb, γf and βf.
    pub fn rain(&mut self, x: Tensor, mask: Tensor, affine: Tensor, slope: f32) -> Result<Tensor> {
        let rain = Rain::of(self, x, true, slope)?;
        self.expect_map("rain", mask, x)?;
        self.expect("rain", affine, &rain.affine_spec())?;
        Ok(rain.record(self, &[x, mask, affine]))
    }

    /// A `slope` of 0 adds a ReLU, and one of 1 adds nothing.
    pub fn instance_norm(&mut self, x: Tensor, slope: f32) -> Result<Tensor> {
        Ok(Rain::of(self, x, false, slope)?.record(self, &[x]))
    }
}

/// `(x, mask?, affine?) → (y, statistics)`. The statistics of an image's background, and then of its foreground, are
/// three rows: its area, μ and 1/σ.
#[derive(Clone, Copy, Debug)]
pub struct Rain {
    dtype: DType,
    images: usize,
    pixels: usize,
    channels: usize,
    masked: bool,
    slope: f32,
}

impl Rain {
    fn of(tape: &Tape, x: Tensor, masked: bool, slope: f32) -> Result<Self> {
        let [images, height, width, channels] = tape.dims("rain", x)?;
        let dtype = tape.float_type("rain", x)?;
        Ok(Self { dtype, images, pixels: height * width, channels, masked, slope })
    }

    fn regions(&self) -> usize {
        1 + usize::from(self.masked)
    }

    fn affine_spec(&self) -> Spec {
        Spec::f32(&[4, self.channels])
    }

    fn record(self, tape: &mut Tape, inputs: &[Tensor]) -> Tensor {
        let statistics = Spec::f32(&[self.images, self.regions(), 3, self.channels]);
        tape.push(self, inputs, [tape.spec(inputs[0]).clone(), statistics])[0]
    }
}

impl Op for Rain {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [&[call.incoming(tape, 0)], &call.outputs[..], &call.inputs].concat();
        let x_spec = tape.spec(call.inputs[0]).clone();
        if !self.masked {
            return Ok(tape.push(RainGrad(*self), &inputs, [x_spec]).map(Some).into());
        }
        let [dx, daffine] = tape.push(RainGrad(*self), &inputs, [x_spec, self.affine_spec()]);
        Ok(vec![Some(dx), None, Some(daffine)])
    }
}

/// `(dy, y, statistics, x, mask?, affine?) → (dx, daffine?)`
#[derive(Clone, Copy, Debug)]
pub struct RainGrad(Rain);

impl Op for RainGrad {}
