//! What a tiled op computes, apart from how.

use crate::engine::ops::conv::quantized::{ConvQuantization, Quantization, QuantizedConv};
use crate::engine::ops::conv::{Conv, Geometry};
use crate::engine::ops::input::Normalisation;
use crate::engine::ops::norm::{Epilogue, Mode};
use crate::engine::ops::{frm, strip};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// A convolution with its frozen batch norm.
///
/// `(x, filter, affine, running, residual?) → y`. A shortcut brings its own four in the residual's place, and int8 has
/// the filter's scales after the filter.
#[derive(Clone, Copy, Debug)]
pub struct ConvProblem {
    pub geometry: Geometry,
    pub epilogue: Epilogue,
    /// A 1×1 convolution of another tensor, with its own batch norm, that is added before the ReLU. It stays apart in
    /// int8, where each of the two has its own scales.
    pub shortcut: Option<Geometry>,
    /// Only int8 has it.
    pub quantization: Option<ConvQuantization>,
}

impl ConvProblem {
    /// The number of products in one sum.
    pub fn length(&self) -> usize {
        self.main_length() + self.shortcut_channels()
    }

    pub fn main_length(&self) -> usize {
        self.geometry.taps() * self.geometry.channels
    }

    pub fn shortcut_channels(&self) -> usize {
        self.shortcut.map_or(0, |shortcut| shortcut.channels)
    }

    /// The rows of the packed filter, which `kernels/tiled.cuh` describes.
    pub fn padded_filters(&self) -> usize {
        self.geometry.filters.next_multiple_of(64)
    }

    fn record(&self, tape: &mut Tape) -> Vec<Tensor> {
        let mut inputs = conv_inputs(tape, self.geometry, self.quantization.is_some());
        let result = [self.geometry.output_spec()];
        if self.epilogue.residual {
            inputs.push(tape.input(result[0].clone()));
        }
        if let Some(quantization) = self.quantization {
            return tape.push(QuantizedConv { geometry: self.geometry, quantization }, &inputs, result).into();
        }
        let mut epilogue = self.epilogue;
        if let Some(geometry) = self.shortcut {
            let shortcut = Conv { geometry, norm: Some(Epilogue { residual: false, relu: false }) };
            let its_inputs = conv_inputs(tape, geometry, false);
            inputs.extend(tape.push(shortcut, &its_inputs, result.clone()));
            epilogue.residual = true;
        }
        tape.push(Conv { geometry: self.geometry, norm: Some(epilogue) }, &inputs, result).into()
    }
}

fn conv_inputs(tape: &mut Tape, geometry: Geometry, with_scales: bool) -> Vec<Tensor> {
    let mut specs = vec![geometry.input_spec(), geometry.filter_spec()];
    specs.extend(with_scales.then(|| Spec::f32(&[geometry.filters])));
    specs.extend([Spec::f32(&[2, geometry.filters]), Spec::f32(&[2, geometry.filters])]);
    specs.into_iter().map(|spec| tape.input(spec)).collect()
}

/// ResNet's stem, from square images of bytes to the pooled map: `(pixels, filter, affine, running) → y`.
#[derive(Clone, Copy, Debug)]
pub struct StemProblem {
    /// The type that it multiplies in.
    pub dtype: DType,
    pub batch: usize,
    pub size: usize,
    pub normalisation: Normalisation,
    /// In int8, the result is bytes of this scale.
    pub output: Option<Quantization>,
}

impl StemProblem {
    pub const EPILOGUE: Epilogue = Epilogue { residual: false, relu: true };

    pub fn geometry(&self) -> Geometry {
        let Self { dtype, batch, size, .. } = *self;
        Geometry { dtype, batch, height: size, width: size, channels: 3, filters: 64, kernel: 7, stride: 2, padding: 3 }
    }

    pub fn result_type(&self) -> DType {
        if self.output.is_some() { DType::U8 } else { self.dtype }
    }

    pub fn pooled_side(&self) -> usize {
        self.size.div_ceil(4)
    }

    fn record(&self, tape: &mut Tape) -> Result<Vec<Tensor>> {
        let geometry = self.geometry();
        let pixels = tape.input(Spec::new(DType::U8, &[self.batch, self.size, self.size, 3]));
        let filter = tape.input(geometry.filter_spec());
        let [affine, running] = [(); 2].map(|()| tape.input(Spec::f32(&[2, geometry.filters])));
        let views = tape.views(pixels, None, self.normalisation, self.dtype)?;
        let conv = Conv { geometry, norm: Some(Self::EPILOGUE) };
        let [map] = tape.push(conv, &[views, filter, affine, running], [geometry.output_spec()]);
        let pooled = tape.max_pool(map)?;
        Ok(vec![match self.output {
            Some(scale) => tape.quantize(pooled, scale)?.tensor,
            None => pooled,
        }])
    }
}

/// C2Net's head at its default sizes, after its convolution.
///
/// `(projected, strip weights, frm weights, affine, running, weight, bias) → (logits, embedding, attention)`
#[derive(Clone, Copy, Debug)]
pub struct HeadProblem {
    pub dtype: DType,
    pub batch: usize,
    pub side: usize,
    pub classes: usize,
}

impl HeadProblem {
    /// As in `kernels/head_weights.cuh`.
    pub const MAPS: usize = 16;
    pub const FEATURES: usize = 256;

    fn record(&self, tape: &mut Tape) -> Result<Vec<Tensor>> {
        let projected =
            tape.input(Spec::new(self.dtype, &[self.batch, self.side, self.side, Self::MAPS + Self::FEATURES]));
        let mut input = |shape: &[usize]| tape.input(Spec::f32(shape));
        let strip = input(&[strip::weight_lengths(Self::MAPS).iter().sum()]);
        let frm = input(&[frm::weight_lengths(Self::FEATURES, Self::MAPS).iter().sum()]);
        let neck = [input(&[2, Self::FEATURES]), input(&[2, Self::FEATURES])];
        let weight = input(&[self.classes, Self::FEATURES]);
        let bias = input(&[self.classes]);
        let [refined, attention] = tape.refine(projected, Self::MAPS, strip, frm)?;
        let embedding = tape.batch_norm(refined, neck, None, false, Mode::Inference)?;
        Ok(vec![tape.linear(embedding, weight, Some(bias))?, embedding, attention])
    }
}

/// The three kinds of work that have tensor-core kernels.
#[derive(Clone, Copy, Debug)]
pub enum Problem {
    Conv(ConvProblem),
    Stem(StemProblem),
    Head(HeadProblem),
}

impl Problem {
    /// The type of the activations that its kernel makes, or for the head of those that it takes.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Conv(conv) => conv.geometry.dtype,
            Self::Stem(stem) => stem.result_type(),
            Self::Head(head) => head.dtype,
        }
    }

    /// The ordinary ops that it stands for, with its inputs and its outputs in their order.
    pub fn parts(&self) -> Tape {
        let mut tape = Tape::new();
        let outputs = match self {
            Self::Conv(conv) => Ok(conv.record(&mut tape)),
            Self::Stem(stem) => stem.record(&mut tape),
            Self::Head(head) => head.record(&mut tape),
        };
        tape.outputs = outputs.expect("a problem's shapes fit one another");
        tape
    }
}

/// It shows all that decides a problem's speed, and so leaves out int8's quantization.
impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dtype = self.dtype();
        match *self {
            Self::Conv(ConvProblem { geometry, epilogue, shortcut, .. }) => {
                let Geometry { filters, kernel, stride, padding, .. } = geometry;
                write!(f, "Conv({:?} to {filters} k{kernel} s{stride} p{padding}", geometry.input_spec())?;
                if let Some(shortcut) = shortcut {
                    write!(f, ", shortcut {:?} s{}", shortcut.input_spec(), shortcut.stride)?;
                }
                let residual = if epilogue.residual { ", residual" } else { "" };
                write!(f, "{residual}{})", if epilogue.relu { ", relu" } else { "" })
            }
            Self::Stem(StemProblem { batch, size, .. }) => write!(f, "StemConv({dtype}, {batch} of {size})"),
            Self::Head(HeadProblem { batch, side, classes, .. }) => {
                write!(f, "Head({dtype}, {batch} of {side}, {classes} classes)")
            }
        }
    }
}
