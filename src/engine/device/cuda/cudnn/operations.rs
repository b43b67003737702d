//! A convolution as cuDNN's operation descriptors.

use super::descriptor::Descriptor;
use super::sys::cudnnBackendAttributeName_t::*;
use super::sys::cudnnBackendDescriptorType_t::*;
use super::sys::cudnnDataType_t::{CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_DATA_HALF};
use super::sys::cudnnPointwiseMode_t::{self, CUDNN_POINTWISE_ADD, CUDNN_POINTWISE_RELU_FWD};
use crate::engine::{DType, Result};
use std::sync::Arc;

/// Which of a convolution's three products is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Forward,
    /// Forward, plus a residual if asked, plus a bias, then ReLU if asked. That order has precompiled engines.
    Fused {
        residual: bool,
        relu: bool,
    },
    InputGradient,
    FilterGradient,
}

/// Shapes are as the tensors lie in memory: NHWC and KRSC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub pass: Pass,
    pub dtype: DType,
    pub input: [usize; 4],
    pub filter: [usize; 4],
    pub output: [usize; 4],
    pub stride: usize,
    pub padding: usize,
}

const INPUT: i64 = 1;
const FILTER: i64 = 2;
const OUTPUT: i64 = 3;
const BIAS: i64 = 4;
const RESIDUAL: i64 = 5;
/// From here on, identifiers are of f32 intermediates that never reach memory.
const VIRTUAL: i64 = 10;

impl Convolution {
    /// The tensors that a launch names: input, filter and output (or their gradients), then bias and residual.
    pub fn roles(&self) -> &'static [i64] {
        let count = if let Pass::Fused { residual, .. } = self.pass { 4 + usize::from(residual) } else { 3 };
        &[INPUT, FILTER, OUTPUT, BIAS, RESIDUAL][..count]
    }

    /// The size of each of those.
    pub(super) fn tensor_bytes(&self) -> Vec<usize> {
        let shapes = [self.input, self.filter, self.output, [1, 1, 1, self.output[3]], self.output];
        shapes[..self.roles().len()].iter().map(|shape| shape.iter().product::<usize>() * self.dtype.size()).collect()
    }

    /// cuDNN wants the sides as N, C, H, W; only the strides say that channels come last.
    fn tensor(&self, id: i64, shape: [usize; 4]) -> Result<Arc<Descriptor>> {
        let [n, h, w, c] = shape.map(|side| side as i64);
        let data_type = match (self.dtype, id < VIRTUAL) {
            (DType::Bf16, true) => CUDNN_DATA_BFLOAT16,
            (DType::F16, true) => CUDNN_DATA_HALF,
            _ => CUDNN_DATA_FLOAT,
        };
        Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
            .with(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id])?
            .with(CUDNN_ATTR_TENSOR_DATA_TYPE, &[data_type])?
            .with(CUDNN_ATTR_TENSOR_DIMENSIONS, &[n, c, h, w])?
            .with(CUDNN_ATTR_TENSOR_STRIDES, &[h * w * c, 1, w * c, c])?
            // Anything less silently loses the tensor cores.
            .with(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[16_i64])?
            .with(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &[id >= VIRTUAL])?
            .finalize()
    }

    fn convolution(&self, output: &Arc<Descriptor>) -> Result<Arc<Descriptor>> {
        let window = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[CUDNN_DATA_FLOAT])?
            .with(CUDNN_ATTR_CONVOLUTION_CONV_MODE, &[super::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION])?
            .with(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2_i64])?
            .with(CUDNN_ATTR_CONVOLUTION_DILATIONS, &[1_i64; 2])?
            .with(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &[self.stride as i64; 2])?
            .with(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &[self.padding as i64; 2])?
            .with(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &[self.padding as i64; 2])?
            .finalize()?;
        let (kind, [input_name, filter_name, output_name, window_name, alpha, beta]) = match self.pass {
            Pass::Forward | Pass::Fused { .. } => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                ],
            ),
            Pass::InputGradient => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                ],
            ),
            Pass::FilterGradient => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                ],
            ),
        };
        Descriptor::new(kind)?
            .with_parts(input_name, &[&self.tensor(INPUT, self.input)?])?
            .with_parts(filter_name, &[&self.tensor(FILTER, self.filter)?])?
            .with_parts(output_name, &[output])?
            .with_parts(window_name, &[&window])?
            .with(alpha, &[1.0_f32])?
            .with(beta, &[0.0_f32])?
            .finalize()
    }

    /// The operations of the graph, in order.
    pub(super) fn operations(&self) -> Result<Vec<Arc<Descriptor>>> {
        let mut stages = Vec::new();
        if let Pass::Fused { residual, relu } = self.pass {
            if residual {
                stages.push((CUDNN_POINTWISE_ADD, Some(self.tensor(RESIDUAL, self.output)?)));
            }
            stages.push((CUDNN_POINTWISE_ADD, Some(self.tensor(BIAS, [1, 1, 1, self.output[3]])?)));
            stages.extend(relu.then_some((CUDNN_POINTWISE_RELU_FWD, None)));
        }
        let ids = (VIRTUAL..).take(stages.len()).chain([OUTPUT]);
        let results = ids.map(|id| self.tensor(id, self.output)).collect::<Result<Vec<_>>>()?;
        let pointwise = stages
            .into_iter()
            .zip(results.windows(2))
            .map(|((mode, other), ends)| pointwise(mode, &ends[0], other, &ends[1]));
        std::iter::once(self.convolution(&results[0])).chain(pointwise).collect()
    }
}

fn pointwise(
    mode: cudnnPointwiseMode_t,
    x: &Arc<Descriptor>,
    other: Option<Arc<Descriptor>>,
    y: &Arc<Descriptor>,
) -> Result<Arc<Descriptor>> {
    let function = Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .with(CUDNN_ATTR_POINTWISE_MODE, &[mode])?
        .with(CUDNN_ATTR_POINTWISE_MATH_PREC, &[CUDNN_DATA_FLOAT])?
        .finalize()?;
    let mut operation = Descriptor::new(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
        .with_parts(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &[&function])?
        .with_parts(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &[x])?
        .with_parts(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &[y])?
        .with(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, &[1.0_f32])?;
    if let Some(other) = other {
        operation = operation.with_parts(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, &[&other])?;
        operation = operation.with(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, &[1.0_f32])?;
    }
    operation.finalize()
}
