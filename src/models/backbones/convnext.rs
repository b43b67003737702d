//! ConvNeXt (Liu et al. 2022).

use super::layers::{Conv, LayerNorm, Scope, Shape};
use super::pass::{Pass, Skip};
use super::{Defaults, Definition, Network, depths};
use crate::engine::nn::Init;
use crate::engine::ops::bias::Activation;
use crate::engine::{Result, State, Tensor};

pub const TINY: Definition = Definition {
    size_step: 32,
    ..Definition::of(
        |scope| build(scope, [3, 3, 9, 3], 96),
        Defaults {
            pretrained: "fb_in22k",
            size: 224,
            lr: 1.5e-4,
            head_lr_scale: 6.0,
            drop_path: 0.1,
            decay_vectors: false,
        },
    )
};

const EPSILON: f32 = 1e-6;

struct Block {
    /// The first block of each later stage halves the map before it.
    downsample: Option<(LayerNorm, Conv)>,
    layer_scale: State,
    depthwise: Conv,
    norm: LayerNorm,
    expand: Conv,
    project: Conv,
}

impl Block {
    fn new(scope: &mut Scope<'_>, channels: usize, downsample: Option<(LayerNorm, Conv)>) -> Result<Self> {
        Ok(Self {
            downsample,
            layer_scale: scope.tensor("gamma", &[channels], Init::Constant(1e-6))?,
            depthwise: scope.biased_conv("conv_dw", Shape::depthwise(channels, 7))?,
            norm: scope.layer_norm("norm", channels, EPSILON)?,
            expand: scope.biased_linear("mlp.fc1", channels, 4 * channels)?,
            project: scope.biased_linear("mlp.fc2", 4 * channels, channels)?,
        })
    }

    fn apply(&self, pass: &mut Pass<'_>, mut x: Tensor, depth: f32) -> Result<Tensor> {
        if let Some((norm, conv)) = &self.downsample {
            x = pass.layer_norm(norm, x)?;
            x = pass.conv(conv, x)?;
        }
        let mixed = pass.conv_and_layer_norm(&self.depthwise, &self.norm, x)?;
        let hidden = pass.activated_conv(&self.expand, mixed, Activation::Gelu)?;
        pass.add_conv(&self.project, hidden, Some(&self.layer_scale), Skip { tensor: x, depth })
    }
}

struct ConvNext {
    stem: (Conv, LayerNorm),
    blocks: Vec<Block>,
    /// The paper applies it after pooling. Here it takes each pixel, as timm does for a network with no pool.
    last_norm: LayerNorm,
    channels: usize,
}

/// `width` is the first stage's, and each later one has twice as much.
fn build(scope: &mut Scope<'_>, stages: [usize; 4], width: usize) -> Result<Box<dyn Network>> {
    let stem = (scope.biased_conv("stem.0", Shape::patches(3, width, 4))?, scope.layer_norm("stem.1", width, EPSILON)?);
    let mut blocks = Vec::new();
    for (stage, count) in stages.into_iter().enumerate() {
        let scope = &mut scope.at(format!("stages.{stage}"));
        let channels = width << stage;
        let mut downsample = None;
        if stage > 0 {
            let norm = scope.layer_norm("downsample.0", channels / 2, EPSILON)?;
            downsample = Some((norm, scope.biased_conv("downsample.1", Shape::patches(channels / 2, channels, 2))?));
        }
        for index in 0..count {
            blocks.push(Block::new(&mut scope.at(format!("blocks.{index}")), channels, downsample.take())?);
        }
    }
    let channels = 8 * width;
    Ok(Box::new(ConvNext { stem, blocks, last_norm: scope.layer_norm("head.norm", channels, EPSILON)?, channels }))
}

impl Network for ConvNext {
    fn channels(&self) -> usize {
        self.channels
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = pass.conv_and_layer_norm(&self.stem.0, &self.stem.1, images)?;
        let x = self
            .blocks
            .iter()
            .zip(depths(self.blocks.len()))
            .try_fold(x, |x, (block, depth)| block.apply(pass, x, depth))?;
        pass.layer_norm(&self.last_norm, x)
    }
}
