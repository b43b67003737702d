//! The work in each kernel, for profiles.

use super::{Linear, LinearGrad};
use crate::engine::device::Cost;

impl Cost for Linear {
    fn flops(&self) -> usize {
        2 * self.rows * self.channels * self.outputs
    }
}

impl Cost for LinearGrad {
    fn flops(&self) -> usize {
        2 * self.0.flops()
    }
}
