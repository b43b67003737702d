//! The Swin Transformer (Liu et al. 2021), with windows of 7×7.

use super::layers::{Conv, LayerNorm, Scope, Shape};
use super::pass::{Pass, Skip};
use super::{Defaults, Definition, Network, depths};
use crate::engine::nn::Init;
use crate::engine::ops::attention::{DEPTH, OFFSETS, WINDOW};
use crate::engine::ops::bias::Activation;
use crate::engine::{Result, State, Tensor};

pub const TINY: Definition = Definition {
    // Every stage's map must be whole windows.
    size_step: 32 * WINDOW,
    ..Definition::of(
        |scope| build(scope, [2, 2, 6, 2], 96),
        Defaults {
            pretrained: "ms_in1k",
            size: 224,
            lr: 1e-4,
            head_lr_scale: 9.0,
            drop_path: 0.1,
            decay_vectors: false,
        },
    )
};

const EPSILON: f32 = 1e-5;

struct Block {
    /// The first block of each later stage merges each 2×2 square of patches before it.
    merging: Option<(LayerNorm, Conv)>,
    is_shifted: bool,
    attention_norm: LayerNorm,
    position_biases: State,
    qkv: Conv,
    attention_output: Conv,
    mlp_norm: LayerNorm,
    expand: Conv,
    project: Conv,
}

impl Block {
    fn new(
        scope: &mut Scope<'_>,
        channels: usize,
        is_shifted: bool,
        merging: Option<(LayerNorm, Conv)>,
    ) -> Result<Self> {
        Ok(Self {
            merging,
            is_shifted,
            attention_norm: scope.layer_norm("norm1", channels, EPSILON)?,
            position_biases: scope.tensor(
                "attn.relative_position_bias_table",
                &[OFFSETS, channels / DEPTH],
                Init::Normal(0.02),
            )?,
            qkv: scope.biased_linear("attn.qkv", channels, 3 * channels)?,
            attention_output: scope.biased_linear("attn.proj", channels, channels)?,
            mlp_norm: scope.layer_norm("norm2", channels, EPSILON)?,
            expand: scope.biased_linear("mlp.fc1", channels, 4 * channels)?,
            project: scope.biased_linear("mlp.fc2", 4 * channels, channels)?,
        })
    }

    fn apply(&self, pass: &mut Pass<'_>, mut x: Tensor, depth: f32) -> Result<Tensor> {
        if let Some((norm, reduction)) = &self.merging {
            x = pass.tape.merge_squares(x)?;
            x = pass.layer_norm(norm, x)?;
            x = pass.conv(reduction, x)?;
        }
        // A map of one window has nothing to shift.
        let shift = if self.is_shifted && pass.tape.spec(x).shape[1] > WINDOW { WINDOW / 2 } else { 0 };
        let normalised = pass.layer_norm(&self.attention_norm, x)?;
        let qkv = pass.conv(&self.qkv, normalised)?;
        let position_biases = pass.tape.state(&self.position_biases);
        let attended = pass.tape.window_attention(qkv, position_biases, shift)?;
        x = pass.add_conv(&self.attention_output, attended, None, Skip { tensor: x, depth })?;

        let normalised = pass.layer_norm(&self.mlp_norm, x)?;
        let hidden = pass.activated_conv(&self.expand, normalised, Activation::Gelu)?;
        pass.add_conv(&self.project, hidden, None, Skip { tensor: x, depth })
    }
}

struct Swin {
    embedding: (Conv, LayerNorm),
    blocks: Vec<Block>,
    last_norm: LayerNorm,
    channels: usize,
}

/// `width` is the first stage's, and each later one has twice as much.
fn build(scope: &mut Scope<'_>, stages: [usize; 4], width: usize) -> Result<Box<dyn Network>> {
    let patches = scope.biased_conv("patch_embed.proj", Shape::patches(3, width, 4))?;
    let embedding = (patches, scope.layer_norm("patch_embed.norm", width, EPSILON)?);
    let mut blocks = Vec::new();
    for (stage, count) in stages.into_iter().enumerate() {
        let scope = &mut scope.at(format!("layers.{stage}"));
        let channels = width << stage;
        let mut merging = None;
        if stage > 0 {
            let norm = scope.layer_norm("downsample.norm", 2 * channels, EPSILON)?;
            merging = Some((norm, scope.linear("downsample.reduction", 2 * channels, channels)?));
        }
        for index in 0..count {
            blocks.push(Block::new(
                &mut scope.at(format!("blocks.{index}")),
                channels,
                index % 2 == 1,
                merging.take(),
            )?);
        }
    }
    let channels = 8 * width;
    Ok(Box::new(Swin { embedding, blocks, last_norm: scope.layer_norm("norm", channels, EPSILON)?, channels }))
}

impl Network for Swin {
    fn channels(&self) -> usize {
        self.channels
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = pass.conv_and_layer_norm(&self.embedding.0, &self.embedding.1, images)?;
        let x = self
            .blocks
            .iter()
            .zip(depths(self.blocks.len()))
            .try_fold(x, |x, (block, depth)| block.apply(pass, x, depth))?;
        pass.layer_norm(&self.last_norm, x)
    }
}
