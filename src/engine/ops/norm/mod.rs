//! Batch norm over the last axis, fused with a residual and ReLU: `y = relu(γ·(x − μ)/√(σ² + ε) + β + residual)`.
//!
//! `affine` is `[2, C]`: γ, then β. `running` is `[2, C]`: the mean, then the unbiased variance. Statistics are f32.

mod cost;
pub(super) mod cpu;
pub(super) mod cuda;
mod mask;
mod reference;

pub(super) use cpu::frozen_scale_and_shift;

use crate::engine::device::cuda::Variant;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// It is added to the variance, and is PyTorch's default.
pub const EPSILON: f32 = 1e-5;
/// The share of a batch's statistics in the running ones.
pub const MOMENTUM: f32 = 0.1;

/// What follows the normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue {
    pub residual: bool,
    pub relu: bool,
}

/// The shape of a batch norm over `[rows][channels]`, and what follows it.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub dtype: DType,
    pub rows: usize,
    pub channels: usize,
    pub epilogue: Epilogue,
    /// A frozen norm's is always [`EPSILON`].
    pub epsilon: f32,
}

impl Norm {
    /// After a residual, `x` no longer shows what ReLU blocked, so training keeps a bit for each element.
    pub fn keeps_mask(&self) -> bool {
        self.epilogue.residual && self.epilogue.relu
    }

    /// The channels in one byte of that mask, which are those that one thread of a card holds.
    fn mask_pack(&self) -> usize {
        Variant::widest(self.dtype, self.channels).pack
    }

    /// Checks the `parameters`, which are `affine` and `running`, against `x`.
    pub(super) fn of(tape: &Tape, x: Tensor, parameters: [Tensor; 2], epilogue: Epilogue) -> Result<Self> {
        let dtype = tape.float_type("batch_norm", x)?;
        let channels = tape.spec(x).channels();
        let norm = Self { dtype, rows: tape.spec(x).elements() / channels, channels, epilogue, epsilon: EPSILON };
        parameters.iter().try_for_each(|&tensor| tape.expect("batch_norm", tensor, &norm.pair_spec()))?;
        Ok(norm)
    }

    /// Of `affine`, `running` and the statistics.
    pub(super) fn pair_spec(&self) -> Spec {
        Spec::f32(&[2, self.channels])
    }
}

/// Whose statistics normalise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The batch's own, which also update the running ones.
    Training,
    Inference,
}

impl Tape {
    /// `parameters` are `affine` and `running`.
    pub fn batch_norm(
        &mut self,
        x: Tensor,
        parameters: [Tensor; 2],
        residual: Option<Tensor>,
        relu: bool,
        mode: Mode,
    ) -> Result<Tensor> {
        self.batch_norm_with(EPSILON, x, parameters, residual, relu, mode)
    }

    /// `scale · (x + bias) + residual`, for inference. It is recorded as a frozen norm, so that a convolution before it takes it in.
    pub fn shift_and_scale(
        &mut self,
        x: Tensor,
        bias: Option<Tensor>,
        scale: Option<Tensor>,
        residual: Option<Tensor>,
    ) -> Result<Tensor> {
        let channels = [self.spec(x).channels()];
        let zeros = self.fill(0.0, &channels);
        let scales = scale.unwrap_or_else(|| self.fill(1.0, &channels));
        let means = bias.map_or(Ok(zeros), |bias| self.convert(bias, -1.0, DType::F32))?;
        let variances = self.fill(1.0 - EPSILON, &channels);
        let parameters = [self.stack(scales, zeros)?, self.stack(means, variances)?];
        self.batch_norm(x, parameters, residual, false, Mode::Inference)
    }

    /// A batch norm with another `epsilon` than PyTorch's default.
    pub fn batch_norm_with(
        &mut self,
        epsilon: f32,
        x: Tensor,
        mut parameters: [Tensor; 2],
        residual: Option<Tensor>,
        relu: bool,
        mode: Mode,
    ) -> Result<Tensor> {
        let spec = self.spec(x).clone();
        let mut norm = Norm::of(self, x, parameters, Epilogue { residual: residual.is_some(), relu })?;
        if mode == Mode::Training {
            norm.epsilon = epsilon;
        } else if epsilon != EPSILON {
            // Every kernel that folds a norm has the default, so the variances take the difference.
            let [none, more] = [0.0, epsilon - EPSILON].map(|value| self.fill(value, &[norm.channels]));
            let difference = self.stack(none, more)?;
            parameters[1] = self.add(parameters[1], difference)?;
        }
        residual.iter().try_for_each(|&tensor| self.expect("batch_norm", tensor, &spec))?;
        let inputs = [&[x], &parameters[..], residual.as_slice()].concat();
        let mask = Spec::new(DType::U8, &[norm.rows, norm.channels / norm.mask_pack()]);
        Ok(match mode {
            Mode::Training if norm.keeps_mask() => {
                self.push(BatchNorm(norm), &inputs, [spec, norm.pair_spec(), mask])[0]
            }
            Mode::Training => self.push(BatchNorm(norm), &inputs, [spec, norm.pair_spec()])[0],
            Mode::Inference => self.push(FrozenNorm(norm), &inputs, [spec])[0],
        })
    }
}

/// `(x, affine, running, residual?) → (y, statistics, mask?)`. The statistics are μ, then `1/√(σ² + ε)`.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm(pub(super) Norm);

impl Op for BatchNorm {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let x = call.inputs[0];
        let affine = call.inputs[1];
        let mut inputs = vec![dy, x, affine, call.outputs[1]];
        let op = BatchNormGrad { norm: self.0, addend: false };
        inputs.extend(call.outputs.get(2));
        let x_spec = tape.spec(x).clone();
        let affine_spec = tape.spec(affine).clone();
        let [dx, daffine, dresidual] = if self.0.keeps_mask() {
            tape.push(op, &inputs, [x_spec.clone(), affine_spec, x_spec])
        } else {
            // Without ReLU the residual's gradient is `dy` itself, and is not written again.
            let [dx, daffine] = tape.push(op, &inputs, [x_spec, affine_spec]);
            [dx, daffine, dy]
        };
        let mut gradients = vec![Some(dx), Some(daffine), None];
        gradients.extend(self.0.epilogue.residual.then_some(Some(dresidual)));
        Ok(gradients)
    }

    fn updates(&self, input: usize) -> bool {
        input == 2
    }
}

/// `(dy, x, affine, statistics) → (dx, daffine)`, or after a residual and ReLU,
/// `(dy, x, affine, statistics, mask, addend?) → (dx, daffine, dresidual)`, where the gradient is `dy + addend`.
#[derive(Clone, Copy, Debug)]
pub struct BatchNormGrad {
    pub norm: Norm,
    pub addend: bool,
}

impl BatchNormGrad {
    /// Without a residual, `x` shows what ReLU blocked, and no mask is needed.
    fn gates_by_x(&self) -> bool {
        !self.norm.epilogue.residual && self.norm.epilogue.relu
    }
}

/// Every device rounds this alike, since it has no sum to contract into a multiply-add.
#[inline(always)]
pub(super) fn is_blocked(centred: f32, scale: f32, shift: f32) -> bool {
    centred * scale <= -shift
}

impl Op for BatchNormGrad {}

/// `(x, affine, running, residual?) → y`. After a convolution the compiler folds it into the filter.
#[derive(Clone, Copy, Debug)]
pub struct FrozenNorm(pub Norm);

impl Op for FrozenNorm {}
