//! The work in each kernel, for profiles.

use super::{DEPTH, TOKENS, WindowAttention, WindowAttentionGrad};
use crate::engine::device::Cost;

impl Cost for WindowAttention {
    fn flops(&self) -> usize {
        4 * self.windows() * self.heads * TOKENS * TOKENS * DEPTH
    }
}

impl Cost for WindowAttentionGrad {
    fn flops(&self) -> usize {
        5 * self.0.flops() / 2
    }
}
