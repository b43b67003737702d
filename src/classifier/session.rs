use super::{best, softmax};
use crate::data::{ModelReadings, Prefetch, Reading, Sample, oriented, read_chips};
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
    /// Keeps the embeddings and the attention maps too, for [`Session::describe`].
    pub details: bool,
    /// For files. It overrides the model's own.
    pub reading: Reading,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            precision: Precision::Auto,
            max_batch: 16,
            tta: false,
            branch: Branch::Main,
            details: false,
            reading: Reading::default(),
        }
    }
}

/// A row of each for each image. The last two are empty without [`SessionOptions::details`].
#[derive(Default)]
pub struct Descriptions {
    pub logits: Vec<f32>,
    pub embeddings: Vec<f32>,
    /// `[side][side][maps]`. A linear head has none.
    pub attention: Vec<f32>,
}

/// A model compiled for inference on letterboxed chips. It follows the model's weights if they change.
pub struct Session {
    program: Program,
    /// Largest first.
    variants: Vec<Variant>,
    size: usize,
    /// Of one image's logits, and then of the details that are kept.
    lengths: Vec<usize>,
    /// With it, views are averaged at this temperature.
    tta: Option<f32>,
    readings: ModelReadings,
    /// See [`Session::appetite`].
    appetite: usize,
}

struct Variant {
    batch: usize,
    pixels: Tensor,
    outputs: Vec<Tensor>,
}

/// `largest`, and the powers of two below it. Any count is a sum of few of them.
pub(crate) fn batch_sizes(largest: usize) -> Result<Vec<usize>> {
    if !(1..=1024).contains(&largest) {
        return Err(Error::Setting(format!("batch is {largest}, and must be from 1 to 1024")));
    }
    Ok(std::iter::once(largest).chain((0..10).rev().map(|power| 1 << power).filter(|&batch| batch < largest)).collect())
}

impl Session {
    pub fn new(model: &Model, options: SessionOptions) -> Result<Self> {
        Self::with_batches(model, options, &batch_sizes(options.max_batch)?)
    }

    /// It takes only multiples of `max_batch`, and is quicker to compile.
    pub(crate) fn for_whole_batches(model: &Model, options: SessionOptions) -> Result<Self> {
        Self::with_batches(model, options, &batch_sizes(options.max_batch)?[..1])
    }

    fn with_batches(model: &Model, options: SessionOptions, batches: &[usize]) -> Result<Self> {
        let architecture = model.architecture();
        let dtype = options.precision.for_model(model)?;
        let size = architecture.size;
        let readings = architecture.readings(options.reading)?;
        let mut tapes = Vec::new();
        let mut variants = Vec::new();
        let mut lengths = Vec::new();
        for &batch in batches {
            let mut tape = Tape::new();
            let pixels = tape.input(Spec::new(DType::U8, &[batch, size, size, 3]));
            let inferred = model.infer(&mut tape, pixels, dtype, options.branch)?;
            let outputs: Vec<Tensor> =
                inferred.all().take(if options.details { 3 } else { 1 }).map(|output| tape.output(output)).collect();
            lengths = outputs.iter().map(|&output| tape.spec(output).elements() / batch).collect();
            variants.push(Variant { batch, pixels, outputs });
            tapes.push(tape);
        }
        let program = Program::with_variants(model.device(), tapes, Placement::Arena)?;
        let appetite = if model.device().is_cuda() { 4 * batches[0] } else { batches[0] };
        let tta = options.tta.then(|| architecture.calibration.map_or(1.0, |calibration| calibration.temperature));
        Ok(Self { program, variants, appetite, size, lengths, tta, readings })
    }

    /// How many images to give one call, for the best throughput. On CUDA it is several batches, because each one's
    /// upload then overlaps the replay before it.
    pub fn appetite(&self) -> usize {
        self.appetite
    }

    pub fn averages_views(&self) -> bool {
        self.tta.is_some()
    }

    pub fn readings(&self) -> &ModelReadings {
        &self.readings
    }

    /// The program with its largest batch selected, its input and its output.
    pub(crate) fn parts(&mut self) -> Result<(&mut Program, Tensor, Tensor)> {
        self.program.select(0)?;
        Ok((&mut self.program, self.variants[0].pixels, self.variants[0].outputs[0]))
    }

    /// Classifies letterboxed RGB `chips`, one after another, into a row of `logits` for each.
    ///
    /// With `tta` the logits are the logarithms of the mean probabilities.
    pub fn classify(&mut self, chips: &[u8], logits: &mut [f32]) -> Result<()> {
        self.fill(chips, [logits, &mut [], &mut []])
    }

    /// The same, with the details. Under `tta` those are of the image as it is.
    pub fn describe(&mut self, chips: &[u8]) -> Result<Descriptions> {
        let rows = |output: usize| {
            vec![0.0; chips.len() / (3 * self.size * self.size) * self.lengths.get(output).unwrap_or(&0)]
        };
        let [mut logits, mut embeddings, mut attention] = [0, 1, 2].map(rows);
        self.fill(chips, [&mut logits, &mut embeddings, &mut attention])?;
        Ok(Descriptions { logits, embeddings, attention })
    }

    fn fill(&mut self, chips: &[u8], [logits, embeddings, attention]: [&mut [f32]; 3]) -> Result<()> {
        let chip_bytes = 3 * self.size * self.size;
        let classes = self.lengths[0];
        if !chips.len().is_multiple_of(chip_bytes) || chips.len() / chip_bytes * classes != logits.len() {
            return Err(Error::Setting(format!("each chip is {chip_bytes} bytes, and has {classes} logits")));
        }
        self.replay(chips, [logits, embeddings, attention])?;
        self.tta.map_or(Ok(()), |temperature| self.average_views(chips, logits, temperature))?;
        let finite = logits.iter().all(|logit| logit.is_finite());
        if finite { Ok(()) } else { Err(Error::NotFinite("the model's logits are not finite".into())) }
    }

    /// Empty `results` are not read.
    fn replay(&mut self, mut chips: &[u8], mut results: [&mut [f32]; 3]) -> Result<()> {
        for (index, variant) in self.variants.iter().enumerate() {
            let bytes = variant.batch * 3 * self.size * self.size;
            let mut batches = chips.split_off(..chips.len() / bytes * bytes).unwrap_or_default().chunks_exact(bytes);
            let Some(first) = batches.next() else { continue };
            self.program.select(index)?;
            self.program.write(variant.pixels, first)?;
            for next in batches.map(Some).chain([None]) {
                self.program.run()?;
                next.map_or(Ok(()), |next| self.program.write(variant.pixels, next))?;
                for ((&output, length), rows) in variant.outputs.iter().zip(&self.lengths).zip(&mut results) {
                    rows.split_off_mut(..variant.batch * length)
                        .map_or(Ok(()), |rows| self.program.read(output, rows))?;
                }
            }
        }
        Ok(())
    }

    /// `logits` come in as those of the first view.
    fn average_views(&mut self, chips: &[u8], logits: &mut [f32], temperature: f32) -> Result<()> {
        let size = self.size;
        let classes = self.lengths[0];
        let mut view_logits = logits.to_vec();
        let mut shares = vec![0.0; classes];
        logits.fill(0.0);
        for view in 0..8 {
            if view > 0 {
                let chips = chips.as_chunks::<3>().0.chunks_exact(size * size);
                let turned: Vec<u8> = chips
                    .flat_map(|chip| (0..size * size).flat_map(|pixel| chip[oriented(pixel, size, view)]))
                    .collect();
                self.replay(&turned, [&mut view_logits, &mut [], &mut []])?;
            }
            for (means, view_logits) in logits.chunks_exact_mut(classes).zip(view_logits.chunks_exact(classes)) {
                softmax(view_logits, temperature, &mut shares);
                means.iter_mut().zip(&shares).for_each(|(mean, share)| *mean += share / 8.0);
            }
        }
        logits.iter_mut().for_each(|mean| *mean = (*mean + f32::MIN_POSITIVE).ln());
        Ok(())
    }

    /// Describes each batch of `samples` to `take`. Fails with every unreadable image.
    pub fn read_and_describe(
        &mut self,
        samples: &[Sample],
        task: &str,
        progress: &dyn Progress,
        mut take: impl FnMut(Descriptions),
    ) -> Result<()> {
        let size = self.size;
        let reading = self.readings.clone();
        let mut errors = Vec::new();
        let batches: Vec<_> = samples.chunks(self.appetite).map(<[Sample]>::to_vec).collect();
        let read =
            move |batch: Vec<Sample>| read_chips(batch.par_iter().map(|sample| sample.path.as_path()), size, &reading);
        progress.begin(task, Unit::Images, 0, samples.len() as u64);
        for batch in Prefetch::new(batches.into_iter().map(read), 2) {
            let count = batch.len();
            let mut chips = Vec::new();
            batch.into_iter().for_each(|chip| chip.map_or_else(|error| errors.push(error), |chip| chips.extend(chip)));
            // After one failure the rest are only read, to name them all.
            if errors.is_empty() {
                take(self.describe(&chips)?);
            }
            progress.advance(count as u64);
        }
        progress.end();
        if errors.is_empty() { Ok(()) } else { Err(Error::Unreadable(errors)) }
    }

    /// The class predicted for each sample.
    pub fn predict(&mut self, samples: &[Sample], task: &str, progress: &dyn Progress) -> Result<Vec<usize>> {
        let classes = self.lengths[0];
        let mut predictions = Vec::new();
        self.read_and_describe(samples, task, progress, |batch| {
            predictions.extend(batch.logits.chunks_exact(classes).map(best))
        })?;
        Ok(predictions)
    }
}
