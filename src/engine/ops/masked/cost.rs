//! The work in each kernel, for profiles.

use super::{Coverage, Retouch, RetouchGrad};
use crate::engine::device::Cost;

impl Cost for Coverage {
    fn flops(&self) -> usize {
        self.0.out_pixels() * (self.0.taps() + 2)
    }
}

impl Cost for Retouch {
    fn flops(&self) -> usize {
        4 * self.pixels * self.channels
    }
}

impl Cost for RetouchGrad {
    fn flops(&self) -> usize {
        self.0.flops()
    }
}
