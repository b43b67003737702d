//! One batch of work that can be repeated, through the same code that users call.

use super::frames::{FrameWork, Frames};
use crate::data::{ModelReadings, Prefetch, read_chips};
use crate::engine::program::Placement;
use crate::engine::random::Stream;
use crate::engine::{DType, Device, HostTensor, Program, Spec, Tape, Tensor};
use crate::inference::{Batch, Filling, Runner, RunnerOptions, probe};
use crate::models::{BACKBONE_PREFIX, Classifier, Precision};
use crate::train::{Settings, TrainingStep};
use crate::{Error, Result};
use rayon::ThreadPool;
use rayon::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The learning rate is so small that the weights stay what they were.
const RATE: f64 = 1e-7;

/// What is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Inference,
    /// A whole step, with two views of each image.
    Training,
    /// The head and its losses, forward and backward, from a trunk that is already on the device.
    Head,
}

/// Where each batch starts.
#[derive(Clone)]
pub enum Feed {
    /// Made-up chips that are on the device already. The results stay there.
    Device,
    /// Made-up chips in host memory.
    Host,
    /// Image files, which are used in rotation.
    Files(Arc<[PathBuf]>),
    /// Boxes of a raw frame, through the library.
    Frames(Frames),
}

/// Says what to time.
#[derive(Clone)]
pub struct Task {
    pub work: Work,
    pub feed: Feed,
    pub precision: Precision,
    pub batch: usize,
    /// The threads that decode and copy.
    pub threads: usize,
}

/// Decodes batches of files.
#[derive(Clone)]
struct Decoder {
    files: Arc<[PathBuf]>,
    size: usize,
    readings: ModelReadings,
    threads: Arc<ThreadPool>,
}

impl Decoder {
    /// Fills `chips` with the batch of this `number`.
    fn read(&self, number: usize, chips: &mut [u8]) -> Result<()> {
        let batch = chips.len() / (3 * self.size * self.size);
        let paths =
            (0..batch).into_par_iter().map(|image| self.files[(number * batch + image) % self.files.len()].as_path());
        let errors = self.threads.install(|| read_chips(paths, self.size, &self.readings, chips));
        errors.into_iter().next().map_or(Ok(()), Err)
    }
}

enum Engine {
    Runner(Box<Runner>),
    Library(Box<FrameWork>),
    Training(Box<TrainingStep>),
    /// A program whose inputs stay on the device.
    Resident(Box<Program>),
}

/// A [`Task`] that has been compiled.
pub struct Workload {
    engine: Engine,
    device: Device,
    pub dtype: DType,
    has_transfers: bool,
    decoder: Option<Decoder>,
    chips: Vec<u8>,
    labels: Vec<u32>,
    logits: Vec<f32>,
}

/// The seconds of one batch's parts, with a wait after each. A part that the work does not have, or hides, is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Phases {
    pub decode: Option<f64>,
    pub upload: Option<f64>,
    /// The time until the replay has been queued. On the CPU that is all of it.
    pub enqueue: Option<f64>,
    /// The time from the same start until it has finished.
    pub compute: Option<f64>,
    pub download: Option<f64>,
}

fn head_program(model: &Classifier, dtype: DType, labels: &[u32]) -> Result<Program> {
    let mut tape = Tape::new();
    let [views, side, _, maps] = model.noise_shape(2 * labels.len());
    let trunk_spec = Spec::new(dtype, &[views, side, side, model.trunk_channels()]);
    let trunk = tape.input(trunk_spec.clone());
    let [view_labels, key] = [views, 4].map(|length| tape.input(Spec::new(DType::U32, &[length])));
    let noise = tape.layer("input").uniform(key, 0, &[views, side, side, maps])?;
    let loss = model.head_losses(&mut tape, trunk, view_labels, noise, Default::default())?.total(&mut tape)?;
    let head = model.parameters().trainable().filter(|parameter| !parameter.name().starts_with(BACKBONE_PREFIX));
    let variables: Vec<Tensor> = head.map(|parameter| tape.state(&parameter.state)).chain([trunk]).collect();
    for gradient in tape.backward(loss, &variables)? {
        tape.output(gradient);
    }
    let mut program = Program::with_tapes(model.device(), vec![tape], Placement::Unstaged)?;
    let features = HostTensor::from_fn(trunk_spec, |index| Stream::new(0).symmetric(index).max(0.0).into());
    program.write_host(trunk, &features)?;
    program.write(view_labels, &labels.repeat(2))?;
    program.write(key, &[0_u32; 4])?;
    Ok(program)
}

/// The network alone, with these chips on the device.
fn network_program(model: &Classifier, options: &RunnerOptions, chips: &[u8]) -> Result<Program> {
    let (tape, input) = Runner::tape(model, options)?;
    let mut program = Program::with_tapes(model.device(), vec![tape], Placement::Unstaged)?;
    input.map(|input| program.write(input, chips)).transpose()?;
    Ok(program)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64())
}

impl Workload {
    /// It has run once when this returns, so its inputs are on the device.
    pub fn new(model: Classifier, task: &Task) -> Result<Self> {
        let Task { work, precision, batch, threads, .. } = *task;
        let device = model.device().clone();
        let classes = model.architecture().classes.len();
        let size = model.architecture().size;
        let dtype =
            if work == Work::Inference { precision.for_model(&model) } else { precision.for_training(&device) }?;
        let labels: Vec<u32> = (0..batch).map(|image| (image % classes) as u32).collect();
        let chips = probe::chips(batch, size, 0);
        let mut decoder = None;
        if let Feed::Files(files) = &task.feed {
            let threads = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
            let threads = threads.map_err(|cause| Error::Setting(format!("cannot start threads: {cause}")))?.into();
            decoder =
                Some(Decoder { files: files.clone(), size, readings: model.architecture().remembered(), threads });
        }
        let options = RunnerOptions {
            precision,
            max_batch: batch,
            only_max_batch: true,
            threads,
            ..RunnerOptions::for_device(&device)
        };
        let engine = match (work, &task.feed) {
            (Work::Head, _) => Engine::Resident(head_program(&model, dtype, &labels)?.into()),
            (Work::Training, _) => Engine::Training(
                TrainingStep::new(&model, &Settings { precision, ..Settings::default() }, batch)?.into(),
            ),
            (Work::Inference, Feed::Device) => Engine::Resident(network_program(&model, &options, &chips)?.into()),
            (Work::Inference, Feed::Host | Feed::Files(_)) => Engine::Runner(Runner::new(&model, options)?.into()),
            (Work::Inference, Feed::Frames(frames)) => {
                Engine::Library(FrameWork::new(model, *frames, &options)?.into())
            }
        };
        let logits = vec![0.0; batch * classes];
        let mut workload = Self { engine, device, dtype, has_transfers: true, decoder, chips, labels, logits };
        workload.run(0)?;
        workload.has_transfers = !matches!(task.feed, Feed::Device);
        Ok(workload)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The program that computes, for profiles.
    pub fn program(&mut self) -> &mut Program {
        match &mut self.engine {
            Engine::Runner(runner) => runner.program(),
            Engine::Library(frames) => frames.program(),
            Engine::Training(step) => step.program(),
            Engine::Resident(program) => program,
        }
    }

    /// Takes the batch of this `number` from its feed to its results.
    pub fn run(&mut self, number: usize) -> Result<()> {
        let batch = self.labels.len();
        match (&mut self.engine, &self.decoder) {
            (Engine::Library(frames), _) => frames.classify(),
            (Engine::Runner(runner), None) => runner.classify(&self.chips, &mut self.logits),
            (Engine::Runner(runner), Some(decoder)) => {
                decoder.read(number, runner.next_batch().set_chips(batch))?;
                runner.advance()?;
                runner.finish().map(drop)
            }
            (Engine::Training(step), decoder) if self.has_transfers => {
                decoder.as_ref().map(|decoder| decoder.read(number, &mut self.chips)).transpose()?;
                step.run(&self.chips, &self.labels, 0, RATE).map(drop)
            }
            _ => {
                self.program().run()?;
                Ok(self.device.wait()?)
            }
        }
    }

    /// Gives the inputs to the program's next replay, which the caller must run to its end.
    fn stage(&mut self) -> Result<()> {
        match &mut self.engine {
            Engine::Runner(runner) => {
                runner.load_chips(&self.chips);
                // SAFETY: `phases` runs the replay at once, and waits for it.
                unsafe { runner.stage_next() }
            }
            Engine::Training(step) => {
                step.load(&self.chips)?;
                step.describe(&self.labels, 0, RATE)
            }
            Engine::Library(_) | Engine::Resident(_) => Ok(()),
        }
    }

    fn read_results(&mut self) -> Result<()> {
        match &mut self.engine {
            Engine::Runner(runner) => runner.finish().map(drop),
            Engine::Training(step) => step.loss().map(drop),
            Engine::Library(_) | Engine::Resident(_) => Ok(()),
        }
    }

    /// Takes the batch of this `number` apart.
    pub fn phases(&mut self, number: usize) -> Result<Phases> {
        if let Engine::Library(frames) = &mut self.engine {
            let enqueue = timed(|| frames.enqueue())?;
            let compute = enqueue + timed(|| frames.wait())?;
            return Ok(Phases { enqueue: Some(enqueue), compute: Some(compute), ..Phases::default() });
        }
        let decode =
            self.decoder.as_ref().map(|decoder| timed(|| decoder.read(number, &mut self.chips))).transpose()?;
        let mut upload = timed(|| self.stage())?;
        let mut on_the_bus = 0.0;
        if self.program().has_transfers() {
            // They are steps of the graph, so only a replay that is timed step by step tells them from the rest.
            let steps = self.program().run_timed()?;
            upload += steps[0];
            on_the_bus = steps[steps.len() - 1];
        }
        let enqueue = timed(|| Ok(self.program().run()?))?;
        let compute = enqueue + timed(|| Ok(self.device.wait()?))? - on_the_bus;
        let download = on_the_bus + timed(|| self.read_results())?;
        Ok(Phases {
            decode,
            upload: Some(upload),
            enqueue: Some(enqueue),
            compute: Some(compute),
            download: Some(download),
        })
    }

    /// The batches in a second when each is prepared while the one before it runs, as in `predict` and `train`. `None`
    /// for work that has nothing to overlap.
    pub fn overlapped(&mut self, duration: Duration) -> Result<Option<f64>> {
        let started = Instant::now();
        let numbers = (0..).take_while(move |&number| number < 3 || started.elapsed() < duration);
        let batch = self.labels.len();
        let mut count = 0;
        match (&mut self.engine, self.decoder.clone()) {
            (Engine::Runner(runner), Some(decoder)) => {
                let fill = move |number, chips: &mut Batch| decoder.read(number, chips.set_chips(batch));
                runner.stream(numbers, Filling::SideBySide, fill, |_, read| read.map(|()| count += 1))?;
            }
            (Engine::Runner(runner), None) if self.device.is_cuda() => {
                for _ in numbers {
                    runner.load_chips(&self.chips);
                    runner.advance()?;
                    count += 1;
                }
                runner.finish()?;
            }
            (Engine::Training(step), decoder) if decoder.is_some() || (self.has_transfers && self.device.is_cuda()) => {
                let made_up = self.chips.clone();
                let read = move |number| {
                    let mut chips = made_up.clone();
                    decoder.as_ref().map(|decoder| decoder.read(number, &mut chips)).transpose()?;
                    Result::Ok(chips)
                };
                for chips in Prefetch::new(numbers.map(read), 3) {
                    step.load(&chips?)?;
                    step.loss()?;
                    step.start(&self.labels, 0, RATE)?;
                    count += 1;
                }
                step.loss()?;
            }
            _ => return Ok(None),
        }
        Ok(Some(f64::from(count) / started.elapsed().as_secs_f64()))
    }
}
