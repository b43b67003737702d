//! The work in each kernel, for profiles.

use super::{Gate, GateGrad};
use crate::engine::device::Cost;

impl Cost for Gate {
    fn flops(&self) -> usize {
        self.images * self.pixels * self.channels
    }
}

impl Cost for GateGrad {
    fn flops(&self) -> usize {
        2 * self.0.flops()
    }
}
