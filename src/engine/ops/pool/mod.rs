//! Pooling: ResNet's 3×3 maximum with stride 2 and padding 1, and the mean over positions.

mod cost;
mod cpu;
mod cuda;
mod reference;

use super::norm::Mode;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The shape of the tensor that is pooled.
#[derive(Clone, Copy, Debug)]
pub struct Pooled {
    dtype: DType,
    batch: usize,
    height: usize,
    width: usize,
    channels: usize,
}

impl Pooled {
    fn of(tape: &Tape, op: &'static str, x: Tensor) -> Result<Self> {
        let [batch, height, width, channels] = tape.dims(op, x)?;
        Ok(Self { dtype: tape.float_type(op, x)?, batch, height, width, channels })
    }

    fn out_height(&self) -> usize {
        self.height.div_ceil(2)
    }

    fn out_width(&self) -> usize {
        self.width.div_ceil(2)
    }

    fn positions(&self) -> usize {
        self.height * self.width
    }
}

impl Tape {
    /// Only in training does it keep what its gradient needs.
    pub fn max_pool(&mut self, x: Tensor, mode: Mode) -> Result<Tensor> {
        let pooled = Pooled::of(self, "max_pool", x)?;
        let shape = [pooled.batch, pooled.out_height(), pooled.out_width(), pooled.channels];
        let [y, winners] = [pooled.dtype, DType::U8].map(|dtype| Spec::new(dtype, &shape));
        Ok(match mode {
            Mode::Training => self.push(MaxPool(pooled), &[x], [y, winners])[0],
            Mode::Inference => self.push(FrozenMaxPool(pooled), &[x], [y])[0],
        })
    }

    /// `[N, H, W, C]` to `[N, C]`, in f32.
    pub fn mean_pool(&mut self, x: Tensor) -> Result<Tensor> {
        let pooled = Pooled::of(self, "mean_pool", x)?;
        Ok(self.push(MeanPool(pooled), &[x], [Spec::f32(&[pooled.batch, pooled.channels])])[0])
    }
}

/// `(x) → (y, winners)`. A winner is the tap, 0 to 8, of the first maximum; NaN beats everything.
#[derive(Clone, Copy, Debug)]
pub struct MaxPool(Pooled);

impl Op for MaxPool {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.incoming(tape, 0), call.outputs[1]];
        let spec = tape.spec(call.inputs[0]).clone();
        Ok(tape.push(MaxPoolGrad(self.0), &inputs, [spec]).map(Some).into())
    }
}

/// `(x) → y`
#[derive(Clone, Copy, Debug)]
pub struct FrozenMaxPool(Pooled);

impl Op for FrozenMaxPool {}

/// `(dy, winners) → dx`
#[derive(Clone, Copy, Debug)]
pub struct MaxPoolGrad(Pooled);

impl Op for MaxPoolGrad {}

/// `(x) → y`, the mean over each image's pixels in f32.
#[derive(Clone, Copy, Debug)]
pub struct MeanPool(Pooled);

impl Op for MeanPool {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let spec = tape.spec(call.inputs[0]).clone();
        Ok(tape.push(MeanPoolGrad(self.0), &[dy], [spec]).map(Some).into())
    }
}

/// `(dy) → dx`
#[derive(Clone, Copy, Debug)]
pub struct MeanPoolGrad(Pooled);

impl Op for MeanPoolGrad {}
