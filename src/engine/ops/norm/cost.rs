//! The work in each kernel, for profiles.

use super::{BatchNorm, BatchNormGrad, FrozenNorm};
use crate::engine::device::Cost;

impl Cost for BatchNorm {
    fn flops(&self) -> usize {
        8 * self.0.rows * self.0.channels
    }

    fn reread_bytes(&self) -> usize {
        self.0.rows * self.0.channels * self.0.dtype.size()
    }
}

impl Cost for FrozenNorm {
    fn flops(&self) -> usize {
        4 * self.0.rows * self.0.channels
    }
}

impl Cost for BatchNormGrad {
    fn flops(&self) -> usize {
        10 * self.norm.rows * self.norm.channels
    }

    /// `dy` and `x`.
    fn reread_bytes(&self) -> usize {
        2 * self.norm.rows * self.norm.channels * self.norm.dtype.size()
    }
}
