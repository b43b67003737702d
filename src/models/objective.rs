//! What a training pass minimises.

use super::Dropping;
use crate::engine::{Result, Tape, Tensor};

/// The form of the losses, and what regularises them.
#[derive(Clone, Copy)]
pub struct Objective {
    pub smoothing: f32,
    /// Whether the costs of decoupling, and of aggregation, are the paper's logarithms or plain cosines.
    pub log_dec: bool,
    pub log_agg: bool,
    pub dropping: Option<Dropping>,
    pub mixing: Option<Mixing>,
}

/// Mixup (Zhang et al. 2018). Each image is a blend of two, and so has two labels.
#[derive(Clone, Copy)]
pub struct Mixing {
    pub other_labels: Tensor,
    /// The shares of the first image and of the other, each `f32[1]`.
    pub shares: [Tensor; 2],
}

impl Objective {
    /// Records a `loss` that depends on the labels. With mixup it is the blend of that for both.
    pub(super) fn by_label(
        &self,
        tape: &mut Tape,
        labels: Tensor,
        loss: impl Fn(&mut Tape, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let own = loss(tape, labels)?;
        let Some(Mixing { other_labels, shares }) = self.mixing else { return Ok(own) };
        let other = loss(tape, other_labels)?;
        let [own, other] = [tape.weigh(own, shares[0])?, tape.weigh(other, shares[1])?];
        tape.add(own, other)
    }

    pub(super) fn cross_entropy(&self, tape: &mut Tape, logits: Tensor, labels: Tensor) -> Result<Tensor> {
        self.by_label(tape, labels, |tape, labels| tape.cross_entropy(logits, labels, self.smoothing))
    }
}

impl Default for Objective {
    fn default() -> Self {
        Self { smoothing: 0.1, log_dec: true, log_agg: true, dropping: None, mixing: None }
    }
}

/// The parts of the paper's loss that have a weight of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossGroup {
    Classification,
    Counterfactual,
    /// The decoupling and the agreement of the attention's regions.
    Fdcam,
    /// The gathering of features around proxies.
    Fam,
}

/// One term of eq. 26.
pub struct LossTerm {
    pub name: &'static str,
    pub group: LossGroup,
    pub value: Tensor,
}

impl LossTerm {
    pub(super) fn record(
        tape: &mut Tape,
        name: &'static str,
        group: LossGroup,
        loss: &dyn Fn(&mut Tape) -> Result<Tensor>,
    ) -> Result<Self> {
        Ok(Self { name, group, value: loss(tape.layer(&format!("loss.{name}")))? })
    }
}

/// A training pass over a batch.
pub struct Losses {
    /// The classification loss comes first.
    pub terms: Vec<LossTerm>,
    pub logits: Tensor,
}

impl Losses {
    /// Records the plain sum of the terms.
    pub fn total(&self, tape: &mut Tape) -> Result<Tensor> {
        self.weighted_total(tape, |_| 1.0)
    }

    /// Records the first term plus each of the others times the `weight` of its group.
    pub fn weighted_total(&self, tape: &mut Tape, weight: impl Fn(LossGroup) -> f32) -> Result<Tensor> {
        let mut total = self.terms[0].value;
        for term in &self.terms[1..] {
            total = tape.layer("loss").combine(total, term.value, [1.0, weight(term.group)])?;
        }
        Ok(total)
    }
}
