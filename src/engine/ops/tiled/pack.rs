//! The kernels that put weights in the order that ours read them. What they make does not depend on the tile or the
//! batch, so every program of a model shares it.

use super::{ConvProblem, StemProblem};
use crate::engine::ops::conv::quantized::ConvQuantization;
use crate::engine::tape::Lowering;
use crate::engine::{DType, Spec, Tensor};

/// As in `kernels/head_weights.cuh`.
const HEAD_FLOATS: usize = 39_664;

/// `(filter, scales?, affine, running, and the shortcut's three?) → (packed, bias, multipliers?)`. Only int8 has the scales
/// and the multipliers.
#[derive(Debug)]
pub(super) struct PackRows {
    pub dtype: DType,
    pub filters: usize,
    pub rows: usize,
    pub main_length: usize,
    pub shortcut_length: usize,
    pub quantization: Option<ConvQuantization>,
}

impl PackRows {
    pub fn record(lowering: &mut Lowering, problem: &ConvProblem, weights: Vec<Tensor>) -> Vec<Tensor> {
        let pack = Self {
            dtype: problem.geometry.dtype,
            filters: problem.geometry.filters,
            rows: problem.padded_filters(),
            main_length: problem.main_length(),
            shortcut_length: problem.shortcut_channels(),
            quantization: problem.quantization,
        };
        let mut specs = vec![Spec::new(pack.dtype, &[pack.rows, problem.length()]), Spec::f32(&[pack.rows])];
        specs.extend(pack.quantization.map(|_| Spec::f32(&[pack.rows])));
        lowering.push_temporaries(pack, weights, specs)
    }
}

/// `(filter, affine, running) → (packed, bias)`
#[derive(Debug)]
pub(super) struct PackStem {
    /// The type of the stem's result.
    pub dtype: DType,
}

impl PackStem {
    /// A filter is 7 rows of 8 pixels of 4 channels.
    pub const SHAPE: [usize; 4] = [64, 7, 8, 4];

    pub fn record(lowering: &mut Lowering, problem: StemProblem, weights: Vec<Tensor>) -> Vec<Tensor> {
        let specs = vec![Spec::new(problem.dtype, &Self::SHAPE), Spec::f32(&Self::SHAPE[..1])];
        lowering.push_temporaries(Self { dtype: super::Problem::Stem(problem).dtype() }, weights, specs)
    }
}

/// `(strip weights, frm weights, affine, running) → packed`
#[derive(Debug)]
pub(super) struct PackHead;

impl PackHead {
    pub fn record(lowering: &mut Lowering, weights: Vec<Tensor>) -> Vec<Tensor> {
        lowering.push_temporaries(Self, weights, vec![Spec::f32(&[HEAD_FLOATS])])
    }
}
