//! The harmonizer's generator: four layers down and four up, with skips, and Attention-RAIN in each block of the decoder.

use super::layer::{Layer, complement, conv};
use super::{CHANGE_CHANNELS, Form, LEAK};
use crate::engine::nn::{Init, Parameters, Piece};
use crate::engine::ops::bias::Activation;
use crate::engine::{DType, Result, State, Tape, Tensor};

struct AttentionRain {
    name: String,
    grow: Layer,
    background: Layer,
    foreground: Layer,
    affine: State,
    attend: Layer,
    fuse: Layer,
}

impl AttentionRain {
    fn new(parameters: &mut Parameters, name: String, [inputs, channels]: [usize; 2]) -> Result<Self> {
        let affine = vec![Piece::new(format!("{name}.affine"), &[4, channels], Init::Constant(0.0))];
        Ok(Self {
            grow: conv([inputs, channels], 4, 2).transposed().declare(parameters, format!("{name}.grow"))?,
            background: conv([channels; 2], 3, 1).declare(parameters, format!("{name}.background"))?,
            foreground: conv([channels; 2], 3, 1).declare(parameters, format!("{name}.foreground"))?,
            affine: parameters.declare(&[4, channels], affine)?,
            attend: conv([channels, 1], 1, 1)
                .then(Activation::Sigmoid)
                .declare(parameters, format!("{name}.attend"))?,
            fuse: conv([2 * channels, channels], 3, 1)
                .then(Activation::Leaky(LEAK))
                .declare(parameters, format!("{name}.fuse"))?,
            name,
        })
    }

    /// `mask` is twice as large as `x`, as the result is.
    fn apply(&self, tape: &mut Tape, x: Tensor, mask: Tensor) -> Result<Tensor> {
        let x = self.grow.apply(tape, x)?;
        let outside = complement(tape, mask)?;
        // A partial convolution, kept only inside its own region.
        let mut partial = |layer: &Layer, region: Tensor| {
            let seen = tape.weigh(x, region)?;
            let amends = tape.coverage(region, layer.window())?.amends;
            let filter = layer.filter(tape)?;
            let weights = tape.weigh(amends, region)?;
            layer.apply_with(tape, filter, seen, Some(weights))
        };
        let background = partial(&self.background, outside)?;
        let foreground = partial(&self.foreground, mask)?;
        let both = tape.layer(&self.name).add(background, foreground)?;
        let affine = tape.state(&self.affine);
        let aligned = tape.rain(both, mask, affine, 1.0)?;
        let attention = self.attend.apply(tape, x).and_then(|weights| tape.cast(weights, DType::F32))?;
        let joined = tape.weigh(x, attention).and_then(|attended| tape.join(attended, aligned))?;
        self.fuse.apply(tape, joined)
    }
}

/// The generator's layers.
pub struct Harmonizer {
    down: Vec<Layer>,
    /// They run from the deepest level outwards.
    up: Vec<AttentionRain>,
    head: Layer,
}

impl Harmonizer {
    pub fn new(parameters: &mut Parameters, Form { width, .. }: Form) -> Result<Self> {
        let mut down = vec![conv([4, width], 4, 2).then(Activation::Leaky(LEAK)).declare(parameters, "down.0")?];
        for level in 1..4 {
            down.push(conv([width << (level - 1), width << level], 4, 2).declare(parameters, format!("down.{level}"))?);
        }
        let block = |level: usize| {
            AttentionRain::new(
                parameters,
                format!("up.{level}"),
                [(width << (level + 2)).min(8 * width), width << level],
            )
        };
        let up = (0..3).rev().map(block).collect::<Result<_>>()?;
        let head =
            conv([2 * width, CHANGE_CHANNELS], 4, 2).transposed().biased().silent().declare(parameters, "head")?;
        Ok(Self { down, up, head })
    }

    pub fn change(&self, tape: &mut Tape, image: Tensor, mask: Tensor, dtype: DType) -> Result<Tensor> {
        let mut x = tape.layer("input").join(image, mask).and_then(|joined| tape.cast(joined, dtype))?;
        let mut shrunk = mask;
        let mut skips = Vec::new();
        for (level, layer) in self.down.iter().enumerate() {
            x = if level == 0 { layer.apply(tape, x) } else { layer.normalised(tape, x, LEAK) }?;
            shrunk = tape.coverage(shrunk, [2, 2, 0])?.share;
            skips.push((x, shrunk));
        }
        for (block, &(skip, mask)) in self.up.iter().zip(skips.iter().rev().skip(1)) {
            x = block.apply(tape, x, mask).and_then(|fused| tape.join(fused, skip))?;
        }
        self.head.apply(tape, x).and_then(|change| tape.cast(change, DType::F32))
    }
}
