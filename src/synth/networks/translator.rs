//! CycleGAN's generator (Zhu et al. 2017), which is also shown the region that it may change.

use super::layer::{Layer, conv};
use super::{CHANGE_CHANNELS, Form};
use crate::engine::nn::Parameters;
use crate::engine::{DType, Result, Tape, Tensor};

/// A generator: three layers down, residual blocks, and two up.
pub struct Translator {
    down: [Layer; 3],
    blocks: Vec<[Layer; 2]>,
    up: [Layer; 2],
    head: Layer,
    /// The head sees the input too, so that a plain change of colours is quick to learn.
    shortcut: bool,
}

impl Translator {
    pub fn new(parameters: &mut Parameters, name: &str, Form { width, light, .. }: Form) -> Result<Self> {
        // A kernel of 4 overlaps evenly, so a short run leaves less of a chequered pattern.
        let (outer_kernel, up_kernel, blocks) = if light { (3, 4, 2) } else { (7, 3, 9) };
        let mut declare = |plan: super::layer::Plan, part: &str| plan.declare(parameters, format!("{name}.{part}"));
        let down = [
            declare(conv([4, width], outer_kernel, 1), "down.0")?,
            declare(conv([width, 2 * width], 3, 2), "down.1")?,
            declare(conv([2 * width, 4 * width], 3, 2), "down.2")?,
        ];
        let block = |number: usize| {
            let [first, second] =
                [0, 1].map(|at| declare(conv([4 * width; 2], 3, 1), &format!("blocks.{number}.{at}")));
            Ok([first?, second?])
        };
        let blocks = (0..blocks).map(block).collect::<Result<_>>()?;
        let up = [
            declare(conv([4 * width, 2 * width], up_kernel, 2).transposed(), "up.0")?,
            declare(conv([2 * width, width], up_kernel, 2).transposed(), "up.1")?,
        ];
        let head = conv([if light { width + 4 } else { width }, CHANGE_CHANNELS], outer_kernel, 1).biased().silent();
        Ok(Self { down, blocks, up, head: declare(head, "head")?, shortcut: light })
    }

    pub fn change(&self, tape: &mut Tape, image: Tensor, region: Tensor, dtype: DType) -> Result<Tensor> {
        let input = tape.layer("input").join(image, region).and_then(|joined| tape.cast(joined, dtype))?;
        let mut x = self.down.iter().try_fold(input, |x, layer| layer.normalised(tape, x, 0.0))?;
        for [first, second] in &self.blocks {
            let residual = first.normalised(tape, x, 0.0).and_then(|inner| second.normalised(tape, inner, 1.0))?;
            x = tape.add(x, residual)?;
        }
        let x = self.up.iter().try_fold(x, |x, layer| layer.normalised(tape, x, 0.0))?;
        let x = if self.shortcut { tape.join(x, input)? } else { x };
        self.head.apply(tape, x).and_then(|change| tape.cast(change, DType::F32))
    }

    pub fn translate(&self, tape: &mut Tape, image: Tensor, region: Tensor, dtype: DType) -> Result<Tensor> {
        self.change(tape, image, region, dtype).and_then(|change| tape.retouch(image, change, region))
    }
}
