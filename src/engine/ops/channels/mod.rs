//! Ops along the last axis: joining, cutting and reordering it, weighing all of a pixel's channels, and their dot product.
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
        self.join_along(self.spec(a).shape.len().saturating_sub(1), a, b)
    }

    fn join_along(&mut self, axis: usize, a: Tensor, b: Tensor) -> Result<Tensor> {
        let dtype = self.float_type("join", a)?;
        let mut spec = self.spec(a).clone();
        let rows: usize = spec.shape[..axis].iter().product();
        let first = Rows { dtype, rows, channels: spec.elements() / rows };
        let side = spec.shape[axis];
        spec.shape[axis] = self.spec(b).shape.get(axis).copied().unwrap_or(0);
        self.expect("join", b, &spec)?;
        let more = spec.elements() / rows;
        spec.shape[axis] += side;
        Ok(self.push(Join { first, more, axis }, &[a, b], [spec])[0])
    }

    /// `x`, and then `count` zeros along this axis.
    pub fn pad(&mut self, x: Tensor, axis: usize, count: usize) -> Result<Tensor> {
        if count == 0 {
            return Ok(x);
        }
        let mut spec = self.spec(x).clone();
        spec.shape[axis] = count;
        let zeros = self.filled(0.0, spec);
        self.join_along(axis, x, zeros)
    }

    /// `[2, C]`, of two vectors.
    pub(super) fn stack(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let [channels] = self.f32_dims("stack", a)?;
        self.expect("stack", b, self.spec(a))?;
        let first = Rows { dtype: DType::F32, rows: 1, channels };
        Ok(self.push(Join { first, more: channels, axis: 0 }, &[a, b], [Spec::f32(&[2, channels])])[0])
    }

    /// The channels of the two halves of `x` in turn, which is ShuffleNet's shuffle.
    pub fn shuffle_halves(&mut self, x: Tensor) -> Result<Tensor> {
        let Rows { dtype, rows, channels } = self.rows("shuffle_halves", x)?;
        require!(channels % 2 == 0, "shuffle_halves", "{channels} channels have no halves");
        Ok(self.push(Transpose { dtype, count: rows, sides: [2, channels / 2], run: 1 }, &[x], [self.spec(x).clone()])
            [0])
    }

    /// `[N, H/2, W/2, 4C]`. Each pixel holds a 2×2 square's channels, column by column, as Swin merges its patches.
    pub fn merge_squares(&mut self, x: Tensor) -> Result<Tensor> {
        let dtype = self.float_type("merge_squares", x)?;
        let [batch, height, width, channels] = self.dims("merge_squares", x)?;
        require!(height % 2 == 0 && width % 2 == 0, "merge_squares", "a side of {height}×{width} is odd");
        let op = Transpose { dtype, count: batch * height / 2, sides: [2, width], run: channels };
        Ok(self.push(op, &[x], [Spec::new(dtype, &[batch, height / 2, width / 2, 4 * channels])])[0])
    }

    /// Some neighbouring channels of `x`.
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

/// `(a, b) → joined`. A row is all that lies from the joined axis on.
#[derive(Clone, Copy, Debug)]
pub struct Join {
    first: Rows,
    more: usize,
    pub axis: usize,
}

impl Op for Join {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let first = self.first.channels;
        let whole = Rows { channels: first + self.more, ..self.first };
        let parts = [Part { whole, start: 0, length: first }, Part { whole, start: first, length: self.more }];
        let mut cut = |part, input| tape.push(part, &[dy], [tape.spec(input).clone()])[0];
        Ok(parts.into_iter().zip(&call.inputs).map(|(part, &input)| Some(cut(part, input))).collect())
    }
}

/// `(x) → part`
#[derive(Clone, Copy, Debug)]
pub struct Part {
    whole: Rows,
    pub start: usize,
    pub length: usize,
}

impl Op for Part {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let mut dx = call.incoming(tape, 0);
        if self.start > 0 {
            let zeros = tape.filled(0.0, with_channels(tape.spec(dx), self.whole.dtype, self.start));
            dx = tape.join(zeros, dx)?;
        }
        let after = self.whole.channels - self.start - self.length;
        Ok(vec![Some(tape.pad(dx, tape.spec(dx).shape.len() - 1, after)?)])
    }
}

/// `(x) → y`. It transposes `count` matrices with these `sides`, each of whose entries is a `run` of elements.
#[derive(Clone, Copy, Debug)]
pub struct Transpose {
    dtype: DType,
    count: usize,
    pub sides: [usize; 2],
    pub run: usize,
}

impl Op for Transpose {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        let back = Self { sides: [self.sides[1], self.sides[0]], ..*self };
        Ok(tape.push(back, &[dy], [tape.spec(call.inputs[0]).clone()]).map(Some).into())
    }
}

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
