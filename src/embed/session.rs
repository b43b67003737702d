use super::delivery::{Held, Ledger};
use super::patches::{Patches, patch_bytes};
use super::{BoxStatus, Frame, FrameLayout, Model, Results};
use crate::data::{BoxFrame, ModelReadings, Reading, Region, Scene, Window, read_chip};
use crate::engine::Device;
use crate::engine::device::cpu::cores;
use crate::engine::device::cuda::ForeignStream;
use crate::engine::ops::crop::Cut;
use crate::error::AtPath;
use crate::inference::{Input, Runner, RunnerOptions};
use crate::{Error, Result};
use rayon::prelude::*;
use std::ffi::c_void;
use std::path::Path;

/// On a card a session starts with room to upload so much for each box of a batch, within these limits. The least holds
/// a whole 1080p frame of any 8-bit format, and the default batch of 16 gets room for a 4K one.
const UPLOAD_BYTES_FOR_A_BOX: usize = 2 << 20;
const LEAST_UPLOAD_BYTES: usize = 8 << 20;
const MOST_UPLOAD_BYTES: usize = 64 << 20;

/// The sizes of a [`Session`], and how it reads deep samples.
#[derive(Clone, Copy, Debug)]
pub struct SessionOptions {
    /// The most boxes or images that the network takes at once, up to 1024. A call with more is split.
    pub max_batch: usize,
    /// The CPU's threads, counting the caller's; 0 is one for each core. With a card they copy and decode.
    pub threads: usize,
    /// It overrides what the model remembers. Raw frames have no bands to choose.
    pub reading: Reading,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self { max_batch: 16, threads: 0, reading: Reading::default() }
    }
}

/// What one call classifies.
#[derive(Clone, Copy)]
enum Work<'a> {
    /// Boxes of a frame that the device reads where it lies.
    InPlace { address: u64, layout: FrameLayout, boxes: &'a [Region] },
    /// Boxes of a frame in host memory, for a card.
    Uploaded { frame: Frame<'a>, boxes: &'a [Region] },
    /// So many images, which the host reads one by one.
    Read(usize, &'a ReadChip<'a>),
}

/// Letterboxes the image of this number into a chip, given the way to read it and the chip's side.
type ReadChip<'a> = dyn Fn(usize, &ModelReadings, usize, &mut [u8]) -> Result<()> + Sync + 'a;

/// Runs a [`Model`] with working memory, and threads or a CUDA stream, of its own.
///
/// A call on a raw frame allocates nothing, unless it is larger than any before it: it has more boxes than `max_batch`,
/// or on a card one box outgrows the room for uploads. After an error the session can be used again, unless
/// [`Error::needs_restart`].
///
/// ```no_run
/// use c2net::{Answer, Frame, FrameLayout, Model, PixelFormat, Region, Session};
///
/// let model = Model::open("model.safetensors", Default::default())?;
/// let mut session = Session::new(&model, Default::default())?;
///
/// let pixels = vec![0; 3 * 1920 * 1080];
/// let frame = Frame { pixels: &pixels, layout: FrameLayout::packed(PixelFormat::Rgb8, 1920, 1080) };
/// let boxes = [Region { x: 410.0, y: 220.0, width: 180.0, height: 64.0 }];
/// let mut answers = [Answer::default()];
/// session.classify(&frame, &boxes, &mut answers.as_mut_slice().into())?;
/// println!("{}", model.labels()[answers[0].class_index as usize]);
/// # Ok::<(), c2net::Error>(())
/// ```
pub struct Session {
    /// It comes before the runner, whose device it must not outlive.
    foreign: Option<ForeignStream>,
    runner: Runner,
    model: Model,
    options: SessionOptions,
    readings: ModelReadings,
    margin: f64,
    /// The lengths of one box's logits, embedding and attention.
    lengths: [usize; 3],
    ledger: Ledger,
    held: Held,
    enqueued: bool,
    patches: Patches,
    /// Where each patch lies among its batch's pixels.
    patch_places: Vec<usize>,
    /// They start with the first encoded image. Outside them, the decoder of JPEG in TIFF would start rayon's global pool.
    decoders: Option<rayon::ThreadPool>,
}

fn warm_runner(model: &Model, device: &Device, options: &SessionOptions, upload_bytes: usize) -> Result<Runner> {
    let options = RunnerOptions {
        precision: model.0.precision,
        max_batch: options.max_batch,
        input: Input::Boxes { upload_bytes },
        details: true,
        threads: options.threads,
        ..RunnerOptions::for_device(device)
    };
    let mut runner = Runner::sharing(&model.0.classifier, &model.0.weights, device, options)?;
    runner.warm_up()?;
    Ok(runner)
}

impl Session {
    /// Compiles every batch size and runs it, so that the first call is as quick as the rest.
    pub fn new(model: &Model, mut options: SessionOptions) -> Result<Self> {
        let readings = model.architecture().readings(options.reading)?;
        if options.threads > 1024 {
            return Err(Error::Setting(format!("threads is {}, and must be at most 1024", options.threads)));
        } else if options.threads == 0 {
            options.threads = cores();
        }
        let device = model.0.classifier.device().sibling(options.threads)?;
        let room =
            options.max_batch.saturating_mul(UPLOAD_BYTES_FOR_A_BOX).clamp(LEAST_UPLOAD_BYTES, MOST_UPLOAD_BYTES);
        let runner = warm_runner(model, &device, &options, room)?;
        let [side, maps] = model.attention_shape();
        let lengths = [model.labels().len(), model.embedding_length(), side * side * maps];
        Ok(Self {
            foreign: ForeignStream::new(&device)?,
            runner,
            model: model.clone(),
            options,
            readings,
            margin: model.architecture().margin,
            lengths,
            ledger: Ledger::new(model.0.scorer.clone(), options.max_batch, lengths),
            held: Held::default(),
            enqueued: false,
            patches: Patches { windows: Vec::with_capacity(options.max_batch), room },
            patch_places: Vec::with_capacity(options.max_batch),
            decoders: None,
        })
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Classifies boxes within a raw frame. A box over the edge is clipped, and a bad one has only its own status.
    pub fn classify(&mut self, frame: &Frame<'_>, boxes: &[Region], results: &mut Results<'_>) -> Result<()> {
        results.require_room(boxes.len(), self.lengths)?;
        self.submit_frame(frame, boxes, Some(results))?;
        self.wait(results)
    }

    /// Classifies whole images, each the bytes of a JPEG, PNG, BMP, TIFF or WebP file.
    pub fn classify_encoded(&mut self, images: &[&[u8]], results: &mut Results<'_>) -> Result<()> {
        self.classify_read(images.len(), results, &|index, readings, size, chip| {
            let scene = Scene::from_bytes(format!("image {index}").as_ref(), images[index])?;
            scene.read_chip(scene.whole(), readings, size, chip)
        })
    }

    /// Classifies whole image files, with the side-car files that lie beside them.
    pub fn classify_files(&mut self, paths: &[impl AsRef<Path> + Sync], results: &mut Results<'_>) -> Result<()> {
        self.classify_read(paths.len(), results, &|index, readings, size, chip| {
            read_chip(paths[index].as_ref(), size, readings, chip)
        })
    }

    /// Classifies boxes within an image file, measured on its stored pixels. Of a TIFF only the boxes are read, which is
    /// quickest if they run from its top down. A bad box has the status [`BoxStatus::Unreadable`].
    pub fn classify_scene(
        &mut self,
        path: impl AsRef<Path>,
        boxes: &[Region],
        results: &mut Results<'_>,
    ) -> Result<()> {
        let path = path.as_ref();
        let scene = Scene::open(path)?;
        let sides = scene.view(Some(BoxFrame::Stored))?.sides();
        let margin = self.margin;
        self.classify_read(boxes.len(), results, &|index, readings, size, chip| {
            scene.read_chip(boxes[index].with_margin(margin, sides).at(path)?, readings, size, chip)
        })
    }

    fn classify_read(&mut self, count: usize, results: &mut Results<'_>, read: &ReadChip<'_>) -> Result<()> {
        results.require_room(count, self.lengths)?;
        self.require_idle()?;
        self.submit(Work::Read(count, read), Some(results))?;
        self.wait(results)
    }

    /// The first half of [`Session::classify`]. On CUDA it returns once the last batch is queued, and on the CPU it does
    /// the work. Either way the frame is free again.
    pub fn enqueue(&mut self, frame: &Frame<'_>, boxes: &[Region]) -> Result<()> {
        self.submit_frame(frame, boxes, None)
    }

    /// Like [`Session::enqueue`], for a frame in the memory of the model's card. The work follows what is on `stream`
    /// now, and what is put on it later follows the work. For up to `max_batch` boxes the host does not wait.
    ///
    /// # Safety
    /// `stream` is null or a stream of the card's primary context, and the frame stays allocated until the work is done.
    pub unsafe fn enqueue_on_device(
        &mut self,
        pixels: u64,
        layout: &FrameLayout,
        boxes: &[Region],
        stream: *mut c_void,
    ) -> Result<()> {
        let Some(foreign) = &self.foreign else {
            return Err(Error::Setting("a frame in device memory needs a model on CUDA".into()));
        };
        foreign.require_reachable(pixels, layout.bytes()?)?;
        self.require_idle()?;
        // SAFETY: the caller's promise.
        unsafe { foreign.follow(stream) }?;
        self.submit(Work::InPlace { address: pixels, layout: *layout, boxes }, None)?;
        // SAFETY: as above.
        if let Some(Err(cause)) = self.foreign.as_ref().map(|foreign| unsafe { foreign.lead(stream) }) {
            // Nobody will wait for a failed enqueue, so the frame must be free now.
            self.enqueued = false;
            self.runner.abandon();
            return Err(cause.into());
        }
        Ok(())
    }

    /// Waits for what was enqueued, and fills a row of `results` for each of its boxes.
    pub fn wait(&mut self, results: &mut Results<'_>) -> Result<()> {
        if !self.enqueued {
            return Err(Error::Setting("nothing has been enqueued".into()));
        }
        let count = self.ledger.rows.len();
        results.require_room(count, self.lengths)?;
        self.enqueued = false;
        self.held.copy_to(results);
        self.ledger.deliver(self.runner.finish()?, count, results);
        Ok(())
    }

    /// Says why box or image `index` of the last call was not answered. It is empty if it was.
    pub fn cause(&self, index: usize) -> &str {
        if let Ok(found) = self.ledger.messages.binary_search_by_key(&index, |(place, _)| *place) {
            return &self.ledger.messages[found].1;
        }
        self.ledger.rows.get(index).and_then(|row| row.err()).unwrap_or_default().cause()
    }

    /// How many boxes are waiting for [`Session::wait`].
    pub fn pending(&self) -> usize {
        if self.enqueued { self.ledger.rows.len() } else { 0 }
    }

    /// The runner under it, for the benchmark.
    pub(crate) fn runner(&mut self) -> &mut Runner {
        &mut self.runner
    }

    fn require_idle(&self) -> Result<()> {
        if self.enqueued { Err(Error::Setting("wait for the last enqueue before the next".into())) } else { Ok(()) }
    }

    fn submit_frame(&mut self, frame: &Frame<'_>, boxes: &[Region], results: Option<&mut Results<'_>>) -> Result<()> {
        let layout = frame.layout;
        let needed = layout.bytes()?;
        let given = frame.pixels.len();
        if given < needed {
            return Err(Error::Setting(format!("the frame has {given} bytes, and its layout needs {needed}")));
        }
        self.require_idle()?;
        if !self.model.is_on_cuda() {
            // The CPU has finished with the frame when `submit` returns.
            return self.submit(Work::InPlace { address: frame.pixels.as_ptr() as u64, layout, boxes }, results);
        }
        let windows = boxes.iter().filter_map(|region| layout.window(region, self.margin).ok());
        let largest = windows.map(|window| patch_bytes(&layout, layout.patch_around(window))).max().unwrap_or(0);
        if largest > self.patches.room {
            // A quarter more keeps a box that grows from frame to frame from compiling each time.
            let room = largest + largest / 4;
            self.runner = warm_runner(&self.model, &self.runner.device().clone(), &self.options, room)?;
            self.patches.room = room;
        }
        self.submit(Work::Uploaded { frame: *frame, boxes }, results)
    }

    /// Starts every batch of a call, each prepared while the one before it runs, and leaves the last for `wait`. The
    /// answers of the others go to `results`, or without those are held.
    fn submit(&mut self, work: Work<'_>, mut results: Option<&mut Results<'_>>) -> Result<()> {
        let count = match work {
            Work::InPlace { boxes, .. } | Work::Uploaded { boxes, .. } => boxes.len(),
            Work::Read(count, _) => count,
        };
        self.ledger.clear();
        self.held.resized(0, &self.ledger);
        while self.ledger.rows.len() < count {
            let first = self.ledger.rows.len();
            let next = first..count.min(first + self.options.max_batch);
            self.runner.next_batch().clear();
            match work {
                Work::InPlace { address, layout, boxes } => self.add_in_place(address, &layout, &boxes[next]),
                Work::Uploaded { frame, boxes } => self.add_uploaded(&frame, &boxes[next]),
                Work::Read(_, read) => self.add_read(next.len(), read)?,
            }
            let finished = self.runner.advance()?;
            match &mut results {
                Some(results) => self.ledger.deliver(finished, first, results),
                None => {
                    let mut held = self.held.resized(first, &self.ledger);
                    self.ledger.deliver(finished, first, &mut held);
                }
            }
        }
        self.enqueued = true;
        Ok(())
    }

    fn add_in_place(&mut self, frame: u64, layout: &FrameLayout, boxes: &[Region]) {
        for region in boxes {
            let row = layout.window(region, self.margin).map(|window| {
                let cut = layout.cut(window, &self.readings);
                // SAFETY: the box lies in the frame, which whoever made the `Work` keeps alive for the device.
                unsafe { self.runner.next_batch().push(Cut { address: frame + cut.address, absolute: true, ..cut }) }
            });
            self.ledger.rows.push(row);
        }
    }

    /// Adds as many of the boxes as there is room to upload, which is at least one.
    fn add_uploaded(&mut self, Frame { pixels, layout }: &Frame<'_>, boxes: &[Region]) {
        self.patches.windows.clear();
        let fits = |region: &&Region| {
            layout.window(region, self.margin).map_or(true, |window| self.patches.add(layout, window))
        };
        let taken = boxes.iter().take_while(fits).count();

        self.patch_places.clear();
        for &patch in &self.patches.windows {
            let copy = layout.of_patch(patch);
            let row = |row| &pixels[layout.patch_row_start(patch, row)..][..copy.stride];
            self.patch_places.push(self.runner.copy_rows(copy.stored_rows(), copy.stride, row));
        }
        for region in &boxes[..taken] {
            let row = layout.window(region, self.margin).map(|window| {
                let index = self.patches.holding(window).expect("a patch was added for the box");
                let patch = self.patches.windows[index];
                let within = Window { x: window.x - patch.x, y: window.y - patch.y, ..window };
                let cut = layout.of_patch(patch).cut(within, &self.readings);
                let address = self.patch_places[index] as u64 + cut.address;
                // SAFETY: the box lies in its patch, which has just been copied to that place.
                unsafe { self.runner.next_batch().push(Cut { address, ..cut }) }
            });
            self.ledger.rows.push(row);
        }
    }

    fn add_read(&mut self, count: usize, read: &ReadChip<'_>) -> Result<()> {
        let decoders = match &mut self.decoders {
            Some(decoders) => decoders,
            absent => {
                let builder = rayon::ThreadPoolBuilder::new().num_threads(self.options.threads);
                let started = builder.thread_name(|index| format!("c2net-decode-{index}")).build();
                absent.insert(
                    started
                        .map_err(|cause| Error::Setting(format!("cannot start threads to decode images: {cause}")))?,
                )
            }
        };
        let first = self.ledger.rows.len();
        let size = self.runner.size();
        let readings = &self.readings;
        let decode = |(index, chip)| read(first + index, readings, size, chip);
        let batch = self.runner.next_batch();
        let chips = batch.set_chips(count).par_chunks_exact_mut(3 * size * size);
        let outcomes: Vec<Result<()>> = decoders.install(|| chips.enumerate().with_max_len(1).map(decode).collect());
        batch.retain_chips(outcomes.iter().map(Result::is_ok));

        let mut rows = 0..;
        for (index, outcome) in (first..).zip(outcomes) {
            if let Err(cause) = outcome {
                self.ledger.messages.push((index, cause.to_string()));
                self.ledger.rows.push(Err(BoxStatus::Unreadable));
            } else {
                self.ledger.rows.extend(rows.next().map(Ok));
            }
        }
        Ok(())
    }
}
