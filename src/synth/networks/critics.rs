//! The discriminators, which only training needs.

use super::layer::{Layer, complement, conv};
use super::{Form, LEAK};
use crate::engine::nn::{Linear, Parameters};
use crate::engine::ops::bias::Activation;
use crate::engine::ops::penalty::{Goal, Penalty};
use crate::engine::{DType, Result, Tape, Tensor};

/// CycleGAN's PatchGAN, each of whose scores sees 70×70 pixels. The light one sees 34×34, and has biases in place of
/// instance norms, which hide a patch's colour and contrast for longer than a small run lasts.
pub struct PatchCritic(Vec<Layer>);

impl PatchCritic {
    pub fn new(parameters: &mut Parameters, name: &str, Form { width, light, .. }: Form) -> Result<Self> {
        let halvings = if light { 2 } else { 3 };
        let hidden = |at: usize| {
            let plan =
                conv([if at == 0 { 4 } else { width << (at - 1) }, width << at], 4, if at < halvings { 2 } else { 1 });
            let plan = if light { plan.keeping_scale() } else { plan };
            if light || at == 0 { plan.then(Activation::Leaky(LEAK)) } else { plan }
        };
        let plans = (0..=halvings).map(hidden).chain([conv([width << halvings, 1], 4, 1).biased()]);
        let layers = plans.enumerate().map(|(at, plan)| plan.declare(parameters, format!("{name}.{at}")));
        layers.collect::<Result<_>>().map(Self)
    }

    /// What it is shown of an image: the part that is `visible`, and that mask.
    pub fn view(tape: &mut Tape, image: Tensor, visible: Tensor) -> Result<Tensor> {
        tape.layer("view").weigh(image, visible).and_then(|seen| tape.join(seen, visible))
    }

    /// The least-squares loss of its scores of a view, each weighted by how much of its patch is visible.
    pub fn loss(&self, tape: &mut Tape, view: Tensor, goal: f32, dtype: DType) -> Result<Tensor> {
        let mut x = tape.layer("view").cast(view, dtype)?;
        let mut visible = tape.part(view, 3..4)?;
        for layer in &self.0 {
            x = if layer.has_bias() { layer.apply(tape, x) } else { layer.normalised(tape, x, LEAK) }?;
            visible = tape.coverage(visible, layer.window())?.share;
        }
        tape.cast(x, DType::F32)
            .and_then(|scores| tape.mean_penalty(Penalty::Square, scores, Goal::All(goal), Some(visible)))
    }
}

/// Four spectrally normalised layers that each halve the size. It gives the channels of the last one too.
fn spectral_stack(
    parameters: &mut Parameters,
    name: &str,
    Form { width, light, .. }: Form,
) -> Result<(Vec<Layer>, usize)> {
    let width = if light { width / 2 } else { width };
    let layer = |at: usize| {
        let plan = conv([if at == 0 { 3 } else { width << (at - 1) }, width << at], 4, 2);
        plan.then(Activation::Leaky(LEAK)).spectral().declare(parameters, format!("{name}.{at}"))
    };
    Ok(((0..4).map(layer).collect::<Result<_>>()?, 8 * width))
}

fn filters(tape: &mut Tape, layers: &[Layer]) -> Result<Vec<Tensor>> {
    layers.iter().map(|layer| layer.filter(tape)).collect()
}

/// Scores whether an image is real.
pub struct ImageCritic(Vec<Layer>);

impl ImageCritic {
    pub fn new(parameters: &mut Parameters, form: Form) -> Result<Self> {
        let (mut layers, channels) = spectral_stack(parameters, "image_critic", form)?;
        layers.push(conv([channels, 1], 3, 1).biased().spectral().declare(parameters, "image_critic.4")?);
        Ok(Self(layers))
    }

    pub fn scores(&self, tape: &mut Tape, images: [Tensor; 2], dtype: DType) -> Result<[Tensor; 2]> {
        let filters = filters(tape, &self.0)?;
        let [first, second] = images.map(|image| {
            let image = tape.cast(image, dtype)?;
            let mut layers = self.0.iter().zip(&filters);
            let scores = layers.try_fold(image, |x, (layer, &filter)| layer.apply_with(tape, filter, x, None))?;
            tape.cast(scores, DType::F32)
        });
        Ok([first?, second?])
    }
}

/// The domain encoder, whose partial convolutions give a code for each region, and the discriminator of their product.
pub struct DomainCritic {
    encoder: Vec<Layer>,
    compare: Linear,
}

impl DomainCritic {
    pub fn new(parameters: &mut Parameters, form: Form) -> Result<Self> {
        let (encoder, channels) = spectral_stack(parameters, "domain_encoder", form)?;
        Ok(Self { encoder, compare: Linear::new(parameters, "domain_critic", [channels; 2], false)? })
    }

    fn code(&self, tape: &mut Tape, filters: &[Tensor], mut x: Tensor, mut region: Tensor) -> Result<Tensor> {
        for (layer, &filter) in self.encoder.iter().zip(filters) {
            let seen = tape.weigh(x, region)?;
            let covered = tape.coverage(region, layer.window())?;
            x = layer.apply_with(tape, filter, seen, Some(covered.amends))?;
            region = covered.any;
        }
        tape.weigh(x, region).and_then(|seen| tape.mean_pool(seen))
    }

    /// Whether each image's foreground goes with its background.
    pub fn scores(&self, tape: &mut Tape, images: [Tensor; 2], mask: Tensor, dtype: DType) -> Result<[Tensor; 2]> {
        let filters = filters(tape, &self.encoder)?;
        let outside = complement(tape, mask)?;
        let [first, second] = images.map(|image| {
            let image = tape.cast(image, dtype)?;
            let foreground = self.code(tape, &filters, image, mask)?;
            let background = self.code(tape, &filters, image, outside)?;
            self.compare.apply(tape, foreground).and_then(|expected| tape.channel_dot(expected, background))
        });
        Ok([first?, second?])
    }
}
