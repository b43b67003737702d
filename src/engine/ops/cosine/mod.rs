//! Losses on the cosines between vectors, in f32 (eqs. 11 to 16 and 19 to 21).
//!
//! A pair costs `−ln(½(1 − cos) + 10⁻⁴)` when it should be apart, and the same of `−cos` when it should be together.
//! The paper's cyclic shifts 1 to M−1 meet every ordered pair once, so they are the off-diagonal of one Gram matrix.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// Keeps the logarithm finite.
const FLOOR: f32 = 1e-4;
/// Added to a squared length, so that a zero vector has cosine 0.
const TINY: f32 = 1e-12;

/// Whether a pair of vectors should lie apart or together, and the form of its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal {
    pub apart: bool,
    /// Without it a pair costs 1 less what the logarithm would be taken of.
    pub logarithmic: bool,
}

impl Goal {
    fn sign(self) -> f32 {
        if self.apart { 1.0 } else { -1.0 }
    }
}

/// Which of a tensor's vectors, which lie along its last axis, are compared.
#[derive(Clone, Copy, Debug)]
pub enum Pairing {
    /// Sets of `size` consecutive vectors. Within a set, every two that are not in the same run of `group`.
    Within { size: usize, group: usize },
    /// Each vector of the tensor's first half with its counterpart in the second.
    Halves,
}

impl Tape {
    /// The mean cost of the pairs, or 0 where there are none.
    pub fn pair_loss(&mut self, vectors: Tensor, pairing: Pairing, goal: Goal) -> Result<Tensor> {
        let spec = self.spec(vectors);
        require!(spec.dtype == DType::F32 && spec.elements() > 0, "pair_loss", "expected f32, found {spec:?}");
        let length = spec.channels();
        let count = spec.elements() / spec.channels();
        let (size, group, set_stride, member_stride) = match pairing {
            Pairing::Within { size, group } => (size, group, size, 1),
            Pairing::Halves => (2, 1, 1, count / 2),
        };
        let fits = count.is_multiple_of(size) && size.is_multiple_of(group);
        require!(fits, "pair_loss", "{pairing:?} does not divide {spec:?}");
        let op = PairLoss { sets: count / size, size, group, length, set_stride, member_stride, goal };
        Ok(self.push(op, &[vectors], [Spec::f32(&[]), Spec::f32(&[op.sets, size, size])])[0])
    }

    /// The mean cost of each of `features` `[N, D]` with its class's `proxies` `[K, n, D]`.
    /// A label that names no class makes the loss NaN.
    pub fn proxy_loss(&mut self, features: Tensor, proxies: Tensor, labels: Tensor, goal: Goal) -> Result<Tensor> {
        let [rows, length] = self.f32_dims("proxy_loss", features)?;
        let [classes, per_class, _] = self.dims("proxy_loss", proxies)?;
        self.expect("proxy_loss", proxies, &Spec::f32(&[classes, per_class, length]))?;
        self.expect("proxy_loss", labels, &Spec::new(DType::U32, &[rows]))?;
        Ok(self.push(
            ProxyLoss { rows, classes, per_class, length, goal },
            &[features, proxies, labels],
            [Spec::f32(&[])],
        )[0])
    }
}

/// `(vectors) → (loss, gram)`, where `gram` holds each set's dot products.
#[derive(Clone, Copy, Debug)]
pub struct PairLoss {
    sets: usize,
    size: usize,
    group: usize,
    length: usize,
    /// The strides are counted in vectors.
    set_stride: usize,
    member_stride: usize,
    goal: Goal,
}

impl PairLoss {
    fn vector_index(&self, set: usize, member: usize) -> usize {
        set * self.set_stride + member * self.member_stride
    }

    /// The weight of one ordered pair in the mean.
    fn share(&self) -> f32 {
        1.0 / (self.sets * self.size * (self.size - self.group)).max(1) as f32
    }
}

impl Op for PairLoss {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.inputs[0], call.outputs[1], call.incoming(tape, 0)];
        let spec = tape.spec(call.inputs[0]).clone();
        Ok(tape.push(PairLossGrad(*self), &inputs, [spec]).map(Some).into())
    }
}

/// `(vectors, gram, dloss) → dvectors`
#[derive(Clone, Copy, Debug)]
pub struct PairLossGrad(PairLoss);

impl Op for PairLossGrad {}

/// `(features, proxies, labels) → loss`
#[derive(Clone, Copy, Debug)]
pub struct ProxyLoss {
    rows: usize,
    classes: usize,
    per_class: usize,
    length: usize,
    goal: Goal,
}

impl Op for ProxyLoss {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.inputs[0], call.inputs[1], call.inputs[2], call.incoming(tape, 0)];
        let specs = [0, 1].map(|index| tape.spec(inputs[index]).clone());
        Ok(tape.push(ProxyLossGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(features, proxies, labels, dloss) → (dfeatures, dproxies)`
#[derive(Clone, Copy, Debug)]
pub struct ProxyLossGrad(ProxyLoss);

impl Op for ProxyLossGrad {}
