use crate::Result;
use crate::classifier::{Session, SessionOptions, probe};
use crate::engine::random::Stream;
use crate::engine::{DType, Device, HostTensor, Program, Spec, Tape, Tensor};
use crate::models::{BACKBONE_PREFIX, Model, Precision};
use crate::train::{Settings, TrainingStep};
use std::time::Instant;

/// So small that the weights stay what they were.
const RATE: f64 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Inference,
    /// A whole step, with two views of each image.
    Training,
    /// The head and its losses, forward and backward, from a trunk that is already on the device.
    Head,
}

/// One batch of work, on made-up images, that can be repeated.
pub struct Workload {
    runner: Runner,
    device: Device,
    pub dtype: DType,
    chips: Vec<u8>,
    labels: Vec<u32>,
    logits: Vec<f32>,
}

enum Runner {
    Inference(Session),
    Training(Box<TrainingStep>),
    Head(Program),
}

/// Seconds on the host, with a wait after each phase.
#[derive(Clone, Copy, Debug)]
pub struct Phases {
    pub upload: f64,
    /// Until the replay has been queued. On the CPU that is all of it.
    pub enqueue: f64,
    /// From the same start until it has finished.
    pub compute: f64,
    pub download: f64,
}

fn head_program(model: &Model, dtype: DType, labels: &[u32]) -> Result<Runner> {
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
    let mut program = Program::new(model.device(), tape)?;
    program
        .write_host(trunk, &HostTensor::from_fn(trunk_spec, |index| Stream::new(0).symmetric(index).max(0.0).into()))?;
    program.write(view_labels, &labels.repeat(2))?;
    program.write(key, &[0_u32; 4])?;
    Ok(Runner::Head(program))
}

impl Workload {
    /// It has run once when this returns, so its inputs are on the device.
    pub fn new(model: &Model, work: Work, precision: Precision, batch: usize) -> Result<Self> {
        let device = model.device().clone();
        let classes = model.architecture().classes.len();
        let dtype = if work == Work::Inference { precision.for_model(model) } else { precision.for_training(&device) }?;
        let labels: Vec<u32> = (0..batch).map(|image| (image % classes) as u32).collect();
        let options = SessionOptions { precision, max_batch: batch, ..SessionOptions::default() };
        let runner = match work {
            Work::Inference => Runner::Inference(Session::for_whole_batches(model, options)?),
            Work::Training => Runner::Training(
                TrainingStep::new(model, &Settings { precision, ..Settings::default() }, batch)?.into(),
            ),
            Work::Head => head_program(model, dtype, &labels)?,
        };
        let chips = probe::chips(batch, model.architecture().size, 0);
        let logits = vec![0.0; batch * classes];
        let mut workload = Self { runner, device, dtype, chips, labels, logits };
        workload.run()?;
        Ok(workload)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The images of the next [`Workload::run`].
    pub fn chips_mut(&mut self) -> &mut [u8] {
        &mut self.chips
    }

    pub fn program(&mut self) -> Result<&mut Program> {
        Ok(match &mut self.runner {
            Runner::Inference(session) => session.parts()?.0,
            Runner::Training(step) => step.program(),
            Runner::Head(program) => program,
        })
    }

    /// From bytes on the host to results on the host, as `predict` and `train` do it.
    pub fn run(&mut self) -> Result<()> {
        match &mut self.runner {
            Runner::Inference(session) => session.classify(&self.chips, &mut self.logits),
            Runner::Training(step) => step.run(&self.chips, &self.labels, 0, RATE).map(drop),
            Runner::Head(_) => self.compute(),
        }
    }

    /// One replay to its end, without transfers.
    pub fn compute(&mut self) -> Result<()> {
        self.program()?.run()?;
        Ok(self.device.wait()?)
    }

    fn upload(&mut self) -> Result<()> {
        match &mut self.runner {
            Runner::Inference(session) => {
                session.parts().and_then(|(program, pixels, _)| Ok(program.write(pixels, &self.chips)?))
            }
            Runner::Training(step) => step.load(&self.chips).and_then(|()| step.describe(&self.labels, 0, RATE)),
            Runner::Head(_) => Ok(()),
        }
    }

    fn download(&mut self) -> Result<()> {
        match &mut self.runner {
            Runner::Inference(session) => {
                session.parts().and_then(|(program, _, logits)| Ok(program.read(logits, &mut self.logits)?))
            }
            Runner::Training(step) => step.loss().map(drop),
            Runner::Head(_) => Ok(()),
        }
    }

    pub fn phases(&mut self) -> Result<Phases> {
        let started = Instant::now();
        self.upload()?;
        self.device.wait()?;
        let uploaded = Instant::now();
        self.program()?.run()?;
        let enqueue = uploaded.elapsed().as_secs_f64();
        self.device.wait()?;
        let computed = Instant::now();
        self.download()?;
        let [upload, compute, download] =
            [uploaded - started, computed - uploaded, computed.elapsed()].map(|span| span.as_secs_f64());
        Ok(Phases { upload, enqueue, compute, download })
    }

    /// The mean seconds of a batch over `count` of them, when each one's upload overlaps the replay before it.
    pub fn overlapped(&mut self, count: usize) -> Result<f64> {
        self.upload()?;
        let started = Instant::now();
        for _ in 0..count {
            self.program()?.run()?;
            self.upload()?;
            self.download()?;
        }
        let seconds = started.elapsed().as_secs_f64() / count as f64;
        // This takes the last upload, so that what follows starts on an idle device.
        self.run().map(|()| seconds)
    }
}
