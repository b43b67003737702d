//! The U-Net (Ronneberger et al. 2015) that finds a chip's ship. The light one starts at half the size, and is a level shallower.

use super::Form;
use super::layer::{Layer, conv};
use crate::engine::nn::{BatchNorm, Conv, Mode, Parameters};
use crate::engine::{DType, Result, Tape, Tensor};

/// Two 3×3 convolutions, each with a batch norm and a ReLU.
struct Block([(Conv, BatchNorm); 2]);

impl Block {
    fn new(parameters: &mut Parameters, name: &str, [inputs, outputs]: [usize; 2], stride: usize) -> Result<Self> {
        let mut unit = |number: usize, inputs, stride| -> Result<_> {
            let conv = Conv::new(parameters, &[(&format!("{name}.conv{number}"), outputs)], inputs, 3, stride)?;
            Ok((conv, BatchNorm::new(parameters, &[(&format!("{name}.bn{number}"), outputs)], 1.0)?))
        };
        Ok(Self([unit(1, inputs, stride)?, unit(2, outputs, 1)?]))
    }

    fn apply(&self, tape: &mut Tape, x: Tensor, mode: Mode) -> Result<Tensor> {
        self.0
            .iter()
            .try_fold(x, |x, (conv, norm)| conv.apply(tape, x).and_then(|y| norm.apply(tape, y, None, true, mode)))
    }
}

/// The segmenter's layers.
pub struct UNet {
    down: Vec<Block>,
    /// They run from the deepest level outwards.
    up: Vec<(Layer, Block)>,
    head: Layer,
}

impl UNet {
    pub fn new(parameters: &mut Parameters, Form { width, light, .. }: Form) -> Result<Self> {
        let (levels, first_stride) = if light { (4, 2) } else { (5, 1) };
        let mut down = Vec::new();
        let mut up = Vec::new();
        for level in 0..levels {
            let (inputs, stride) = if level == 0 { (3, first_stride) } else { (width << (level - 1), 2) };
            down.push(Block::new(parameters, &format!("down.{level}"), [inputs, width << level], stride)?);
        }
        for level in (0..levels - 1).rev() {
            let channels = [width << (level + 1), width << level];
            let grow = conv(channels, 2, 2).transposed().declare(parameters, format!("grow.{level}"))?;
            up.push((grow, Block::new(parameters, &format!("up.{level}"), channels, 1)?));
        }
        let head = if light { conv([width, 1], 4, 2).transposed() } else { conv([width, 1], 1, 1) };
        Ok(Self { down, up, head: head.biased().declare(parameters, "head")? })
    }

    /// The logit of the share of each pixel that is ship.
    pub fn apply(&self, tape: &mut Tape, image: Tensor, dtype: DType, mode: Mode) -> Result<Tensor> {
        let mut x = tape.layer("input").cast(image, dtype)?;
        let mut skips = Vec::new();
        for block in &self.down {
            x = block.apply(tape, x, mode)?;
            skips.push(x);
        }
        for ((grow, block), &skip) in self.up.iter().zip(skips.iter().rev().skip(1)) {
            let joined = grow.apply(tape, x).and_then(|grown| tape.join(grown, skip))?;
            x = block.apply(tape, joined, mode)?;
        }
        self.head.apply(tape, x).and_then(|logits| tape.cast(logits, DType::F32))
    }
}
