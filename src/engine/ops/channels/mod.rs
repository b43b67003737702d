//! Ops along the last axis: joining and cutting it, weighing all of a pixel's channels, and their dot product.
//!
//! A *map* is an f32 tensor with one channel.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

#[derive(Clone, Copy, Debug)]
struct Rows {
    dtype: DType,
    rows: usize,
    channels: usize,
}

fn with_channels(spec: &Spec, dtype: DType, channels: usize) -> Spec {
    Spec::new(dtype, &[&spec.shape[..spec.shape.len().saturating_sub(1)], &[channels]].concat())
}

impl Tape {
    fn rows(&self, op: &'static str, x: Tensor) -> Result<Rows> {
        let dtype = self.float_type(op, x)?;
        let spec = self.spec(x);
        Ok(Rows { dtype, rows: spec.elements() / spec.channels(), channels: spec.channels() })
    }

    pub(super) fn expect_map(&self, op: &'static str, map: Tensor, over: Tensor) -> Result<()> {
        self.expect(op, map, &with_channels(self.spec(over), DType::F32, 1))
    }

    /// The channels of `a`, and then those of `b`.
    pub fn join(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let first = self.rows("join", a)?;
        let more = self.spec(b).channels();
        self.expect("join", b, &with_channels(self.spec(a), first.dtype, more))?;
        let spec = with_channels(self.spec(a), first.dtype, first.channels + more);
        Ok(self.push(Join { first, more }, &[a, b], [spec])[0])
    }

    /// Some neighbouring channels of `x`. It has no gradient.
    pub fn part(&mut self, x: Tensor, channels: std::ops::Range<usize>) -> Result<Tensor> {
        let whole = self.rows("part", x)?;
        require!(!channels.is_empty() && channels.end <= whole.channels, "part", "{whole:?} has no {channels:?}");
        let spec = with_channels(self.spec(x), whole.dtype, channels.len());
        Ok(self.push(Part { whole, start: channels.start, length: channels.len() }, &[x], [spec])[0])
    }

    /// `x · map`
    pub fn weigh(&mut self, x: Tensor, map: Tensor) -> Result<Tensor> {
        self.expect_map("weigh", map, x)?;
        Ok(self.push(Weigh(self.rows("weigh", x)?), &[x, map], [self.spec(x).clone()])[0])
    }

    /// The map of the sums of `a · b` over their channels.
    pub fn channel_dot(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.expect("channel_dot", b, self.spec(a))?;
        let spec = with_channels(self.spec(a), DType::F32, 1);
        Ok(self.push(ChannelDot(self.rows("channel_dot", a)?), &[a, b], [spec])[0])
    }
}

/// `(a, b) → joined`
#[derive(Clone, Copy, Debug)]
pub struct Join {
    first: Rows,
    more: usize,
}

impl Op for Join {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let first = self.first.channels;
        [0..first, first..first + self.more].into_iter().map(|channels| tape.part(dy, channels).map(Some)).collect()
    }
}

/// `(x) → part`
#[derive(Clone, Copy, Debug)]
pub struct Part {
    whole: Rows,
    start: usize,
    length: usize,
}

impl Op for Part {}

/// `(x, map) → y`
#[derive(Clone, Copy, Debug)]
pub struct Weigh(Rows);

impl Op for Weigh {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let dmap = call.wanted[1].then(|| tape.channel_dot(dy, call.inputs[0])).transpose()?;
        Ok(vec![Some(tape.weigh(dy, call.inputs[1])?), dmap])
    }
}

/// `(a, b) → map`
#[derive(Clone, Copy, Debug)]
pub struct ChannelDot(Rows);

impl Op for ChannelDot {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dmap = call.incoming(tape, 0);
        call.inputs.iter().rev().map(|&other| tape.weigh(other, dmap).map(Some)).collect()
    }
}
