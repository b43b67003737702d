//! Convolution on the CPU. All three passes are matrix products through one micro-kernel, [`tile`].
//!
//! [`tile`]: crate::engine::device::cpu::tile

mod direct;
mod filter_grad;
mod pack;
mod window;

use crate::engine::DType;

/// The values in one 32-bit word of the micro-kernel's depth.
#[inline(always)]
fn per_word(dtype: DType) -> usize {
    4 / dtype.size()
}

/// The most even block length, a multiple of `unit`, that cuts `total` into blocks of about `limit` or less.
fn even_blocks(total: usize, limit: usize, unit: usize) -> usize {
    total.div_ceil(total.div_ceil(limit)).next_multiple_of(unit)
}
