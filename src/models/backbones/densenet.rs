//! DenseNet-BC (Huang et al. 2017).

use super::layers::{Conv, ConvNorm, Scope, Shape};
use super::pass::Pass;
use super::{Defaults, Definition, Network};
use crate::engine::nn::BatchNorm;
use crate::engine::{Result, Tensor};

pub const DENSENET121: Definition = Definition {
    size_step: 32,
    has_residuals: false,
    ..Definition::of(|scope| build(scope, [6, 12, 24, 16]), Defaults::RESNET)
};

/// The channels that each layer adds.
const GROWTH: usize = 32;

enum Layer {
    Dense {
        norm: BatchNorm,
        bottleneck: ConvNorm,
        conv: Conv,
    },
    /// It halves the map and its channels.
    Transition {
        norm: BatchNorm,
        conv: Conv,
    },
}

impl Layer {
    fn dense(scope: &mut Scope<'_>, inputs: usize) -> Result<Self> {
        Ok(Self::Dense {
            norm: scope.batch_norm("norm1", inputs, 1.0)?,
            bottleneck: scope.conv_norm(["conv1", "norm2"], Shape::new(inputs, 4 * GROWTH, 1), 1.0)?,
            conv: scope.conv("conv2", Shape::new(4 * GROWTH, GROWTH, 3))?,
        })
    }

    fn transition(scope: &mut Scope<'_>, inputs: usize) -> Result<Self> {
        Ok(Self::Transition {
            norm: scope.batch_norm("norm", inputs, 1.0)?,
            conv: scope.conv("conv", Shape::new(inputs, inputs / 2, 1))?,
        })
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor) -> Result<Tensor> {
        match self {
            Self::Dense { norm, bottleneck, conv } => {
                let y = pass.batch_norm(norm, x, true)?;
                let y = pass.conv_norm(bottleneck, y, true)?;
                let y = pass.conv(conv, y)?;
                pass.tape.join(x, y)
            }
            Self::Transition { norm, conv } => {
                let y = pass.batch_norm(norm, x, true)?;
                // The paper pools last. Both steps are linear, so this order gives the same for a quarter of the products.
                let y = pass.tape.halve(y)?;
                pass.conv(conv, y)
            }
        }
    }
}

struct DenseNet {
    stem: ConvNorm,
    layers: Vec<Layer>,
    last_norm: BatchNorm,
    channels: usize,
}

/// `blocks` has the number of layers in each.
fn build(scope: &mut Scope<'_>, blocks: [usize; 4]) -> Result<Box<dyn Network>> {
    let scope = &mut scope.at("features");
    let mut channels = 2 * GROWTH;
    let stem = scope.conv_norm(["conv0", "norm0"], Shape::new(3, channels, 7).with_stride(2), 1.0)?;
    let mut layers = Vec::new();
    for (block, count) in (1..).zip(blocks) {
        for layer in 1..=count {
            layers.push(Layer::dense(&mut scope.at(format!("denseblock{block}.denselayer{layer}")), channels)?);
            channels += GROWTH;
        }
        if block < blocks.len() {
            layers.push(Layer::transition(&mut scope.at(format!("transition{block}")), channels)?);
            channels /= 2;
        }
    }
    Ok(Box::new(DenseNet { stem, layers, last_norm: scope.batch_norm("norm5", channels, 1.0)?, channels }))
}

impl Network for DenseNet {
    fn channels(&self) -> usize {
        self.channels
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = pass.pooled_conv_norm(&self.stem, images)?;
        let x = self.layers.iter().try_fold(x, |x, layer| layer.apply(pass, x))?;
        pass.batch_norm(&self.last_norm, x, true)
    }
}
