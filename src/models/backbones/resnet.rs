//! ResNet (He et al. 2016) with torchvision's strides, and its kin ResNeXt (Xie et al. 2017) and Wide ResNet (Zagoruyko and
//! Komodakis 2016).

use super::layers::{ConvNorm, Scope, Shape};
use super::pass::{Pass, Skip};
use super::{Defaults, Definition, Network, depths};
use crate::engine::{Result, Tensor};

pub const RESNET18: Definition = Definition::of(|scope| IMAGENET.build(scope, &[2, 2, 2, 2]), Defaults::RESNET);
pub const RESNET34: Definition = Definition::of(|scope| IMAGENET.build(scope, &[3, 4, 6, 3]), Defaults::RESNET);
pub const RESNET50: Definition = Definition::of(|scope| BOTTLENECKS.build(scope, &[3, 4, 6, 3]), Defaults::RESNET);
pub const RESNET101: Definition = Definition::of(|scope| BOTTLENECKS.build(scope, &[3, 4, 23, 3]), Defaults::RESNET);
pub const RESNEXT50: Definition = Definition::of(
    |scope| Config { form: Form::Bottleneck { widening: 2, groups: 32 }, ..IMAGENET }.build(scope, &[3, 4, 6, 3]),
    // These weights were trained by LAMB and are large, so the same step moves them less.
    Defaults { pretrained: "a1h_in1k", lr: 1e-3, head_lr_scale: 1.0, ..Defaults::RESNET },
);
pub const WIDE_RESNET50: Definition = Definition::of(
    |scope| Config { form: Form::Bottleneck { widening: 2, groups: 1 }, ..IMAGENET }.build(scope, &[3, 4, 6, 3]),
    Defaults { pretrained: "racm_in1k", ..Defaults::RESNET },
);
/// The paper's network for CIFAR, with its option B of projecting the two shortcuts that change shape.
pub const RESNET110: Definition = Definition {
    stride: 4,
    ..Definition::of(
        |scope| Config { width: 16, has_large_stem: false, ..IMAGENET }.build(scope, &[18, 18, 18]),
        Defaults { size: 64, ..Defaults::FROM_SCRATCH },
    )
};

const IMAGENET: Config = Config { form: Form::Basic, width: 64, has_large_stem: true };
const BOTTLENECKS: Config = Config { form: Form::Bottleneck { widening: 1, groups: 1 }, ..IMAGENET };

#[derive(Clone, Copy)]
enum Form {
    /// Two 3×3 layers.
    Basic,
    /// A 3×3 layer between two of 1×1. It has `widening` times the stage's width, and the block's result four times.
    Bottleneck { widening: usize, groups: usize },
}

#[derive(Clone, Copy)]
struct Config {
    form: Form,
    /// Of the stem and the first stage. Each later stage has twice as much.
    width: usize,
    /// The stem is 7×7 with a stride and a pool, instead of 3×3.
    has_large_stem: bool,
}

struct Block {
    inner: Vec<ConvNorm>,
    last: ConvNorm,
    shortcut: Option<ConvNorm>,
}

impl Block {
    fn new(scope: &mut Scope<'_>, form: Form, inputs: usize, width: usize, stride: usize) -> Result<Self> {
        let (inner, last) = match form {
            Form::Basic => (vec![Shape::new(inputs, width, 3).with_stride(stride)], Shape::new(width, width, 3)),
            Form::Bottleneck { widening, groups } => {
                let inner = widening * width;
                let middle =
                    Shape { stride, group: (groups > 1).then_some(inner / groups), ..Shape::new(inner, inner, 3) };
                (vec![Shape::new(inputs, inner, 1), middle], Shape::new(inner, 4 * width, 1))
            }
        };
        let mut layer = |number: usize, shape, scale| {
            scope.conv_norm([format!("conv{number}"), format!("bn{number}")], shape, scale)
        };
        let count = inner.len();
        let inner = (1..).zip(inner).map(|(number, shape)| layer(number, shape, 1.0)).collect::<Result<_>>()?;
        let projection = Shape::new(inputs, last.outputs, 1).with_stride(stride);
        let last = layer(count + 1, last, 0.0)?;
        let changes_shape = stride > 1 || inputs != projection.outputs;
        let shortcut = changes_shape.then(|| scope.at("downsample").conv_norm([0, 1], projection, 1.0)).transpose()?;
        Ok(Self { inner, last, shortcut })
    }

    fn apply(&self, pass: &mut Pass<'_>, x: Tensor, depth: f32) -> Result<Tensor> {
        let inner = self.inner.iter().try_fold(x, |x, layer| pass.conv_norm(layer, x, true))?;
        let tensor = self.shortcut.as_ref().map_or(Ok(x), |layer| pass.conv_norm(layer, x, false))?;
        pass.add_conv_norm(&self.last, inner, Skip { tensor, depth }, true)
    }
}

struct ResNet {
    stem: ConvNorm,
    is_pooled: bool,
    blocks: Vec<Block>,
    channels: usize,
}

impl Config {
    /// `stages` has the number of blocks in each.
    fn build(self, scope: &mut Scope<'_>, stages: &[usize]) -> Result<Box<dyn Network>> {
        let stem = if self.has_large_stem {
            Shape::new(3, self.width, 7).with_stride(2)
        } else {
            Shape::new(3, self.width, 3)
        };
        let stem = scope.conv_norm(["conv1", "bn1"], stem, 1.0)?;
        let mut blocks = Vec::new();
        let mut channels = self.width;
        for (stage, &count) in stages.iter().enumerate() {
            for index in 0..count {
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                let scope = &mut scope.at(format!("layer{}.{index}", stage + 1));
                let block = Block::new(scope, self.form, channels, self.width << stage, stride)?;
                channels = block.last.conv.shape.outputs;
                blocks.push(block);
            }
        }
        Ok(Box::new(ResNet { stem, is_pooled: self.has_large_stem, blocks, channels }))
    }
}

impl Network for ResNet {
    fn channels(&self) -> usize {
        self.channels
    }

    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor> {
        let x = if self.is_pooled {
            pass.pooled_conv_norm(&self.stem, images)
        } else {
            pass.conv_norm(&self.stem, images, true)
        }?;
        self.blocks.iter().zip(depths(self.blocks.len())).try_fold(x, |x, (block, depth)| block.apply(pass, x, depth))
    }
}
