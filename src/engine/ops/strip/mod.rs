//! Attention by strip pooling, fused with the softmax that feeds it.
//!
//! Each map's scores become `x`, a softmax over positions scaled to mean 1. The row means and the column means of `x`
//! each go through a three-tap convolution, and `attention = x · σ(fuse(relu(row + column)))`.

mod cost;
pub(super) mod cpu;
pub(super) mod cuda;
pub(super) mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{Result, Spec, Tape, Tensor};

/// The lengths of the pieces of `weights`: the row convolution `[M, 3, M]` and its bias, the same for columns, and
/// the fusing matrix `[M, M]` and its bias.
pub fn weight_lengths(maps: usize) -> [usize; 6] {
    [3 * maps * maps, maps, 3 * maps * maps, maps, maps * maps, maps]
}

/// Cuts `weights` into consecutive pieces.
pub(super) fn pieces<T, const N: usize>(mut weights: &[T], lengths: [usize; N]) -> [&[T]; N] {
    lengths.map(|length| {
        let piece;
        (piece, weights) = weights.split_at(length);
        piece
    })
}

impl Tape {
    /// `scores` is `f32[N, H, W, M]`, and so is the result. See [`weight_lengths`].
    pub fn strip_attention(&mut self, scores: Tensor, weights: Tensor) -> Result<Tensor> {
        let [batch, height, width, maps] = self.f32_dims("strip_attention", scores)?;
        let op = StripAttention { batch, height, width, maps };
        self.expect("strip_attention", weights, &Spec::f32(&[op.weight_count()]))?;
        Ok(self.push(op, &[scores, weights], [self.spec(scores).clone()])[0])
    }
}

/// `(scores, weights) → attention`
#[derive(Clone, Copy, Debug)]
pub struct StripAttention {
    pub(super) batch: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) maps: usize,
}

impl StripAttention {
    pub(super) fn weight_count(&self) -> usize {
        weight_lengths(self.maps).iter().sum()
    }

    pub(super) fn image_length(&self) -> usize {
        self.height * self.width * self.maps
    }
}

impl Op for StripAttention {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.inputs[0], call.inputs[1], call.incoming(tape, 0)];
        let specs = [0, 1].map(|index| tape.spec(inputs[index]).clone());
        Ok(tape.push(StripAttentionGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(scores, weights, dattention) → (dscores, dweights)`. It repeats the forward pass instead of storing it.
#[derive(Clone, Copy, Debug)]
pub struct StripAttentionGrad(StripAttention);

impl Op for StripAttentionGrad {}
