use super::{Parameter, Parameters, Rule};
use crate::engine::ops::optimizer::Slot;
use crate::engine::{Program, Result, Spec, State, Tape, Tensor};

/// An update rule and its moments, for one set of parameters. A tape can hold the steps of several.
pub struct Optimizer {
    rule: Rule,
    clip: f32,
    entries: Vec<Entry>,
}

struct Entry {
    parameter: Parameter,
    moments: Vec<State>,
    rate_scale: f32,
    decay_scale: f32,
}

/// The handles of a recorded update.
pub struct RecordedUpdate {
    rule: Rule,
    pace: Tensor,
    /// The gradients' global norm before clipping, which is an output of the tape.
    pub norm: Tensor,
}

impl RecordedUpdate {
    /// Sets the learning rate for the next replay, which is number `step`, counted from 0.
    pub fn set_rate(&self, program: &mut Program, rate: f64, step: u64) -> Result<()> {
        program.write(self.pace, &self.rule.pace(rate, step))
    }
}

impl Optimizer {
    /// Gradients are scaled down to a global norm of `clip`, which may be infinite.
    /// `rate_scale` gives each parameter's multiple of the learning rate.
    pub fn new(parameters: &Parameters, rule: Rule, clip: f32, rate_scale: impl Fn(&Parameter) -> f32) -> Result<Self> {
        let entry = |parameter: &Parameter| {
            let moment = |_| State::zeros(parameters.device(), parameter.state.spec().clone());
            let moments = (0..rule.moments()).map(moment).collect::<Result<_>>()?;
            Ok(Entry { parameter: parameter.clone(), moments, rate_scale: rate_scale(parameter), decay_scale: 1.0 })
        };
        Ok(Self { rule, clip, entries: parameters.trainable().map(entry).collect::<Result<_>>()? })
    }

    /// Leaves these parameters out of the weight decay.
    pub fn spare_from_decay(&mut self, is_spared: impl Fn(&Parameter) -> bool) {
        self.entries.iter_mut().filter(|entry| is_spared(&entry.parameter)).for_each(|entry| entry.decay_scale = 0.0);
    }

    /// Records the gradients of `loss` and one update from them.
    pub fn minimise(&self, tape: &mut Tape, loss: Tensor) -> Result<RecordedUpdate> {
        let parameters: Vec<Tensor> = self.entries.iter().map(|entry| tape.state(&entry.parameter.state)).collect();
        let gradients = tape.backward(loss, &parameters)?;
        let norm = tape.layer("optimizer").global_norm(&gradients)?;
        let pace = tape.input(Spec::f32(&[3]));
        let slot = |(entry, gradient): (&Entry, Tensor)| {
            let states = std::iter::once(&entry.parameter.state).chain(&entry.moments).map(|state| tape.state(state));
            Slot { gradient, states: states.collect(), rate_scale: entry.rate_scale, decay_scale: entry.decay_scale }
        };
        let slots: Vec<Slot> = self.entries.iter().zip(gradients).map(slot).collect();
        tape.update(self.rule, pace, norm, self.clip, &slots)?;
        Ok(RecordedUpdate { rule: self.rule, pace, norm: tape.output(norm) })
    }

    /// The moments as parameters named `moment1.<name>` and `moment2.<name>`, for a checkpoint.
    pub fn moments(&self) -> Vec<Parameter> {
        let mut list = Vec::new();
        for entry in &self.entries {
            for (index, state) in entry.moments.iter().enumerate() {
                let mut pieces = entry.parameter.pieces.clone();
                pieces.iter_mut().for_each(|piece| piece.name = format!("moment{}.{}", index + 1, piece.name));
                list.push(Parameter { state: state.clone(), pieces, trainable: false });
            }
        }
        list
    }
}
