//! Swin's self-attention within windows of 7×7 pixels (Liu et al. 2021): `softmax(q·kᵀ/√32 + bias + mask)·v` for each head.
//!
//! `qkv` is `[N, H, W, 3 × heads × 32]`, and `table` has a bias for each offset between two pixels and each head. The shift and the
//! partition into windows are only a way of indexing, so they move no memory.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

pub const WINDOW: usize = 7;
/// The pixels of a window.
pub const TOKENS: usize = WINDOW * WINDOW;
/// The channels of a head.
pub const DEPTH: usize = 32;
/// The rows of the table.
pub const OFFSETS: usize = (2 * WINDOW - 1) * (2 * WINDOW - 1);
/// `1/√32`
pub const SCALE: f32 = 0.176_776_7;
/// It is added between pixels that only the shift's wrapping has brought together.
const MASKED: f32 = -100.0;

impl Tape {
    /// The windows begin `shift` pixels down and to the right, and wrap round.
    pub fn window_attention(&mut self, qkv: Tensor, table: Tensor, shift: usize) -> Result<Tensor> {
        const OP: &str = "window_attention";
        let dtype = self.float_type(OP, qkv)?;
        let [batch, height, width, _] = self.dims(OP, qkv)?;
        let [_, heads] = self.dims(OP, table)?;
        self.expect(OP, table, &Spec::f32(&[OFFSETS, heads]))?;
        self.expect(OP, qkv, &Spec::new(dtype, &[batch, height, width, 3 * heads * DEPTH]))?;
        require!(
            height % WINDOW == 0 && width % WINDOW == 0 && shift < WINDOW,
            OP,
            "{height}×{width} is not whole windows"
        );
        let op = WindowAttention { dtype, batch, height, width, heads, shift };
        Ok(self.push(op, &[qkv, table], [Spec::new(dtype, &[batch, height, width, heads * DEPTH])])[0])
    }
}

/// `(qkv, table) → y`
#[derive(Clone, Copy, Debug)]
pub struct WindowAttention {
    dtype: DType,
    batch: usize,
    height: usize,
    width: usize,
    pub heads: usize,
    shift: usize,
}

/// One pixel of a window.
#[derive(Clone, Copy)]
pub struct Token {
    /// Its place among all the batch's pixels.
    pub pixel: usize,
    /// A bit for each axis along which it has wrapped round.
    wrapped: u8,
}

impl Token {
    #[inline(always)]
    pub fn mask(self, other: Self) -> f32 {
        if self.wrapped == other.wrapped { 0.0 } else { MASKED }
    }
}

/// The table's row for a query and a key.
#[inline(always)]
pub fn offset(query: usize, key: usize) -> usize {
    (query / WINDOW + WINDOW - 1 - key / WINDOW) * (2 * WINDOW - 1) + query % WINDOW + WINDOW - 1 - key % WINDOW
}

impl WindowAttention {
    /// Of all the images.
    pub fn windows(&self) -> usize {
        self.batch * self.height * self.width / TOKENS
    }

    #[inline(always)]
    pub fn tokens(&self, window: usize) -> [Token; TOKENS] {
        let across = self.width / WINDOW;
        let top = window / across * WINDOW;
        let image = top / self.height;
        let corner = [top % self.height, window % across * WINDOW].map(|start| start + self.shift);
        std::array::from_fn(|token| {
            let [y, x] = [corner[0] + token / WINDOW, corner[1] + token % WINDOW];
            let [below, right] = [y >= self.height, x >= self.width];
            let [y, x] = [y - usize::from(below) * self.height, x - usize::from(right) * self.width];
            Token { pixel: (image * self.height + y) * self.width + x, wrapped: 2 * u8::from(below) + u8::from(right) }
        })
    }

    /// Where a token has a head's query, key or value, which are parts 0, 1 and 2.
    #[inline(always)]
    fn place_in_qkv(&self, token: Token, part: usize, head: usize) -> usize {
        ((token.pixel * 3 + part) * self.heads + head) * DEPTH
    }

    #[inline(always)]
    fn place_in_result(&self, token: Token, head: usize) -> usize {
        (token.pixel * self.heads + head) * DEPTH
    }
}

impl Op for WindowAttention {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.inputs[0], call.inputs[1], call.incoming(tape, 0)];
        let specs = [0, 1].map(|input| tape.spec(call.inputs[input]).clone());
        Ok(tape.push(WindowAttentionGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(qkv, table, dy) → (dqkv, dtable)`. It computes the weights again.
#[derive(Clone, Copy, Debug)]
pub struct WindowAttentionGrad(WindowAttention);

impl Op for WindowAttentionGrad {}
