//! A classifier, compiled for inference at several batch sizes.

use super::batch::{Batch, BatchLayout};
use super::scorer::softmax;
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Pool, cores};
use crate::engine::ops::crop::{Cut, VIEWS};
use crate::engine::program::{Placement, SharedWeights};
use crate::engine::{DType, Device, Program, Spec, Tape, Tensor};
use crate::models::{Branch, Classifier, Precision};
use crate::{Error, Result};
use std::ops::Range;

const MOST_IN_A_BATCH: usize = 1024;
/// So many threads copy about as fast as the host's memory goes.
const MOST_COPYING_THREADS: usize = 8;
/// A thread takes some 20 µs to copy so much, which is about what waking it costs.
const COPIED_AT_ONCE: usize = 160 << 10;

/// The batch at which a device is close to its best throughput.
pub fn preferred_batch(device: &Device) -> usize {
    if device.is_cuda() { 64 } else { 16 }
}

/// What a runner's batches hold.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// Only chips that are letterboxed already.
    Chips,
    /// Such chips, or boxes that the device cuts from a frame. A card has room for so many bytes of the frame.
    Boxes { upload_bytes: usize },
}

/// What a [`Runner`] is compiled for.
#[derive(Clone, Copy, Debug)]
pub struct RunnerOptions {
    pub precision: Precision,
    /// The most images that the network takes at once. Each of a chip's views counts as one.
    pub max_batch: usize,
    /// Compiles only the largest batch, which is quicker. A smaller one is then padded to it.
    pub only_max_batch: bool,
    pub input: Input,
    /// Averages the probabilities of each image's eight flips and quarter turns. The logits are then their logarithms.
    pub tta: bool,
    pub branch: Branch,
    /// Keeps the embeddings and the attention maps too. Under `tta` those are of the image as it is.
    pub details: bool,
    /// The most threads that copy pixels for a card.
    pub threads: usize,
}

impl RunnerOptions {
    /// Logits of chips, at the device's preferred batch.
    pub fn for_device(device: &Device) -> Self {
        Self {
            precision: Precision::Auto,
            max_batch: preferred_batch(device),
            only_max_batch: false,
            input: Input::Chips,
            tta: false,
            branch: Branch::Main,
            details: false,
            threads: cores(),
        }
    }

    fn views(&self) -> usize {
        if self.tta { VIEWS } else { 1 }
    }
}

/// The tensors of the tape for one batch size.
struct Handles {
    batch: usize,
    source: Source,
    /// The logits, and then the details that are kept.
    outputs: Vec<Tensor>,
}

enum Source {
    Chips(Tensor),
    Boxes { table: Tensor, pool: Tensor, has_data: Tensor },
}

fn record(model: &Classifier, options: &RunnerOptions, batch: usize) -> Result<(Tape, Handles)> {
    let size = model.architecture().size;
    let mut tape = Tape::new();
    let (chips, source) = match options.input {
        Input::Chips => {
            let chips = tape.input(Spec::new(DType::U8, &[batch, size, size, 3]));
            (chips, Source::Chips(chips))
        }
        Input::Boxes { upload_bytes } => {
            let pool_bytes = if model.device().is_cuda() { upload_bytes.max(3 * batch * size * size) } else { 1 };
            let table = tape.input(Spec::new(DType::U32, &[batch, Cut::WORDS]));
            let pool = tape.input(Spec::new(DType::U32, &[pool_bytes.div_ceil(4)]));
            let [chips, has_data] = tape.layer("crop").crop(table, pool, size)?;
            (chips, Source::Boxes { table, pool, has_data: tape.output(has_data) })
        }
    };
    let images = if options.tta { tape.layer("views").orient(chips)? } else { chips };
    let inferred = model.infer(&mut tape, images, options.precision.for_model(model)?, options.branch)?;
    let kept = inferred.all().take(if options.details { 3 } else { 1 });
    let outputs = kept.map(|output| tape.output(output)).collect();
    Ok((tape, Handles { batch, source, outputs }))
}

/// Runs one [`Batch`] while its caller fills the next. A replay allocates nothing.
pub struct Runner {
    program: Program,
    device: Device,
    /// There is one for each of the program's tapes, largest first.
    tapes: Vec<Handles>,
    layout: BatchLayout,
    next: Batch,
    /// On a card, the batch whose results have yet to be fetched. The CPU has finished it already.
    running: Batch,
    /// Under `tta`, the temperature at which views are averaged.
    temperature: Option<f32>,
    /// The logits of one chip's views, and then the probabilities of one view.
    view_scores: Vec<f32>,
    copiers: Pool,
}

impl Runner {
    /// The runner follows the model's weights if they change.
    pub fn new(model: &Classifier, options: RunnerOptions) -> Result<Self> {
        Self::compile(model, model.device(), options, |tapes| {
            Program::with_tapes(model.device(), tapes, Placement::Arena)
        })
    }

    /// A runner on a sibling of the model's device, which reads weights that were packed once for all such runners.
    pub(crate) fn sharing(
        model: &Classifier,
        weights: &SharedWeights,
        device: &Device,
        options: RunnerOptions,
    ) -> Result<Self> {
        Self::compile(model, device, options, |tapes| Program::sharing(device, tapes, weights))
    }

    /// The network's tape at `options.max_batch`, and its input if that is chips.
    pub(crate) fn tape(model: &Classifier, options: &RunnerOptions) -> Result<(Tape, Option<Tensor>)> {
        let (tape, handles) = record(model, options, options.max_batch)?;
        Ok((tape, if let Source::Chips(chips) = handles.source { Some(chips) } else { None }))
    }

    fn compile(
        model: &Classifier,
        device: &Device,
        options: RunnerOptions,
        compile: impl FnOnce(Vec<Tape>) -> crate::engine::Result<Program>,
    ) -> Result<Self> {
        if !(1..=MOST_IN_A_BATCH).contains(&options.max_batch) {
            return Err(Error::Setting(format!("batch is {}, and must be from 1 to 1024", options.max_batch)));
        }
        let capacity = options.max_batch.div_ceil(options.views());
        // Any count is a sum of few powers of two, and at least half of the next one up.
        let powers = (0..MOST_IN_A_BATCH.ilog2()).rev().map(|power| 1 << power);
        let smaller = powers.filter(|&batch| batch < capacity && !options.only_max_batch);
        let recorded = std::iter::once(capacity).chain(smaller).map(|batch| record(model, &options, batch));
        let (tapes, handles): (Vec<Tape>, Vec<Handles>) = recorded.collect::<Result<_>>()?;

        let architecture = model.architecture();
        let mut lengths = [0; 3];
        for (length, &output) in lengths.iter_mut().zip(&handles[0].outputs) {
            *length = tapes[0].spec(output).elements() / (capacity * options.views());
        }
        let chip_bytes = 3 * capacity * architecture.size * architecture.size;
        let pixel_bytes = match options.input {
            Input::Boxes { upload_bytes } if device.is_cuda() => upload_bytes.max(chip_bytes),
            _ => chip_bytes,
        };
        let layout = BatchLayout { capacity, size: architecture.size, pixel_bytes, lengths };
        Ok(Self {
            program: compile(tapes)?,
            device: device.clone(),
            tapes: handles,
            layout,
            next: Batch::new(device, layout)?,
            running: Batch::new(device, layout)?,
            temperature: options.tta.then(|| architecture.temperature()),
            view_scores: vec![0.0; (VIEWS + 1) * lengths[0]],
            copiers: Pool::new(if device.is_cuda() { options.threads.clamp(1, MOST_COPYING_THREADS) } else { 1 })?,
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The most chips or boxes in a batch.
    pub fn capacity(&self) -> usize {
        self.layout.capacity
    }

    /// The side of a chip.
    pub fn size(&self) -> usize {
        self.layout.size
    }

    /// Whether the logits are the logarithms of mean probabilities, which need no temperature.
    pub fn averages_views(&self) -> bool {
        self.temperature.is_some()
    }

    /// The batch that the next [`Runner::advance`] starts.
    pub fn next_batch(&mut self) -> &mut Batch {
        &mut self.next
    }

    /// Makes one more batch, for another thread to fill.
    pub(super) fn spare_batch(&self) -> Result<Batch> {
        Batch::new(&self.device, self.layout)
    }

    /// Appends `rows` runs of `length` bytes to the next batch's pixels, on several threads, and returns their place.
    pub(crate) fn copy_rows<'a>(
        &mut self,
        rows: usize,
        length: usize,
        source: impl Fn(usize) -> &'a [u8] + Sync,
    ) -> usize {
        let (place, target) = self.next.reserve(rows * length);
        copy_rows(&mut self.copiers, target, length, source);
        place
    }

    /// Makes the next batch of these letterboxed chips.
    pub fn load_chips(&mut self, chips: &[u8]) {
        let length = self.next.chip_bytes();
        let target = self.next.set_chips(chips.len() / length);
        copy_rows(&mut self.copiers, target, length, |chip| row(chips, chip, length));
    }

    /// Waits for the running batch, starts the next one, and returns the one that has finished. Either may be empty.
    ///
    /// The finished batch is now the [`Runner::next_batch`]. After an error both are empty, and nothing is running.
    pub fn advance(&mut self) -> Result<&Batch> {
        if let Err(cause) = self.finish_and_start() {
            self.abandon();
            return Err(cause);
        }
        Ok(&self.next)
    }

    /// Waits for the running batch and returns it, without starting another.
    pub fn finish(&mut self) -> Result<&Batch> {
        self.next.clear();
        self.advance()
    }

    /// Returns once the device is idle, and leaves the results for [`Runner::advance`].
    pub(super) fn wait(&mut self) -> Result<()> {
        Ok(self.program.wait()?)
    }

    /// Empties both batches, once the device has let go of them.
    pub fn abandon(&mut self) {
        self.program.wait().ok();
        self.next.clear();
        self.running.clear();
    }

    /// Runs every batch size, so that the memory is touched and a card's graphs are captured.
    pub(crate) fn warm_up(&mut self) -> Result<()> {
        self.program.map_arena()?;
        // On the CPU the largest batch reads all the weights that the others do.
        let (tapes, replays) = if self.device.is_cuda() { (self.tapes.len(), 2) } else { (1, 1) };
        for tape in (0..tapes).flat_map(|tape| std::iter::repeat_n(tape, replays)) {
            self.next.set_chips(self.tapes[tape].batch);
            self.advance()?;
        }
        self.finish().map(drop)
    }

    /// Classifies any number of letterboxed RGB `chips`, which follow one another, into a row of `logits` for each.
    pub fn classify(&mut self, chips: &[u8], logits: &mut [f32]) -> Result<()> {
        let chip_bytes = self.next.chip_bytes();
        let [classes, ..] = self.layout.lengths;
        if !chips.len().is_multiple_of(chip_bytes) || chips.len() / chip_bytes * classes != logits.len() {
            return Err(Error::Setting(format!("each chip is {chip_bytes} bytes, and has {classes} logits")));
        }
        self.abandon();
        let mut rows = logits.chunks_exact_mut(classes);
        // The last, empty batch brings back the one before it.
        for batch in chips.chunks(self.capacity() * chip_bytes).chain([&[][..]]) {
            self.load_chips(batch);
            for (outputs, logits) in self.advance()?.finite_outputs()?.zip(&mut rows) {
                logits.copy_from_slice(outputs.logits);
            }
        }
        Ok(())
    }

    /// The program, for timing its steps.
    pub fn program(&mut self) -> &mut Program {
        &mut self.program
    }

    /// Gives the next batch, which must be full, to the program's next replay, for timing the transfers.
    ///
    /// # Safety
    /// The caller runs that replay to its end before it uses the runner again.
    pub(crate) unsafe fn stage_next(&mut self) -> Result<()> {
        std::mem::swap(&mut self.next, &mut self.running);
        self.stage(0, 0)
    }

    fn finish_and_start(&mut self) -> Result<()> {
        let on_cuda = self.device.is_cuda();
        if on_cuda && !self.running.is_empty() {
            self.fetch(self.tape_that_holds(self.running.len()), 0..self.running.len())?;
        }
        std::mem::swap(&mut self.next, &mut self.running);
        let count = self.running.len();
        let mut first = 0;
        while first < count {
            // A card is quicker with one padded replay, and the CPU with several that waste nothing.
            let filled = self.tapes.iter().position(|tape| tape.batch <= count - first);
            let tape = filled.filter(|_| !on_cuda).unwrap_or_else(|| self.tape_that_holds(count - first));
            let end = count.min(first + self.tapes[tape].batch);
            self.stage(tape, first)?;
            self.program.run()?;
            if !on_cuda {
                self.fetch(tape, first..end)?;
            }
            first = end;
        }
        Ok(())
    }

    /// The smallest tape with room for `count` rows.
    fn tape_that_holds(&self, count: usize) -> usize {
        self.tapes.iter().rposition(|tape| tape.batch >= count).unwrap_or(0)
    }

    /// Makes the running batch's rows, from `first` on, the input of a tape.
    fn stage(&mut self, tape: usize, first: usize) -> Result<()> {
        let Self { program, running, .. } = self;
        let end = first + self.tapes[tape].batch;
        program.select(tape)?;
        // SAFETY: the running batch is left alone until its replay has ended, and pinned memory waits before it is freed.
        unsafe {
            match self.tapes[tape].source {
                Source::Chips(chips) => {
                    program.write_in_place(
                        chips,
                        running.memory(),
                        running.chip_range(first..end.min(running.len())),
                    )?;
                }
                Source::Boxes { table, pool, .. } => {
                    let rows = running.table_range(first..end);
                    program.write_in_place(table, running.memory(), rows)?;
                    program.write_in_place(pool, running.memory(), running.upload_range())?;
                }
            }
        }
        Ok(())
    }

    /// Waits for the replay of a tape, and gives its results to these `rows` of the running batch.
    fn fetch(&mut self, tape: usize, rows: Range<usize>) -> Result<()> {
        let Handles { source, outputs, .. } = &self.tapes[tape];
        if let Source::Boxes { has_data, .. } = *source {
            self.program.read_part(has_data, 0, &mut self.running.has_data[rows.clone()])?;
        }
        for (index, (&output, results)) in outputs.iter().zip(&mut self.running.results).enumerate() {
            let length = self.layout.lengths[index];
            let results = &mut results[rows.start * length..rows.end * length];
            let Some(temperature) = self.temperature else {
                self.program.read_part(output, 0, results)?;
                continue;
            };
            for (chip, result) in results.chunks_exact_mut(length).enumerate() {
                let first = chip * VIEWS * length;
                let is_logits = index == 0;
                if is_logits {
                    let (views, probabilities) = self.view_scores.split_at_mut(VIEWS * length);
                    self.program.read_part(output, first, views)?;
                    average_views(views, temperature, probabilities, result);
                } else {
                    self.program.read_part(output, first, result)?;
                }
            }
        }
        Ok(())
    }
}

/// Fills `target` with runs of `length` bytes, of which `source` gives each by its number.
fn copy_rows<'a>(copiers: &mut Pool, target: &mut [u8], length: usize, source: impl Fn(usize) -> &'a [u8] + Sync) {
    let at_once = (COPIED_AT_ONCE / length).max(1);
    copiers.for_each_chunk(target, at_once * length, |task, rows| {
        for index in 0..rows.len() / length {
            row_mut(rows, index, length).copy_from_slice(source(task * at_once + index));
        }
    });
}

/// Writes the logarithms of the views' mean probabilities to `logits`. `probabilities` is working memory.
fn average_views(views: &[f32], temperature: f32, probabilities: &mut [f32], logits: &mut [f32]) {
    logits.fill(0.0);
    for view in views.chunks_exact(logits.len()) {
        softmax(view, temperature, probabilities);
        for (mean, probability) in logits.iter_mut().zip(&*probabilities) {
            *mean += probability / VIEWS as f32;
        }
    }
    for mean in logits {
        *mean = (*mean + f32::MIN_POSITIVE).ln();
    }
}
