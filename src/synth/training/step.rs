//! A stage's training step, compiled.

use super::Settings;
use super::pool::Pool;
use super::step_graph::{Phase, StepGraph};
use crate::Result;
use crate::engine::Program;
use crate::engine::nn::Parameter;
use crate::engine::random::Stream;
use crate::models::TensorFile;
use crate::synth::StageModel;
use crate::train::Measures;

/// The programs of one step, and all that they update.
pub struct StageStep {
    phases: Vec<(Program, Phase)>,
    tensors: Vec<Parameter>,
    pools: Vec<Pool>,
    batch: usize,
    stream: Stream,
}

impl StageStep {
    /// It draws fresh weights for the `model`, and for the networks that only training has.
    pub fn new(model: &StageModel, settings: &Settings) -> Result<Self> {
        let device = model.parameters.device();
        let batch = settings.batch as usize;
        let side = model.form.size;
        let StepGraph { phases, weights, moments } =
            StepGraph::record(model, settings, settings.precision.for_training(device)?)?;
        weights.iter().try_for_each(|weight| weight.initialise(settings.seed.into()))?;
        let tensors = [weights, moments].concat();
        let pools =
            (0..phases[0].views.len() / 2).map(|critic| Ok(Pool::new(format!("pool.{critic}"), &[side, side, 4])?));
        let pools = pools.collect::<Result<_>>()?;
        let compile = |mut phase: Phase| Ok((Program::new(device, std::mem::take(&mut phase.tape))?, phase));
        let phases = phases.into_iter().map(compile).collect::<Result<_>>()?;
        let stream = Stream::new(settings.seed.into());
        Ok(Self { phases, tensors, pools, batch, stream: stream.named("pool") })
    }

    /// Takes step number `step`, counted from 0, on the NHWC `inputs` that its graph names.
    pub fn step(&mut self, inputs: &[Vec<f32>], step: u64, rate: f64) -> Result<Measures> {
        let mut measures = Measures::new();
        let mut views = Vec::<Vec<f32>>::new();
        for (index, (program, phase)) in self.phases.iter_mut().enumerate() {
            let inputs = if index == 0 { inputs } else { &views };
            phase.inputs.iter().zip(inputs).try_for_each(|(&input, values)| program.write(input, values))?;
            phase.updates.iter().try_for_each(|update| update.set_rate(program, rate, step))?;
            program.run()?;
            for (name, tensor) in &phase.measures {
                measures.push((name.clone(), program.read_scalar(*tensor)?.into()));
            }
            for (at, &view) in phase.views.iter().enumerate() {
                let mut values = bytemuck::cast_slice(program.read_host(view)?.bytes()).to_vec();
                if at % 2 == 1 {
                    self.pools[at / 2].exchange(&mut values, step as usize * self.batch, self.stream.branch(at as u64));
                }
                views.push(values);
            }
        }
        Ok(measures)
    }

    /// All that a checkpoint holds: the weights, the moments and the pools.
    pub fn tensors(&self) -> Result<Vec<&Parameter>> {
        self.pools.iter().try_for_each(Pool::store)?;
        Ok(self.tensors.iter().chain(self.pools.iter().map(|pool| &pool.tensor)).collect())
    }

    pub(super) fn restore(&mut self, checkpoint: &TensorFile) -> Result<()> {
        checkpoint.load_all(&self.tensors()?)?;
        Ok(self.pools.iter_mut().try_for_each(Pool::restore)?)
    }
}
