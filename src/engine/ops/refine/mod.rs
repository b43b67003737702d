//! From the head's one projection to its pooled feature.
//!
//! Training splits the projection and differentiates [`strip`] and [`frm`] separately. Inference does all three at once.
//!
//! [`strip`]: super::strip
//! [`frm`]: super::frm

mod cost;
mod cpu;
mod cuda;
mod reference;

use super::frm::Frm;
use super::strip::StripAttention;
use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

impl Tape {
    /// The first `left` channels of `x`, and the rest, both in f32.
    pub fn split(&mut self, x: Tensor, left: usize) -> Result<[Tensor; 2]> {
        let op = Split::of(self, x, left)?;
        let shape = self.spec(x).shape.clone();
        let part = |channels: usize| Spec::f32(&[&shape[..shape.len() - 1], &[channels]].concat());
        Ok(self.push(op, &[x], [part(op.left), part(op.right)]))
    }

    /// `frm(features, strip_attention(scores))`, where `projected` is `[N, H, W, maps + D]`: the scores, then the
    /// features. It gives the attention too, and has no gradient.
    pub fn refine(
        &mut self,
        projected: Tensor,
        maps: usize,
        strip_weights: Tensor,
        frm_weights: Tensor,
    ) -> Result<[Tensor; 2]> {
        let [batch, height, width, _] = self.dims("refine", projected)?;
        let split = Split::of(self, projected, maps)?;
        require!(split.right.is_multiple_of(maps), "refine", "{maps} maps cannot share {} channels", split.right);
        let strip = StripAttention { batch, height, width, maps };
        let frm = Frm { batch, height, width, channels: split.right, maps };
        self.expect("refine", strip_weights, &Spec::f32(&[strip.weight_count()]))?;
        self.expect("refine", frm_weights, &Spec::f32(&[frm.weight_count()]))?;
        Ok(self.push(
            Refine { split, strip, frm },
            &[projected, strip_weights, frm_weights],
            [Spec::f32(&[batch, frm.channels]), Spec::f32(&[batch, height, width, maps])],
        ))
    }
}

/// `(x) → (left, right)`
#[derive(Clone, Copy, Debug)]
pub struct Split {
    dtype: DType,
    rows: usize,
    left: usize,
    right: usize,
}

impl Split {
    fn of(tape: &Tape, x: Tensor, left: usize) -> Result<Self> {
        let dtype = tape.float_type("split", x)?;
        let spec = tape.spec(x);
        require!((1..spec.channels()).contains(&left), "split", "{spec:?} cannot be split after {left} channels");
        Ok(Self { dtype, rows: spec.elements() / spec.channels(), left, right: spec.channels() - left })
    }

    fn channels(&self) -> usize {
        self.left + self.right
    }
}

impl Op for Split {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let parts = [0, 1].map(|part| call.incoming(tape, part));
        let spec = tape.spec(call.inputs[0]).clone();
        Ok(tape.push(Join(*self), &parts, [spec]).map(Some).into())
    }
}

/// `(left, right) → x`
#[derive(Clone, Copy, Debug)]
pub struct Join(Split);

impl Op for Join {}

/// `(projected, strip weights, frm weights) → (pooled, attention)`
#[derive(Clone, Copy, Debug)]
pub struct Refine {
    split: Split,
    strip: StripAttention,
    frm: Frm,
}

impl Op for Refine {}
