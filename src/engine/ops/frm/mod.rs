//! The feature refinement module (eq. 17), fused with the gating before it and the pooling after it.
//!
//! Each attention map gates `D / M` neighbouring channels of the features, giving `x`. Three branches see `x` pooled
//! to row strips, to column strips and over channels; each convolves to M hidden channels, applies ReLU and expands to
//! D. The result is the mean over positions of `x · σ(row + column + channel)`.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{Result, Spec, Tape, Tensor};

/// The lengths of the pieces of `weights`. For the row, column and channel branches in turn: the filter (`[M, 3, D]`,
/// or `[M, 3, 3]` for the last) and its bias, then the expansion `[M, D]` and its bias.
pub fn weight_lengths(channels: usize, maps: usize) -> [usize; 12] {
    let branch = |filter: usize| [maps * filter, maps, maps * channels, channels];
    let branches = [branch(3 * channels), branch(3 * channels), branch(9)];
    std::array::from_fn(|piece| branches[piece / 4][piece % 4])
}

impl Tape {
    /// From `features` `[N, H, W, D]` and `attention` `[N, H, W, M]` to `[N, D]`, all f32. See [`weight_lengths`].
    pub fn frm(&mut self, features: Tensor, attention: Tensor, weights: Tensor) -> Result<Tensor> {
        let [batch, height, width, channels] = self.f32_dims("frm", features)?;
        let [.., maps] = self.dims::<4>("frm", attention)?;
        self.expect("frm", attention, &Spec::f32(&[batch, height, width, maps]))?;
        require!(channels.is_multiple_of(maps), "frm", "{maps} maps cannot share {channels} channels");
        let op = Frm { batch, height, width, channels, maps };
        self.expect("frm", weights, &Spec::f32(&[op.weight_count()]))?;
        Ok(self.push(op, &[features, attention, weights], [Spec::f32(&[batch, channels])])[0])
    }
}

/// `(features, attention, weights) → pooled`
#[derive(Clone, Copy, Debug)]
pub struct Frm {
    pub(super) batch: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
    pub(super) maps: usize,
}

impl Frm {
    fn weight_lengths(&self) -> [usize; 12] {
        weight_lengths(self.channels, self.maps)
    }

    pub(super) fn weight_count(&self) -> usize {
        self.weight_lengths().iter().sum()
    }

    pub(super) fn positions(&self) -> usize {
        self.height * self.width
    }

    /// The position under one of the nine taps of the channel branch, unless that is padding.
    #[inline(always)]
    fn neighbour(&self, position: usize, tap: usize) -> Option<usize> {
        let y = (position / self.width + tap / 3).checked_sub(1).filter(|&y| y < self.height)?;
        let x = (position % self.width + tap % 3).checked_sub(1).filter(|&x| x < self.width)?;
        Some(y * self.width + x)
    }
}

impl Op for Frm {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.inputs[0], call.inputs[1], call.inputs[2], call.incoming(tape, 0)];
        let specs = [0, 1, 2].map(|index| tape.spec(inputs[index]).clone());
        Ok(tape.push(FrmGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(features, attention, weights, dpooled) → (dfeatures, dattention, dweights)`. It repeats the forward pass.
#[derive(Clone, Copy, Debug)]
pub struct FrmGrad(Frm);

impl Op for FrmGrad {}
