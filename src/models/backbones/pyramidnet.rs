//! PyramidNet (Han, Kim and Kim 2017), in its additive form for CIFAR, with its authors' tensor names.

use super::layers::{ConvNorm, Scope, Shape};
use super::pass::{Pass, Skip};
use super::{Defaults, Definition, Network, depths};
use crate::engine::nn::BatchNorm;
use crate::engine::{Result, Tensor};

pub const PYRAMIDNET110: Definition = Definition {
    stride: 4,
    size_step: 4,
    ..Definition::of(|scope| build(scope, 18, 84), Defaults { size: 64, ..Defaults::FROM_SCRATCH })
};

const STEM_CHANNELS: usize = 16;

struct Block {
    norm: BatchNorm,
    first: ConvNorm,
    second: ConvNorm,
}

impl Block {
    fn new(scope: &mut Scope<'_>, inputs: usize, outputs: usize, stride: usize) -> Result<Self> {
        Ok(Self {
            norm: scope.batch_norm("bn1", inputs, 1.0)?,
            first: scope.conv_norm(["conv1", "bn2"], Shape::new(inputs, outputs, 3).with_stride(stride), 1.0)?,
            second: scope.conv_norm(["conv2", "bn3"], Shape::new(outputs, outputs, 3), 0.0)?,
        })
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor, depth: f32) -> Result<Tensor> {
        let Shape { inputs, outputs, stride, .. } = self.first.conv.shape;
        let y = pass.batch_norm(&self.norm, x, false)?;
        let y = pass.conv_norm(&self.first, y, true)?;
        // The shortcut has no weights, and its new channels are zeros.
        let shortcut = if stride > 1 { pass.tape.halve(x)? } else { x };
        let tensor = pass.tape.pad(shortcut, 3, outputs - inputs)?;
        pass.add_conv_norm(&self.second, y, Skip { tensor, depth }, false)
    }
}

struct PyramidNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    last_norm: BatchNorm,
    channels: usize,
}

/// Each of three stages has `count` blocks, and over all of them the channels grow evenly by `alpha`.
fn build(scope: &mut Scope<'_>, count: usize, alpha: usize) -> Result<Box<dyn Network>> {
    let stem = scope.conv_norm(["conv1", "bn1"], Shape::new(3, STEM_CHANNELS, 3), 1.0)?;
    let mut blocks = Vec::new();
    let mut channels = STEM_CHANNELS;
    for block in 0..3 * count {
        let outputs = STEM_CHANNELS + ((alpha * (block + 1)) as f64 / (3 * count) as f64).round() as usize;
        let stride = if block > 0 && block % count == 0 { 2 } else { 1 };
        blocks.push(Block::new(
            &mut scope.at(format!("layer{}.{}", block / count + 1, block % count)),
            channels,
            outputs,
            stride,
        )?);
        channels = outputs;
    }
    Ok(Box::new(PyramidNet { stem, blocks, last_norm: scope.batch_norm("bn_final", channels, 1.0)?, channels }))
}

impl Network for PyramidNet {
    fn channels(&self) -> usize {
        self.channels
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = pass.conv_norm(&self.stem, images, false)?;
        let x = self
            .blocks
            .iter()
            .zip(depths(self.blocks.len()))
            .try_fold(x, |x, (block, depth)| block.apply(pass, x, depth))?;
        pass.batch_norm(&self.last_norm, x, true)
    }
}
