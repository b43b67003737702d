//! ShuffleNet V2 (Ma et al. 2018), with torchvision's tensor names.

use super::layers::{ConvNorm, Scope, Shape};
use super::pass::Pass;
use super::{Defaults, Definition, Network};
use crate::engine::{Result, Tensor};

pub const V2: Definition = Definition {
    has_residuals: false,
    ..Definition::of(|scope| build(scope, [(4, 116), (8, 232), (4, 464)]), Defaults::FROM_SCRATCH)
};

const STEM_CHANNELS: usize = 24;
const LAST_CHANNELS: usize = 1024;

/// Layers in a row. Each but the depthwise one ends with ReLU.
struct Branch(Vec<ConvNorm>);

impl Branch {
    fn new(scope: &mut Scope<'_>, shapes: &[Shape]) -> Result<Self> {
        let mut layers = Vec::new();
        // In files the modules are numbered, and each ReLU takes a number too.
        let mut number = 0;
        for &shape in shapes {
            layers.push(scope.conv_norm([number, number + 1], shape, 1.0)?);
            number += if shape.group.is_some() { 2 } else { 3 };
        }
        Ok(Self(layers))
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor) -> Result<Tensor> {
        self.0.iter().try_fold(x, |x, layer| pass.conv_norm(layer, x, layer.conv.shape.group.is_none()))
    }
}

struct Block {
    /// Only a block that halves the map has it. The others pass half of their channels on unchanged.
    left: Option<Branch>,
    right: Branch,
}

impl Block {
    fn new(scope: &mut Scope<'_>, inputs: usize, outputs: usize, stride: usize) -> Result<Self> {
        let half = outputs / 2;
        let left = [Shape::depthwise(inputs, 3).with_stride(stride), Shape::new(inputs, half, 1)];
        let left = (stride > 1).then(|| Branch::new(&mut scope.at("branch1"), &left)).transpose()?;
        let first = Shape::new(if stride > 1 { inputs } else { half }, half, 1);
        let right = [first, Shape::depthwise(half, 3).with_stride(stride), Shape::new(half, half, 1)];
        Ok(Self { left, right: Branch::new(&mut scope.at("branch2"), &right)? })
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor) -> Result<Tensor> {
        let channels = pass.tape.spec(x).channels();
        let (left, right) = match &self.left {
            Some(left) => (left.apply(pass, x)?, x),
            None => (pass.tape.part(x, 0..channels / 2)?, pass.tape.part(x, channels / 2..channels)?),
        };
        let right = self.right.apply(pass, right)?;
        let joined = pass.tape.join(left, right)?;
        pass.tape.shuffle_halves(joined)
    }
}

struct ShuffleNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    last: ConvNorm,
}

/// `stages` has the blocks and the channels of each.
fn build(scope: &mut Scope<'_>, stages: [(usize, usize); 3]) -> Result<Box<dyn Network>> {
    let stem = scope.at("conv1").conv_norm([0, 1], Shape::new(3, STEM_CHANNELS, 3).with_stride(2), 1.0)?;
    let mut blocks = Vec::new();
    let mut channels = STEM_CHANNELS;
    for (stage, (count, outputs)) in (2..).zip(stages) {
        for index in 0..count {
            let stride = if index == 0 { 2 } else { 1 };
            blocks.push(Block::new(&mut scope.at(format!("stage{stage}.{index}")), channels, outputs, stride)?);
            channels = outputs;
        }
    }
    let last = scope.at("conv5").conv_norm([0, 1], Shape::new(channels, LAST_CHANNELS, 1), 1.0)?;
    Ok(Box::new(ShuffleNet { stem, blocks, last }))
}

impl Network for ShuffleNet {
    fn channels(&self) -> usize {
        LAST_CHANNELS
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = pass.pooled_conv_norm(&self.stem, images)?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.apply(pass, x))?;
        pass.conv_norm(&self.last, x, true)
    }
}
