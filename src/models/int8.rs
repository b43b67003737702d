//! What makes a model an int8 one. Its backbone's blocks then compute in bytes; the stem and the head stay in floats.

use super::tensor_rows::STEP_SUFFIX;
use super::{Model, TensorFile};
use crate::engine::ops::conv::quantized::{Scale, finest_step, level};
use crate::engine::{self, Spec, State, Tape, Tensor};
use crate::{Error, Result};
use std::collections::BTreeMap;

/// By layer, what one count of its output's bytes stands for.
pub type ActivationSteps = BTreeMap<String, f32>;

pub struct Int8 {
    pub(super) activation_steps: ActivationSteps,
    /// By layer, a step for each filter. The model's weights are whole multiples of them.
    pub(super) weight_steps: BTreeMap<String, State>,
}

/// A tensor that an int8 model holds as bytes.
pub struct Activation {
    pub layer: String,
    pub tensor: Tensor,
    pub signed: bool,
}

impl Int8 {
    pub(super) fn scale(&self, layer: &str, signed: bool) -> engine::Result<Scale> {
        let step = self.activation_steps.get(layer).copied().filter(|step| step.is_normal() && *step > 0.0);
        let problem =
            || engine::Error::Usage { op: "int8", problem: format!("{layer} needs an activation step above zero") };
        step.map(|step| Scale { step, signed }).ok_or_else(problem)
    }
}

impl Model {
    pub fn is_int8(&self) -> bool {
        self.int8.is_some()
    }

    /// Records the backbone in f32, for finding its [`ActivationSteps`].
    pub fn activations(&self, tape: &mut Tape, views: Tensor) -> Result<Vec<Activation>> {
        Ok(self.backbone.activations(tape, views)?)
    }

    /// Rounds the weights of the backbone's blocks, in place.
    pub fn quantized(self, activation_steps: ActivationSteps) -> Result<Self> {
        let round = |_: &str, filter: &State| {
            let mut weights = filter.to_vec::<f32>()?;
            let round_one = |weights: &mut [f32]| {
                let step = finest_step(weights);
                weights.iter_mut().for_each(|weight| *weight = step * f32::from(level(*weight, step)));
                step
            };
            let steps = weights.chunks_exact_mut(filter.spec().shape[1..].iter().product()).map(round_one).collect();
            filter.write(&weights)?;
            Ok(steps)
        };
        self.with_steps(activation_steps, round, |cause| Error::Setting(cause.to_string()))
    }

    pub(super) fn with_steps_of(self, file: &TensorFile, activation_steps: ActivationSteps) -> Result<Self> {
        let read = |layer: &str, filter: &State| {
            file.tensor(&format!("{layer}.weight{STEP_SUFFIX}"), &filter.spec().shape[..1])
        };
        self.with_steps(activation_steps, read, |cause| file.error(cause))
    }

    fn with_steps(
        self,
        activation_steps: ActivationSteps,
        steps_of: impl Fn(&str, &State) -> Result<Vec<f32>>,
        invalid: impl Fn(engine::Error) -> Error,
    ) -> Result<Self> {
        let mut int8 = Int8 { activation_steps, weight_steps: BTreeMap::new() };
        int8.scale(super::resnet::POOL, false).map_err(&invalid)?;
        for conv in self.backbone.block_convolutions() {
            int8.scale(conv.name(), false).map_err(&invalid)?;
            let steps = steps_of(conv.name(), conv.filter())?;
            let state = State::zeros(self.device(), Spec::f32(&[steps.len()]))?;
            state.write(&steps)?;
            int8.weight_steps.insert(conv.name().into(), state);
        }
        Ok(Self { int8: Some(int8), ..self })
    }
}
