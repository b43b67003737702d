use crate::data::{Prefetch, Sample, oriented, read_chips};
use crate::engine::program::Placement;
use crate::engine::{DType, Program, Spec, Tape, Tensor};
use crate::models::{Branch, Model, Precision};
use crate::progress::{Progress, Unit};
use crate::{Error, Result};
use rayon::prelude::*;

#[derive(Clone, Copy, Debug)]
pub struct SessionOptions {
    pub precision: Precision,
    /// The most images in one replay. More are taken in turns.
    pub max_batch: usize,
    /// Averages the probabilities of each image's eight flips and quarter turns.
    pub tta: bool,
    pub branch: Branch,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self { precision: Precision::Auto, max_batch: 16, tta: false, branch: Branch::Main }
    }
}

/// A model compiled for inference. It follows the model's weights if they change.
pub struct Session {
    program: Program,
    /// Largest first: `max_batch`, and the powers of two below it.
    variants: Vec<Variant>,
    size: usize,
    classes: usize,
    tta: bool,
    /// See [`Session::appetite`].
    appetite: usize,
}

#[derive(Clone, Copy)]
struct Variant {
    batch: usize,
    pixels: Tensor,
    logits: Tensor,
}

impl Session {
    pub fn new(model: &Model, options: SessionOptions) -> Result<Self> {
        let smaller = (0..10).rev().map(|power| 1 << power).filter(|&batch| batch < options.max_batch);
        Self::with_smaller_batches(model, options, smaller)
    }

    /// With no `smaller` batches it takes only multiples of `max_batch`, and is quicker to compile.
    pub(crate) fn with_smaller_batches(
        model: &Model,
        options: SessionOptions,
        smaller: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        let (size, dtype, largest) =
            (model.architecture().size, options.precision.for_model(model)?, options.max_batch);
        if !(1..=1024).contains(&largest) {
            return Err(Error::Setting(format!("batch is {largest}, and must be from 1 to 1024")));
        }
        let (mut tapes, mut variants) = (Vec::new(), Vec::new());
        for batch in std::iter::once(largest).chain(smaller) {
            let mut tape = Tape::new();
            let pixels = tape.input(Spec::new(DType::U8, &[batch, size, size, 3]));
            let logits = model.logits(&mut tape, pixels, dtype, options.branch)?;
            variants.push(Variant { batch, pixels, logits: tape.output(logits) });
            tapes.push(tape);
        }
        let program = Program::with_variants(model.device(), tapes, Placement::Arena)?;
        let appetite = if model.device().is_cuda() { 4 * largest } else { largest };
        Ok(Self { program, variants, appetite, size, classes: model.architecture().classes.len(), tta: options.tta })
    }

    /// How many images to give one call, for the best throughput. On CUDA it is several batches, because each one's
    /// upload then overlaps the replay before it.
    pub fn appetite(&self) -> usize {
        self.appetite
    }

    /// The program with its largest batch selected, its input and its output.
    pub(crate) fn parts(&mut self) -> Result<(&mut Program, Tensor, Tensor)> {
        self.program.select(0)?;
        Ok((&mut self.program, self.variants[0].pixels, self.variants[0].logits))
    }

    /// Classifies letterboxed RGB `chips`, one after another, into a row of `logits` for each.
    ///
    /// With `tta` the logits are the logarithms of the mean probabilities.
    pub fn classify(&mut self, chips: &[u8], logits: &mut [f32]) -> Result<()> {
        let (chip_bytes, classes) = (3 * self.size * self.size, self.classes);
        if !chips.len().is_multiple_of(chip_bytes) || chips.len() / chip_bytes * classes != logits.len() {
            return Err(Error::Setting(format!("each chip is {chip_bytes} bytes, and has {classes} logits")));
        }
        if self.tta { self.average_views(chips, logits) } else { self.replay(chips, logits) }?;
        let finite = logits.iter().all(|logit| logit.is_finite());
        if finite { Ok(()) } else { Err(Error::NotFinite("the model's logits are not finite".into())) }
    }

    fn replay(&mut self, mut chips: &[u8], mut logits: &mut [f32]) -> Result<()> {
        for (index, variant) in self.variants.iter().enumerate() {
            let bytes = variant.batch * 3 * self.size * self.size;
            let mut batches = chips.split_off(..chips.len() / bytes * bytes).unwrap_or_default().chunks_exact(bytes);
            let Some(first) = batches.next() else { continue };
            self.program.select(index)?;
            self.program.write(variant.pixels, first)?;
            for next in batches.map(Some).chain([None]) {
                self.program.run()?;
                next.map_or(Ok(()), |next| self.program.write(variant.pixels, next))?;
                self.program
                    .read(variant.logits, logits.split_off_mut(..variant.batch * self.classes).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn average_views(&mut self, chips: &[u8], logits: &mut [f32]) -> Result<()> {
        let (size, mut view_logits) = (self.size, logits.to_vec());
        logits.fill(0.0);
        for view in 0..8 {
            let chips = chips.as_chunks::<3>().0.chunks_exact(size * size);
            let turned: Vec<u8> =
                chips.flat_map(|chip| (0..size * size).flat_map(|pixel| chip[oriented(pixel, size, view)])).collect();
            self.replay(&turned, &mut view_logits)?;
            for (means, view_logits) in
                logits.chunks_exact_mut(self.classes).zip(view_logits.chunks_exact(self.classes))
            {
                ranked(view_logits).into_iter().for_each(|(class, probability)| means[class] += probability / 8.0);
            }
        }
        logits.iter_mut().for_each(|mean| *mean = (*mean + f32::MIN_POSITIVE).ln());
        Ok(())
    }

    /// The class predicted for each sample. Fails with every unreadable image.
    pub fn predict(&mut self, samples: &[Sample], task: &str, progress: &dyn Progress) -> Result<Vec<usize>> {
        let (size, batches) = (self.size, samples.chunks(self.appetite).map(<[Sample]>::to_vec).collect::<Vec<_>>());
        let read = move |batch: Vec<Sample>| read_chips(batch.par_iter().map(|sample| sample.path.as_path()), size);
        let (mut predictions, mut errors) = (Vec::new(), Vec::new());
        progress.begin(task, Unit::Images, 0, samples.len() as u64);
        for batch in Prefetch::new(batches.into_iter().map(read), 2) {
            let (count, mut chips) = (batch.len(), Vec::new());
            batch.into_iter().for_each(|chip| chip.map_or_else(|error| errors.push(error), |chip| chips.extend(chip)));
            // After one failure the rest are only read, to name them all.
            if errors.is_empty() {
                let mut logits = vec![0.0; count * self.classes];
                self.classify(&chips, &mut logits)?;
                predictions.extend(logits.chunks_exact(self.classes).map(|logits| ranked(logits)[0].0));
            }
            progress.advance(count as u64);
        }
        progress.end();
        if errors.is_empty() { Ok(predictions) } else { Err(Error::Unreadable(errors)) }
    }
}

/// Each class with its probability, most probable first.
pub fn ranked(logits: &[f32]) -> Vec<(usize, f32)> {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - largest).exp()).sum();
    let mut classes: Vec<usize> = (0..logits.len()).collect();
    classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    classes.into_iter().map(|class| (class, (logits[class] - largest).exp() / total)).collect()
}
