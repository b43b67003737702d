//! The work in each kernel, for profiles.

use super::{NormPool, NormPoolGrad};
use crate::engine::device::Cost;

impl Cost for NormPool {
    fn flops(&self) -> usize {
        (4 * self.norm.rows + 22 * self.pooled.out_pixels()) * self.norm.channels
    }

    /// `chosen`. That is a card's traffic; the CPU reads `x` twice instead, so its share of the bandwidth is understated.
    fn reread_bytes(&self) -> usize {
        self.pooled.out_spec(self.norm.dtype).bytes()
    }
}

impl Cost for NormPoolGrad {
    fn flops(&self) -> usize {
        (7 * self.0.norm.rows + 14 * self.0.pooled.out_pixels()) * self.0.norm.channels
    }

    /// `dy`.
    fn reread_bytes(&self) -> usize {
        self.0.pooled.out_spec(self.0.norm.dtype).bytes()
    }
}
