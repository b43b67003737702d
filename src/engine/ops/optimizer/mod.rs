//! The global gradient norm, and one update of all parameters with the gradients clipped to it.
//!
//! A tape records them in f32. On a card the compiler may then let them read and write bf16 filters; see `program/rounded.rs`.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::Op;
use crate::engine::{Result, Spec, Tape, Tensor};

/// The values that one task or thread block takes.
const CHUNK: usize = 1 << 14;

/// Both follow PyTorch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// `m = momentum · m + g + decay · p`, then `p −= rate · m`.
    Sgd { momentum: f32, decay: f32 },
    /// Adam, with the decay applied to the parameter instead of the gradient.
    AdamW { betas: [f32; 2], epsilon: f32, decay: f32 },
}

impl Rule {
    fn with_decay_scaled(self, scale: f32) -> Self {
        match self {
            Self::Sgd { momentum, decay } => Self::Sgd { momentum, decay: scale * decay },
            Self::AdamW { betas, epsilon, decay } => Self::AdamW { betas, epsilon, decay: scale * decay },
        }
    }

    /// The moments kept for each parameter.
    pub fn moments(&self) -> usize {
        if matches!(self, Self::Sgd { .. }) { 1 } else { 2 }
    }

    /// The contents of the `pace` tensor at `step`, counted from 0: the rate and Adam's two bias corrections.
    pub fn pace(&self, rate: f64, step: u64) -> [f32; 3] {
        let betas = if let Self::AdamW { betas, .. } = *self { betas } else { [0.0; 2] };
        let [first, second] = betas.map(|beta| (1.0 - f64::from(beta).powf(step as f64 + 1.0)) as f32);
        [rate as f32, first, second]
    }
}

/// One parameter's part in an update.
pub struct Slot {
    pub gradient: Tensor,
    /// The parameter, and then its moments.
    pub states: Vec<Tensor>,
    /// Multiplies the learning rate.
    pub rate_scale: f32,
    /// Multiplies the weight decay.
    pub decay_scale: f32,
}

/// `(tensor, first element)` of each chunk.
fn chunk_list(lengths: &[usize]) -> Vec<(usize, usize)> {
    lengths
        .iter()
        .enumerate()
        .flat_map(|(tensor, &length)| (0..length).step_by(CHUNK).map(move |start| (tensor, start)))
        .collect()
}

impl Tape {
    /// The length of all `gradients` taken as one vector.
    pub fn global_norm(&mut self, gradients: &[Tensor]) -> Result<Tensor> {
        let lengths = self.f32_lengths("global_norm", gradients.iter().copied())?;
        Ok(self.push(
            GlobalNorm { chunks: chunk_list(&lengths), lengths, rounded_gradients: Vec::new() },
            gradients,
            [Spec::f32(&[])],
        )[0])
    }

    /// Updates every slot, with the gradients scaled down if their `norm` is above `clip`. See [`Rule::pace`].
    pub fn update(&mut self, rule: Rule, pace: Tensor, norm: Tensor, clip: f32, slots: &[Slot]) -> Result<()> {
        self.expect("update", pace, &Spec::f32(&[3]))?;
        self.expect("update", norm, &Spec::f32(&[]))?;
        let lengths = self.f32_lengths("update", slots.iter().map(|slot| slot.gradient))?;
        let mut inputs = vec![pace, norm];
        for slot in slots {
            require!(slot.states.len() == 1 + rule.moments(), "update", "{rule:?} keeps {} moments", rule.moments());
            slot.states.iter().try_for_each(|&state| self.expect("update", state, self.spec(slot.gradient)))?;
            inputs.push(slot.gradient);
            inputs.extend(&slot.states);
        }
        let rate_scales = slots.iter().map(|slot| slot.rate_scale).collect();
        let chunks = chunk_list(&lengths);
        let update = Update {
            rule,
            clip,
            chunks,
            lengths,
            rate_scales,
            decay_scales: slots.iter().map(|slot| slot.decay_scale).collect(),
            rounded_gradients: Vec::new(),
            rounded_parameters: Vec::new(),
        };
        self.push(update, &inputs, []);
        Ok(())
    }

    fn f32_lengths(&self, op: &'static str, tensors: impl Iterator<Item = Tensor>) -> Result<Vec<usize>> {
        let length = |tensor| {
            self.expect(op, tensor, &Spec::f32(&self.spec(tensor).shape)).map(|()| self.spec(tensor).elements())
        };
        let lengths: Vec<usize> = tensors.map(length).collect::<Result<_>>()?;
        require!(lengths.iter().any(|&length| length > 0), op, "there are no gradients");
        Ok(lengths)
    }
}

/// `(gradients…) → norm`
#[derive(Clone)]
pub struct GlobalNorm {
    lengths: Vec<usize>,
    chunks: Vec<(usize, usize)>,
    /// The inputs that are in bf16, on a card.
    pub(in crate::engine) rounded_gradients: Vec<usize>,
}

impl Op for GlobalNorm {}

impl std::fmt::Debug for GlobalNorm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GlobalNorm {{ tensors: {}, chunks: {} }}", self.lengths.len(), self.chunks.len())
    }
}

/// `(pace, norm, then each slot's gradient, parameter and moments) → (rounded parameters…)`
#[derive(Clone)]
pub struct Update {
    rule: Rule,
    clip: f32,
    lengths: Vec<usize>,
    rate_scales: Vec<f32>,
    decay_scales: Vec<f32>,
    chunks: Vec<(usize, usize)>,
    /// The inputs that are in bf16, on a card.
    pub(in crate::engine) rounded_gradients: Vec<usize>,
    /// For each output, the input of which it is a copy in bf16.
    pub(in crate::engine) rounded_parameters: Vec<usize>,
}

impl Update {
    /// The number of elements that a tensor must be a multiple of, to be read or written in bf16.
    pub const ROUNDED_PACK: usize = 8;

    /// The index of a slot's gradient among the inputs.
    fn first_input(&self, slot: usize) -> usize {
        2 + slot * (2 + self.rule.moments())
    }
}

impl Op for Update {
    fn updates(&self, input: usize) -> bool {
        input >= 2 && !(input - 2).is_multiple_of(2 + self.rule.moments())
    }
}

impl std::fmt::Debug for Update {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Update {{ {:?}, tensors: {}, chunks: {} }}", self.rule, self.lengths.len(), self.chunks.len())
    }
}
