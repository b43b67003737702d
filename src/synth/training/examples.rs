//! What a stage is shown in a step. It follows from the seed and the step's number alone.

use super::disturb::Disturbance;
use super::training_set::{Entry, TrainingSet};
use crate::engine::device::cpu::math::dot;
use crate::engine::random::Stream;
use crate::progress::Progress;
use crate::synth::Stage;
use crate::synth::canvas::Canvas;
use crate::synth::draw::Draw;
use crate::synth::listing::{Item, Listing};
use crate::{Error, Result};
use std::ops::Range;
use std::path::Path;

/// The most images that are held out where the data has no validation split.
const MOST_HELD_OUT: usize = 256;

/// The files of a run.
pub struct Material<'a> {
    /// What errors call the chips.
    pub name: &'a Path,
    /// Renders for the segmenter, and real chips for the others.
    pub chips: Listing,
    /// For the aligner. Without sea, it takes the backgrounds of the real chips.
    pub renders: Vec<Item>,
    pub sea: Vec<Item>,
}

/// The images that one stage trains on and is scored on.
pub struct Examples {
    pub stage: Stage,
    pub chips: TrainingSet,
    pub renders: TrainingSet,
    sea: TrainingSet,
    pub validation: Vec<Item>,
    pub test: Vec<Item>,
    stream: Stream,
}

fn has_ship(canvas: &Canvas) -> bool {
    canvas.mask.iter().any(|&share| share > 0.0)
}

fn flat(canvas: &Canvas) -> Vec<f32> {
    canvas.colours.as_flattened().to_vec()
}

/// Far from the render's own light, paint and grain, since the segmenter has to work on real chips.
fn for_segmenter(mut canvas: Canvas, draw: &mut Draw) -> Vec<Vec<f32>> {
    for region in [canvas.region(true), canvas.region(false), vec![1.0; canvas.mask.len()]] {
        Disturbance::draw(draw).of_canvas(&mut canvas, &region, draw.between(19.0, 36.0));
    }
    let grain = draw.stream();
    let roughness = 0.3 * draw.between(0.0, 1.0).powi(3);
    let contrast = draw.between(0.5, 1.3);
    let mean = canvas.colours.as_flattened().iter().sum::<f32>() / (3 * canvas.mask.len()) as f32;
    for (pixel, (colour, share)) in canvas.colours.iter_mut().zip(&canvas.mask).enumerate() {
        let glitter = roughness * (1.0 - 0.6 * share) * grain.symmetric(pixel);
        *colour = colour.map(|value| (mean + contrast * (value - mean) + glitter).clamp(-1.0, 1.0));
    }
    vec![flat(&canvas), canvas.mask]
}

/// Some are barely disturbed, so that it learns to leave alone what fits already.
fn for_harmonizer((mut canvas, truth): Entry, draw: &mut Draw) -> Vec<Vec<f32>> {
    let truth = truth.unwrap_or_else(|| {
        let truth = canvas.clone();
        Disturbance::draw(draw).of_canvas(&mut canvas, &truth.mask, draw.between(25.0, 37.0));
        truth
    });
    vec![flat(&canvas), canvas.mask, flat(&truth)]
}

/// A critic sees only where the regions of both images overlap, so the real chip is turned to lie as the render does.
fn for_aligner(render: &Canvas, real: &Canvas, sea: Option<Canvas>) -> Vec<Vec<f32>> {
    let overlap = |turned: &Canvas| dot(&turned.mask, &render.mask);
    let real =
        (0..8).map(|view| real.turned(view)).max_by(|a, b| overlap(a).total_cmp(&overlap(b))).expect("there are eight");
    let sea = sea.as_ref().unwrap_or(&real);
    vec![
        flat(render),
        render.region(false),
        render.region(true),
        flat(sea),
        sea.region(false),
        flat(&real),
        real.region(true),
    ]
}

impl Examples {
    /// It reads every image that will be used, so that none can stop the run later.
    pub fn new(stage: Stage, material: Material<'_>, side: usize, seed: u64, progress: &dyn Progress) -> Result<Self> {
        let Material { name, mut chips, renders, sea } = material;
        let stream = Stream::new(seed).named("examples");
        match stage {
            Stage::Aligner => chips = Listing { train: chips.train, ..Listing::default() },
            _ => chips.hold_out(MOST_HELD_OUT, stream.named("split")),
        }
        let wanted: fn(&Canvas) -> bool = if stage == Stage::Segmenter { |_| true } else { has_ship };
        let [validation, test] =
            [&chips.validation, &chips.test].map(|items| TrainingSet::new(items, 1, wanted, progress));
        let listed = chips.train.len();
        let chips = TrainingSet::new(&chips.train, side, wanted, progress)?;
        if chips.items.is_empty() {
            return Err(Error::file(name, "has no training image whose mask shows a ship"));
        } else if chips.items.len() < listed {
            progress.note(&format!(
                "{} of {listed} training images have an empty mask, and are left out",
                listed - chips.items.len()
            ));
        }
        let [renders, sea] = [renders, sea].map(|items| TrainingSet::new(&items, side, |_| true, progress));
        Ok(Self {
            stage,
            chips,
            renders: renders?,
            sea: sea?,
            validation: validation?.items,
            test: test?.items,
            stream,
        })
    }

    pub fn fingerprint(&self) -> String {
        [&self.chips, &self.renders, &self.sea].map(|set| &set.fingerprint[..32]).concat()
    }

    /// The inputs of the step that shows the examples at these `places`.
    pub fn batch(&self, places: Range<u64>) -> Result<Vec<Vec<f32>>> {
        let take = |set: &TrainingSet, name: &str| {
            let entries =
                if set.items.is_empty() { Vec::new() } else { set.entries(places.clone(), self.stream.named(name))? };
            let turn = |(place, (canvas, truth)): (u64, Entry)| {
                let view = self.stream.named(name).named("view").bits(place as usize) as usize % 8;
                (canvas.turned(view), truth.map(|truth| truth.turned(view)))
            };
            Ok::<_, Error>(places.clone().zip(entries).map(turn).collect::<Vec<_>>().into_iter())
        };
        let mut renders = take(&self.renders, "renders")?;
        let mut seas = take(&self.sea, "sea")?;
        let mut inputs = Vec::new();
        for (place, entry) in places.clone().zip(take(&self.chips, "chips")?) {
            let draw = &mut Draw::new(self.stream.named("draws").branch(place));
            let example = match (self.stage, renders.next()) {
                (Stage::Segmenter, _) => for_segmenter(entry.0, draw),
                (Stage::Aligner, Some((render, _))) => {
                    for_aligner(&render, &entry.1.unwrap_or(entry.0), seas.next().map(|sea| sea.0))
                }
                _ => for_harmonizer(entry, draw),
            };
            inputs.resize(example.len(), Vec::new());
            inputs.iter_mut().zip(example).for_each(|(input, values)| input.extend(values));
        }
        Ok(inputs)
    }
}
