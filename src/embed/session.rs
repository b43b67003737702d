use super::pipeline::Pipeline;
use super::{Answer, BoxStatus, Frame, FrameLayout, Model, Results};
use crate::data::{ModelReadings, Reading, Region, Scene, letterbox};
use crate::engine::device::cuda::ForeignStream;
use crate::engine::ops::crop::{Cut, MAX_SIDE, Resize};
use crate::{Error, Result};
use std::ffi::c_void;

/// On CUDA, a box of a frame in host memory goes up as it is if it is no larger. Others are letterboxed first.
const UPLOADED_BOX_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug)]
pub struct SessionOptions {
    /// The most boxes or images in one call, up to 1024.
    pub max_batch: usize,
    /// On the CPU, counting the caller's. 0 is one for each core.
    pub threads: usize,
    /// It overrides what the model remembers. Raw frames have no bands to choose.
    pub reading: Reading,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self { max_batch: 16, threads: 0, reading: Reading::default() }
    }
}

/// Working memory, and threads or a CUDA stream, of its own. Calls on raw frames allocate nothing.
///
/// After an error it can be used again, unless [`Error::needs_restart`].
pub struct Session {
    /// Before the pipeline, whose device it must not outlive.
    foreign: Option<ForeignStream>,
    pipeline: Pipeline,
    model: Model,
    max_batch: usize,
    readings: ModelReadings,
    /// For each box of the last call, its row in the pipeline, or why it has none.
    rows: Vec<std::result::Result<usize, BoxStatus>>,
    /// Why images could not be read, by their place in the last call.
    messages: Vec<(usize, String)>,
    enqueued: bool,
    /// Pixels on their way to the pipeline, which fill it from the start.
    pool: Vec<u8>,
    pool_used: usize,
    letterbox_scratch: Vec<u32>,
    probabilities: Vec<f32>,
    /// Started for the first encoded image. Outside it, the decoder of JPEG in TIFF would start rayon's global pool.
    decoding_thread: Option<rayon::ThreadPool>,
}

impl Session {
    /// It compiles every batch size and runs once, so the first call is as quick as the rest.
    pub fn new(model: &Model, SessionOptions { max_batch, threads, reading }: SessionOptions) -> Result<Self> {
        let size = model.architecture().size;
        let on_cuda = model.is_on_cuda();
        let readings = model.architecture().readings(reading)?;
        if threads > 1024 {
            return Err(Error::Setting(format!("threads is {threads}, and must be at most 1024")));
        }
        let threads = if threads > 0 { threads } else { std::thread::available_parallelism().map_or(1, usize::from) };
        let for_a_box = if on_cuda { UPLOADED_BOX_BYTES } else { 0 }.max(3 * size * size);
        let pipeline = Pipeline::new(
            &model.0,
            model.0.model.device().sibling(threads)?,
            max_batch,
            if on_cuda { for_a_box } else { 1 },
        )?;
        Ok(Self {
            foreign: ForeignStream::new(&pipeline.device)?,
            pipeline,
            model: model.clone(),
            max_batch,
            readings,
            rows: Vec::with_capacity(max_batch),
            messages: Vec::new(),
            enqueued: false,
            pool: vec![0; max_batch * for_a_box],
            pool_used: 0,
            letterbox_scratch: vec![
                0;
                if on_cuda {
                    Resize { source: [MAX_SIDE; 2], target: [size; 2] }.scratch_words()
                } else {
                    0
                }
            ],
            probabilities: vec![0.0; model.labels().len()],
            decoding_thread: None,
        })
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Classifies boxes within a raw frame. A box over the edge is clipped, and a bad one has only its own status.
    pub fn classify(&mut self, frame: &Frame<'_>, boxes: &[Region], results: &mut Results<'_>) -> Result<()> {
        results.require_room(boxes.len(), self.pipeline.lengths)?;
        self.enqueue(frame, boxes)?;
        self.wait(results)
    }

    /// Classifies whole images, each the bytes of a JPEG, PNG, BMP, TIFF or WebP file.
    pub fn classify_encoded(&mut self, images: &[&[u8]], results: &mut Results<'_>) -> Result<()> {
        results.require_room(images.len(), self.pipeline.lengths)?;
        self.begin(images.len())?;
        for (index, bytes) in images.iter().enumerate() {
            let name = format!("image {index}");
            let readings = self.readings.clone();
            let decode =
                || Scene::from_bytes(name.as_ref(), bytes).and_then(|scene| scene.read(scene.whole(), &readings));
            match self.decoding_thread()?.install(decode) {
                Ok(image) => {
                    let chip = letterbox(&image, self.model.architecture().size);
                    self.pool[self.pool_used..][..chip.len()].copy_from_slice(&chip);
                    self.add_pooled(self.chip());
                }
                Err(cause) => {
                    self.rows.push(Err(BoxStatus::Unreadable));
                    self.messages.push((index, cause.to_string()));
                }
            }
        }
        self.start()?;
        self.wait(results)
    }

    fn decoding_thread(&mut self) -> Result<&rayon::ThreadPool> {
        let thread =
            self.decoding_thread.take().map_or_else(|| rayon::ThreadPoolBuilder::new().num_threads(1).build(), Ok);
        let thread =
            thread.map_err(|cause| Error::Setting(format!("cannot start a thread to decode images: {cause}")))?;
        Ok(self.decoding_thread.insert(thread))
    }

    /// The first half of [`Session::classify`]. On CUDA it returns once the work is queued, and on the CPU it does the
    /// work. Either way the frame is free again.
    pub fn enqueue(&mut self, frame: &Frame<'_>, boxes: &[Region]) -> Result<()> {
        let needed = frame.layout.bytes()?;
        let given = frame.pixels.len();
        if given < needed {
            return Err(Error::Setting(format!("the frame has {given} bytes, and its layout needs {needed}")));
        }
        self.begin(boxes.len())?;
        for region in boxes {
            match frame.layout.cut(region, &self.readings) {
                Ok(cut) if self.model.is_on_cuda() => self.add_for_upload(cut, &frame.pixels[cut.address as usize..]),
                // SAFETY: the box lies in the frame, and the CPU has finished with it when `start` returns.
                Ok(cut) => unsafe { self.add_in_place(cut, frame.pixels.as_ptr() as u64) },
                Err(status) => self.rows.push(Err(status)),
            }
        }
        self.start()
    }

    /// Like [`Session::enqueue`], for a frame in the memory of the model's card. The work follows what is on `stream`
    /// now, and what is put on it later follows the work. The host does not wait.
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
        let on_cpu = || Error::Setting("a frame in device memory needs a model on CUDA".into());
        self.foreign.as_ref().ok_or_else(on_cpu)?.require_reachable(pixels, layout.bytes()?)?;
        self.begin(boxes.len())?;
        // SAFETY: the caller's promises.
        unsafe {
            for region in boxes {
                match layout.cut(region, &self.readings) {
                    Ok(cut) => self.add_in_place(cut, pixels),
                    Err(status) => self.rows.push(Err(status)),
                }
            }
            self.foreign.iter().try_for_each(|foreign| foreign.follow(stream))?;
            self.start()?;
            if let Err(cause) = self.foreign.iter().try_for_each(|foreign| foreign.lead(stream)) {
                // Nobody will wait for a failed enqueue, so the frame must be free now.
                self.enqueued = false;
                return self.pipeline.finish().and(Err(cause.into()));
            }
            Ok(())
        }
    }

    /// Waits for what was enqueued, and fills a row of `results` for each of its boxes.
    pub fn wait(&mut self, results: &mut Results<'_>) -> Result<()> {
        if !self.enqueued {
            return Err(Error::Setting("nothing has been enqueued".into()));
        }
        results.require_room(self.rows.len(), self.pipeline.lengths)?;
        self.enqueued = false;
        self.pipeline.finish()?;
        let Pipeline { has_data, rows: outputs, lengths, .. } = &self.pipeline;
        let of_row = |row: usize| -> [&[f32]; 3] {
            std::array::from_fn(|output| &outputs[output][row * lengths[output]..][..lengths[output]])
        };
        for (index, row) in self.rows.iter_mut().enumerate() {
            *row = row.and_then(|row| match (has_data[row], of_row(row)[0].iter().all(|logit| logit.is_finite())) {
                (0, _) => Err(BoxStatus::NoData),
                (_, false) => Err(BoxStatus::NotFinite),
                _ => Ok(row),
            });
            let [logits, embedding, attention] = of_row(row.unwrap_or(0));
            let verdict = self.model.0.judge.judge(logits, embedding, &mut self.probabilities);
            let probability = self.probabilities[verdict.class];
            let is_novel = verdict.is_novel == Some(true);
            let answer = Answer {
                status: BoxStatus::Answered,
                class_index: verdict.class as i32,
                probability,
                novelty: verdict.novelty,
                is_novel,
            };
            results.answers[index] = row.map_or_else(Answer::failed, |_| answer);
            let buffers =
                [&mut results.probabilities, &mut results.logits, &mut results.embeddings, &mut results.attention];
            for (buffer, values) in buffers.into_iter().zip([&self.probabilities, logits, embedding, attention]) {
                let Some(target) = buffer.get_mut(index * values.len()..(index + 1) * values.len()) else { continue };
                if row.is_ok() { target.copy_from_slice(values) } else { target.fill(f32::NAN) }
            }
        }
        Ok(())
    }

    /// Why box or image `index` of the last call was not answered; empty if it was.
    pub fn cause(&self, index: usize) -> &str {
        let status = self.rows.get(index).and_then(|row| row.err()).unwrap_or_default();
        self.messages.iter().find(|(place, _)| *place == index).map_or(status.cause(), |(_, message)| message)
    }

    /// How many boxes are waiting for [`Session::wait`].
    pub fn pending(&self) -> usize {
        if self.enqueued { self.rows.len() } else { 0 }
    }

    pub(crate) fn require_fit(&self, count: usize) -> Result<()> {
        let too_many = || {
            Error::Setting(format!("{count} boxes or images are over the session's max_batch of {}", self.max_batch))
        };
        (count <= self.max_batch).then_some(()).ok_or_else(too_many)
    }

    fn begin(&mut self, count: usize) -> Result<()> {
        if self.enqueued {
            return Err(Error::Setting("wait for the last enqueue before the next".into()));
        }
        self.require_fit(count)?;
        self.pipeline.clear();
        self.rows.clear();
        self.messages.clear();
        self.pool_used = 0;
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        self.pipeline.start(&self.pool[..self.pool_used])?;
        self.enqueued = true;
        Ok(())
    }

    /// # Safety
    /// The pipeline's device can read the box, in a frame at this address, until it has finished.
    unsafe fn add_in_place(&mut self, cut: Cut, frame: u64) {
        // SAFETY: the caller's promise.
        self.rows.push(Ok(unsafe { self.pipeline.push(Cut { address: frame + cut.address, absolute: true, ..cut }) }));
    }

    /// A chip that is letterboxed already, which the pipeline leaves as it is.
    fn chip(&self) -> Cut {
        let size = self.model.architecture().size as u32;
        Cut { stride: 3 * size, width: size, height: size, channels: 3, ..Cut::default() }
    }

    /// Its pixels have just been written to the pool.
    fn add_pooled(&mut self, cut: Cut) {
        let cut = Cut { address: self.pool_used as u64, ..cut };
        self.pool_used += cut.extent();
        // SAFETY: it lies in the pool, which CUDA uploads and the CPU reads in place.
        unsafe {
            if self.model.is_on_cuda() {
                self.rows.push(Ok(self.pipeline.push(cut)))
            } else {
                self.add_in_place(cut, self.pool.as_ptr() as u64)
            }
        }
    }

    fn add_for_upload(&mut self, cut: Cut, pixels: &[u8]) {
        let size = self.model.architecture().size;
        let line = cut.line_bytes();
        let free = &mut self.pool[self.pool_used..];
        if line * cut.height as usize <= UPLOADED_BOX_BYTES {
            let lines = pixels.chunks(cut.stride as usize).take(cut.height as usize);
            free.chunks_exact_mut(line).zip(lines).for_each(|(target, source)| target.copy_from_slice(&source[..line]));
            self.add_pooled(Cut { stride: line as u32, ..cut });
        } else if let Some(toned) = cut.pixels(pixels).toned(cut.levels) {
            toned.letterbox(size, &mut free[..3 * size * size], &mut self.letterbox_scratch);
            self.add_pooled(self.chip());
        } else {
            self.rows.push(Err(BoxStatus::NoData));
        }
    }
}
