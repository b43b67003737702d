//! Pooling: ResNet's 3×3 maximum with stride 2 and padding 1, and the mean over positions.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The shape of the tensor that is pooled.
#[derive(Clone, Copy, Debug)]
pub struct Pooled {
    pub(super) dtype: DType,
    pub(super) batch: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
}

impl Pooled {
    pub(super) fn of(tape: &Tape, op: &'static str, x: Tensor) -> Result<Self> {
        let [batch, height, width, channels] = tape.dims(op, x)?;
        Ok(Self { dtype: tape.float_type(op, x)?, batch, height, width, channels })
    }

    pub(super) fn out_height(&self) -> usize {
        self.height.div_ceil(2)
    }

    pub(super) fn out_width(&self) -> usize {
        self.width.div_ceil(2)
    }

    pub(super) fn positions(&self) -> usize {
        self.height * self.width
    }

    pub(super) fn out_pixels(&self) -> usize {
        self.batch * self.out_height() * self.out_width()
    }

    /// Of a tensor with an element for each window.
    pub(super) fn out_spec(&self, dtype: DType) -> Spec {
        Spec::new(dtype, &[self.batch, self.out_height(), self.out_width(), self.channels])
    }
}

impl Tape {
    /// It has no gradient. Training pools with [`Tape::batch_norm_and_pool`].
    pub fn max_pool(&mut self, x: Tensor) -> Result<Tensor> {
        let pooled = Pooled::of(self, "max_pool", x)?;
        Ok(self.push(MaxPool(pooled), &[x], [pooled.out_spec(pooled.dtype)])[0])
    }

    /// `[N, H, W, C]` to `[N, C]`, in f32.
    pub fn mean_pool(&mut self, x: Tensor) -> Result<Tensor> {
        let pooled = Pooled::of(self, "mean_pool", x)?;
        Ok(self.push(MeanPool(pooled), &[x], [Spec::f32(&[pooled.batch, pooled.channels])])[0])
    }
}

/// `(x) → y`. NaN beats everything.
#[derive(Clone, Copy, Debug)]
pub struct MaxPool(Pooled);

impl Op for MaxPool {}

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
