//! The work in each kernel, for profiles.

use super::{CrossEntropy, CrossEntropyGrad};
use crate::engine::device::Cost;

impl Cost for CrossEntropy {
    fn flops(&self) -> usize {
        6 * self.rows * self.classes
    }
}

impl Cost for CrossEntropyGrad {
    fn flops(&self) -> usize {
        self.0.flops()
    }
}
