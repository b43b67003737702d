//! ResNet (He et al. 2016) without its classifier, with torchvision's strides and tensor names.

use super::int8::{Int8, QuantizedLayerOutput};
use super::{BACKBONE_PREFIX, Backbone};
use crate::engine::nn::{BatchNorm, Conv, Mode, Parameters};
use crate::engine::{Result, Tape, Tensor};

/// How much smaller the trunk is than the image.
pub const STRIDE: usize = 32;

pub const POOL: &str = "backbone.maxpool";

/// The stem and the residual blocks.
pub struct ResNet {
    stem: Unit,
    blocks: Vec<Block>,
    channels: usize,
}

/// A convolution and its batch norm.
pub struct Unit(Conv, BatchNorm);

struct Block {
    inner: Vec<Unit>,
    last: Unit,
    shortcut: Option<Unit>,
}

/// `(output channels, kernel, stride)`
type UnitShape = (usize, usize, usize);

impl Unit {
    /// The names of the convolution and the norm, and the stride.
    pub fn layers(&self) -> ([&str; 2], usize) {
        ([self.0.name(), self.1.name()], self.0.stride())
    }

    fn new(
        parameters: &mut Parameters,
        [conv, norm]: [String; 2],
        inputs: usize,
        shape: UnitShape,
        scale: f32,
    ) -> Result<Self> {
        let (outputs, kernel, stride) = shape;
        Ok(Self(
            Conv::new(parameters, &[(&format!("{BACKBONE_PREFIX}{conv}"), outputs)], inputs, kernel, stride)?,
            BatchNorm::new(parameters, &[(&format!("{BACKBONE_PREFIX}{norm}"), outputs)], scale)?,
        ))
    }

    fn apply(&self, tape: &mut Tape, x: Tensor, residual: Option<Tensor>, relu: bool, mode: Mode) -> Result<Tensor> {
        let convolved = self.0.apply(tape, x)?;
        self.1.apply(tape, convolved, residual, relu, mode)
    }
}

impl Block {
    fn new(
        parameters: &mut Parameters,
        name: &str,
        inputs: usize,
        inner_shapes: &[UnitShape],
        last_shape: UnitShape,
    ) -> Result<Self> {
        let names = |number: usize| ["conv", "bn"].map(|kind| format!("{name}.{kind}{number}"));
        let mut inner = Vec::new();
        let mut channels = inputs;
        for &shape in inner_shapes {
            inner.push(Unit::new(parameters, names(inner.len() + 1), channels, shape, 1.0)?);
            channels = shape.0;
        }
        // A scale of zero makes an untrained block the identity.
        let last = Unit::new(parameters, names(inner.len() + 1), channels, last_shape, 0.0)?;
        let outputs = last_shape.0;
        let stride = inner_shapes.iter().map(|shape| shape.2).product();
        let shortcut = || {
            Unit::new(
                parameters,
                [0, 1].map(|part| format!("{name}.downsample.{part}")),
                inputs,
                (outputs, 1, stride),
                1.0,
            )
        };
        Ok(Self { inner, last, shortcut: (stride > 1 || inputs != outputs).then(shortcut).transpose()? })
    }

    /// `run` is given a unit, its input, its residual, and whether ReLU follows.
    fn apply<X: Copy>(&self, x: X, run: &mut impl FnMut(&Unit, X, Option<X>, bool) -> Result<X>) -> Result<X> {
        let inner = self.inner.iter().try_fold(x, |x, unit| run(unit, x, None, true))?;
        let residual = self.shortcut.as_ref().map_or(Ok(x), |unit| run(unit, x, None, false))?;
        run(&self.last, inner, Some(residual), true)
    }
}

impl ResNet {
    pub fn new(parameters: &mut Parameters, backbone: Backbone) -> Result<Self> {
        let (depths, bottleneck) = match backbone {
            Backbone::Resnet18 => ([2, 2, 2, 2], false),
            Backbone::Resnet34 => ([3, 4, 6, 3], false),
            Backbone::Resnet50 => ([3, 4, 6, 3], true),
            Backbone::Resnet101 => ([3, 4, 23, 3], true),
        };
        let stem = Unit::new(parameters, ["conv1".into(), "bn1".into()], 3, (64, 7, 2), 1.0)?;
        let mut blocks = Vec::new();
        let mut channels = 64;
        for (stage, depth) in depths.into_iter().enumerate() {
            for index in 0..depth {
                let width = 64 << stage;
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                let (inner, last) = match bottleneck {
                    true => (vec![(width, 1, 1), (width, 3, stride)], (4 * width, 1, 1)),
                    false => (vec![(width, 3, stride)], (width, 3, 1)),
                };
                blocks.push(Block::new(parameters, &format!("layer{}.{index}", stage + 1), channels, &inner, last)?);
                channels = last.0;
            }
        }
        Ok(Self { stem, blocks, channels })
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn stem(&self) -> &Unit {
        &self.stem
    }

    /// The convolutions of the blocks, which are all but the stem's.
    pub fn block_convolutions(&self) -> impl Iterator<Item = &Conv> {
        let units = self.blocks.iter().flat_map(|block| block.inner.iter().chain([&block.last]).chain(&block.shortcut));
        units.map(|unit| &unit.0)
    }

    fn pooled_stem(&self, tape: &mut Tape, images: Tensor, mode: Mode) -> Result<Tensor> {
        let Unit(conv, norm) = &self.stem;
        let convolved = conv.apply(tape, images)?;
        norm.apply_and_pool(tape, convolved, mode)
    }

    /// Runs every unit after the stem, as [`Block::apply`] does.
    pub fn blocks<X: Copy>(&self, x: X, mut run: impl FnMut(&Unit, X, Option<X>, bool) -> Result<X>) -> Result<X> {
        self.blocks.iter().try_fold(x, |x, block| block.apply(x, &mut run))
    }

    pub fn apply(&self, tape: &mut Tape, images: Tensor, mode: Mode) -> Result<Tensor> {
        let pooled = self.pooled_stem(tape, images, mode)?;
        self.blocks(pooled, |unit, x, residual, relu| unit.apply(tape, x, residual, relu, mode))
    }

    /// The trunk has the type of `images`, with bytes between them.
    pub fn apply_int8(&self, tape: &mut Tape, images: Tensor, int8: &Int8) -> Result<Tensor> {
        let pooled = self.pooled_stem(tape, images, Mode::Inference)?;
        let bytes = tape.quantize(pooled, int8.quantization(POOL, false)?)?;
        let trunk = self.blocks(bytes, |Unit(conv, norm), x, residual, relu| {
            let layer = conv.quantized(tape, &int8.weight_scales[conv.name()], norm);
            tape.quantized_conv(x, &layer, residual, int8.quantization(conv.name(), !relu)?)
        })?;
        let dtype = tape.spec(images).dtype;
        tape.dequantize(trunk, dtype)
    }

    pub fn activations(&self, tape: &mut Tape, images: Tensor) -> Result<Vec<QuantizedLayerOutput>> {
        let pooled = self.pooled_stem(tape, images, Mode::Inference)?;
        let mut all = vec![QuantizedLayerOutput { layer: POOL.into(), tensor: pooled, signed: false }];
        self.blocks(pooled, |unit, x, residual, relu| {
            let tensor = unit.apply(tape, x, residual, relu, Mode::Inference)?;
            all.push(QuantizedLayerOutput { layer: unit.0.name().into(), tensor, signed: !relu });
            Ok(tensor)
        })?;
        Ok(all)
    }
}
