//! EfficientNetV2 (Tan and Le 2021), with TensorFlow's padding and epsilon, which its published weights were trained with.

use super::layers::{ConvNorm, Scope, Shape};
use super::pass::{Pass, Skip};
use super::{Defaults, Definition, Network, depths};
use crate::engine::nn::{Init, Piece};
use crate::engine::ops::bias::Activation;
use crate::engine::ops::input::Normalisation;
use crate::engine::{Result, State, Tensor};

pub const V2_S: Definition = Definition {
    // The padding of a strided layer is that of an even side.
    size_step: 32,
    normalisation: Normalisation { mean: [0.5; 3], deviation: [0.5; 3] },
    ..Definition::of(
        build,
        Defaults { pretrained: "in21k", size: 224, lr: 5e-4, head_lr_scale: 2.0, drop_path: 0.1, decay_vectors: false },
    )
};

const EPSILON: f32 = 1e-3;
const STEM_CHANNELS: usize = 24;
const LAST_CHANNELS: usize = 1280;

#[derive(Clone, Copy)]
enum Form {
    /// One 3×3 layer.
    Plain,
    /// Fused-MBConv: a 3×3 layer widens the channels so many times, and a 1×1 layer narrows them.
    Fused(usize),
    /// MBConv: a 1×1 layer widens them, and a depthwise layer and an excitation come before they are narrowed.
    Mobile(usize),
}

/// The paper's Table 4: each stage's form, blocks, first stride and channels.
const STAGES: [(Form, usize, usize, usize); 6] = [
    (Form::Plain, 2, 1, 24),
    (Form::Fused(4), 4, 2, 48),
    (Form::Fused(4), 4, 2, 64),
    (Form::Mobile(4), 6, 2, 128),
    (Form::Mobile(6), 9, 1, 160),
    (Form::Mobile(6), 15, 2, 256),
];

fn layer(scope: &mut Scope<'_>, names: [&str; 2], shape: Shape) -> Result<ConvNorm> {
    let padding = if shape.stride > 1 { 0 } else { shape.padding };
    let mut layer = scope.conv_norm(names, Shape { padding, ..shape }, 1.0)?;
    layer.norm.epsilon = EPSILON;
    Ok(layer)
}

fn with_silu(pass: &mut Pass<'_>, layer: &ConvNorm, mut x: Tensor) -> Result<Tensor> {
    if layer.conv.shape.stride > 1 {
        // TensorFlow pads only on the right and below.
        x = pass.tape.layer(&layer.conv.name).pad(x, 2, 1)?;
        x = pass.tape.pad(x, 1, 1)?;
    }
    let y = pass.conv_norm(layer, x, false)?;
    pass.tape.activated(y, Activation::Silu)
}

/// Squeeze-and-excitation, as the weight and the bias of each of its two layers.
struct Excitation {
    name: String,
    layers: [[State; 2]; 2],
}

impl Excitation {
    fn new(scope: &mut Scope<'_>, channels: usize, hidden: usize) -> Result<Self> {
        let mut linear = |name: &str, inputs, outputs| -> Result<[State; 2]> {
            let weight =
                Piece::new(scope.name(format!("se.{name}.weight")), &[outputs, inputs, 1, 1], Init::fan_in(inputs));
            Ok([
                scope.declare(&[outputs, inputs], weight)?,
                scope.tensor(format!("se.{name}.bias"), &[outputs], Init::Constant(0.0))?,
            ])
        };
        Ok(Self {
            layers: [linear("conv_reduce", channels, hidden)?, linear("conv_expand", hidden, channels)?],
            name: scope.name("se"),
        })
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor) -> Result<Tensor> {
        let tape = pass.tape.layer(&self.name);
        let mut gates = tape.mean_pool(x)?;
        for (layer, activation) in self.layers.iter().zip([Activation::Silu, Activation::Sigmoid]) {
            let [weight, bias] = layer.each_ref().map(|state| tape.state(state));
            gates = tape.linear(gates, weight, None)?;
            gates = tape.biased(gates, bias, activation)?;
        }
        tape.gate(x, gates)
    }
}

struct Block {
    /// Each ends with SiLU.
    activated: Vec<ConvNorm>,
    excitation: Option<Excitation>,
    project: Option<ConvNorm>,
    keeps_shape: bool,
}

impl Block {
    fn new(scope: &mut Scope<'_>, form: Form, inputs: usize, outputs: usize, stride: usize) -> Result<Self> {
        let mut block = Self {
            activated: Vec::new(),
            excitation: None,
            project: None,
            keeps_shape: stride == 1 && inputs == outputs,
        };
        match form {
            Form::Plain => block.activated.push(layer(scope, ["conv", "bn1"], Shape::new(inputs, outputs, 3))?),
            Form::Fused(widening) => {
                let wide = widening * inputs;
                block.activated.push(layer(
                    scope,
                    ["conv_exp", "bn1"],
                    Shape::new(inputs, wide, 3).with_stride(stride),
                )?);
                block.project = Some(layer(scope, ["conv_pwl", "bn2"], Shape::new(wide, outputs, 1))?);
            }
            Form::Mobile(widening) => {
                let wide = widening * inputs;
                block.activated.push(layer(scope, ["conv_pw", "bn1"], Shape::new(inputs, wide, 1))?);
                block.activated.push(layer(scope, ["conv_dw", "bn2"], Shape::depthwise(wide, 3).with_stride(stride))?);
                block.excitation = Some(Excitation::new(scope, wide, inputs / 4)?);
                block.project = Some(layer(scope, ["conv_pwl", "bn3"], Shape::new(wide, outputs, 1))?);
            }
        }
        Ok(block)
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor, depth: f32) -> Result<Tensor> {
        let y = self.activated.iter().try_fold(x, |x, layer| with_silu(pass, layer, x))?;
        let y = self.excitation.as_ref().map_or(Ok(y), |excitation| excitation.apply(pass, y))?;
        let skip = Skip { tensor: x, depth };
        match &self.project {
            Some(project) if self.keeps_shape => pass.add_conv_norm(project, y, skip, false),
            Some(project) => pass.conv_norm(project, y, false),
            None => pass.add(y, skip),
        }
    }
}

struct EfficientNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    last: ConvNorm,
}

fn build(scope: &mut Scope<'_>) -> Result<Box<dyn Network>> {
    let stem = layer(scope, ["conv_stem", "bn1"], Shape::new(3, STEM_CHANNELS, 3).with_stride(2))?;
    let mut blocks = Vec::new();
    let mut channels = STEM_CHANNELS;
    for (stage, (form, count, stride, outputs)) in STAGES.into_iter().enumerate() {
        for index in 0..count {
            let stride = if index == 0 { stride } else { 1 };
            blocks.push(Block::new(&mut scope.at(format!("blocks.{stage}.{index}")), form, channels, outputs, stride)?);
            channels = outputs;
        }
    }
    Ok(Box::new(EfficientNet {
        stem,
        blocks,
        last: layer(scope, ["conv_head", "bn2"], Shape::new(channels, LAST_CHANNELS, 1))?,
    }))
}

impl Network for EfficientNet {
    fn channels(&self) -> usize {
        LAST_CHANNELS
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = with_silu(pass, &self.stem, images)?;
        let x = self
            .blocks
            .iter()
            .zip(depths(self.blocks.len()))
            .try_fold(x, |x, (block, depth)| block.apply(pass, x, depth))?;
        with_silu(pass, &self.last, x)
    }
}
