//! Inference in int8: unsigned bytes for activations, and signed ones with a scale for each filter.
//!
//! Without VNNI, x86 multiplies bytes quickly only into 16-bit sums, which saturate. So a filter's scale is chosen such
//! that no activations can make them: then every processor gets the same exact sums.

use super::Geometry;
use crate::engine::device::cpu::tile;
use crate::engine::error::{Result, require};
use crate::engine::ops::norm::Epilogue;
use crate::engine::tape::{Lower, Lowering, Node, Op, Target};
use crate::engine::{DType, Spec, Tape, Tensor};

/// What one 16-bit sum takes of every eight channels.
const SHARING_A_SUM: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];
/// The most that the levels of one sign among those may total, since 255 times it fits an i16.
const MOST_IN_A_SUM: i16 = 128;

/// A weight as a whole number of scales.
#[inline(always)]
pub fn level(weight: f32, scale: f32) -> i8 {
    // Adding this leaves the nearest whole number in the low bits, and vectorises.
    ((weight / scale).clamp(-127.0, 127.0) + 12_582_912.0).to_bits() as i8
}

/// Whether no sum can saturate on these levels of a KRSC filter.
pub fn is_exact(levels: &[i8]) -> bool {
    let fits = |eight: &[i8; 8], members: [usize; 4]| {
        let total = |sign: i16| members.iter().map(|&c| (sign * i16::from(eight[c])).max(0)).sum::<i16>();
        total(1).max(total(-1)) <= MOST_IN_A_SUM
    };
    levels
        .as_chunks()
        .0
        .iter()
        .fold(true, |all, eight| all & fits(eight, SHARING_A_SUM[0]) & fits(eight, SHARING_A_SUM[1]))
}

/// The finest scale for one filter of a KRSC tensor at which [`is_exact`] holds.
pub fn finest_scale(weights: &[f32]) -> f32 {
    let total = |eight: &[f32; 8], members: [usize; 4], sign: f32| {
        members.iter().map(|&c| (sign * eight[c]).max(0.0)).sum::<f32>()
    };
    let totals = weights
        .as_chunks()
        .0
        .iter()
        .flat_map(|eight| SHARING_A_SUM.map(|members| total(eight, members, 1.0).max(total(eight, members, -1.0))));
    // Rounding adds up to a half to each of the four.
    (totals.fold(0.0, f32::max) / f32::from(MOST_IN_A_SUM - 2)).max(1e-20)
}

/// What a tensor's bytes stand for: `(byte − zero) · scale`.
#[derive(Clone, Copy, Debug)]
pub struct Quantization {
    pub scale: f32,
    /// Zero is 128 instead of 0. An unsigned result is thereby rectified.
    pub signed: bool,
}

impl Quantization {
    /// The byte that stands for zero, which is also called the zero point.
    pub fn zero(self) -> f32 {
        if self.signed { 128.0 } else { 0.0 }
    }
}

/// A tensor of bytes, and what they stand for.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedTensor {
    pub tensor: Tensor,
    pub quantization: Quantization,
}

/// A convolution and the frozen batch norm that follows it.
pub struct QuantizedLayer {
    /// f32, KRSC. At its `scales`, `[K]`, its levels must pass [`is_exact`].
    pub filter: Tensor,
    pub scales: Tensor,
    /// `affine` and `running`.
    pub norm: [Tensor; 2],
    pub stride: usize,
    pub padding: usize,
}

impl Tape {
    /// `x` is f32, or on CUDA f16.
    pub fn quantize(&mut self, x: Tensor, quantization: Quantization) -> Result<QuantizedTensor> {
        let dtype = self.spec(x).dtype;
        require!(matches!(dtype, DType::F32 | DType::F16), "quantize", "expected f32 or f16, found {dtype}");
        let spec = Spec::new(DType::U8, &self.spec(x).shape);
        Ok(QuantizedTensor {
            tensor: self.push(Quantize { dtype, length: spec.elements(), quantization }, &[x], [spec])[0],
            quantization,
        })
    }

    /// `dtype` is f32, or on CUDA f16.
    pub fn dequantize(
        &mut self,
        QuantizedTensor { tensor, quantization }: QuantizedTensor,
        dtype: DType,
    ) -> Result<Tensor> {
        require!(matches!(dtype, DType::F32 | DType::F16), "dequantize", "expected f32 or f16, found {dtype}");
        let spec = Spec::new(dtype, &self.spec(tensor).shape);
        self.expect("dequantize", tensor, &Spec::new(DType::U8, &spec.shape))?;
        Ok(self.push(Dequantize { dtype, length: spec.elements(), quantization }, &[tensor], [spec])[0])
    }

    /// `norm(conv(x)) + residual`, in bytes of the `output` quantization.
    pub fn quantized_conv(
        &mut self,
        x: QuantizedTensor,
        layer: &QuantizedLayer,
        residual: Option<QuantizedTensor>,
        output: Quantization,
    ) -> Result<QuantizedTensor> {
        const OP: &str = "quantized_conv";
        let geometry = Geometry::of(self, x.tensor, layer.filter, layer.stride, layer.padding)?;
        let fits = geometry.dtype == DType::U8 && geometry.channels.is_multiple_of(8) && !x.quantization.signed;
        require!(fits, OP, "expected unsigned bytes with a multiple of 8 channels, found {:?}", self.spec(x.tensor));
        self.expect(OP, layer.scales, &Spec::f32(&[geometry.filters]))?;
        layer.norm.iter().try_for_each(|&pair| self.expect(OP, pair, &Spec::f32(&[2, geometry.filters])))?;
        residual.iter().try_for_each(|residual| self.expect(OP, residual.tensor, &geometry.output_spec()))?;
        let quantization = ConvQuantization {
            input: x.quantization,
            residual: residual.map(|residual| residual.quantization),
            output,
        };
        let mut inputs = vec![x.tensor, layer.filter, layer.scales, layer.norm[0], layer.norm[1]];
        inputs.extend(residual.map(|residual| residual.tensor));
        let [tensor] = self.push(QuantizedConv { geometry, quantization }, &inputs, [geometry.output_spec()]);
        Ok(QuantizedTensor { tensor, quantization: output })
    }
}

/// `(x) → bytes`
#[derive(Clone, Copy, Debug)]
pub struct Quantize {
    pub(super) dtype: DType,
    pub(super) length: usize,
    pub quantization: Quantization,
}

impl Op for Quantize {}

/// `(bytes) → x`
#[derive(Clone, Copy, Debug)]
pub struct Dequantize {
    pub(super) dtype: DType,
    pub(super) length: usize,
    pub quantization: Quantization,
}

impl Op for Dequantize {}

/// What the bytes around one convolution stand for.
#[derive(Clone, Copy, Debug)]
pub struct ConvQuantization {
    pub input: Quantization,
    pub residual: Option<Quantization>,
    pub output: Quantization,
}

impl ConvQuantization {
    /// An unsigned result is rectified by its own saturation.
    pub fn epilogue(&self) -> Epilogue {
        Epilogue { residual: self.residual.is_some(), relu: !self.output.signed }
    }

    /// The output's scales in one of the residual's.
    pub fn residual_factor(&self) -> f32 {
        self.residual.map_or(0.0, |residual| residual.scale / self.output.scale)
    }

    /// What the bias gains from the zeros: the output's, less what the residual's adds.
    pub fn offset(&self) -> f32 {
        self.output.zero() - self.residual.map_or(0.0, |residual| residual.zero() * self.residual_factor())
    }
}

/// `(x, filter, scales, affine, running, residual?) → y`
#[derive(Clone, Copy, Debug)]
pub struct QuantizedConv {
    pub geometry: Geometry,
    pub quantization: ConvQuantization,
}

impl Op for QuantizedConv {}

impl Lower for QuantizedConv {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        let columns = if let Target::Cpu(isa) = lowering.target { tile::columns(isa) } else { 1 };
        let filters = self.geometry.filters;
        let length = self.geometry.taps() * self.geometry.channels;
        let padded = filters.next_multiple_of(columns);
        let packed = [padded * length / 4, padded, padded].map(|words| lowering.temporary(Spec::f32(&[words])));
        lowering.push(
            PackQuantized { filters, length, quantization: self.quantization },
            node.inputs[1..5].to_vec(),
            packed.into(),
        );
        let inputs = [&node.inputs[..1], &packed, &node.inputs[5..]].concat();
        lowering.push(PackedQuantizedConv(*self), inputs, node.outputs.clone());
    }
}

/// `(filter, scales, affine, running) → (panels, multipliers, biases)`, the last two in the output's scales.
#[derive(Debug)]
pub(super) struct PackQuantized {
    pub filters: usize,
    pub length: usize,
    pub quantization: ConvQuantization,
}

/// `(x, panels, multipliers, biases, residual?) → y`
#[derive(Debug)]
pub(super) struct PackedQuantizedConv(pub QuantizedConv);
