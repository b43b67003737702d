//! The work in each kernel, for profiles.

use super::{LayerNorm, LayerNormGrad};
use crate::engine::device::Cost;

impl Cost for LayerNorm {
    fn flops(&self) -> usize {
        8 * self.rows * self.channels
    }
}

impl Cost for LayerNormGrad {
    fn flops(&self) -> usize {
        2 * self.0.flops()
    }
}
