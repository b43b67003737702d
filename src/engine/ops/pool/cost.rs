//! The work in each kernel, for profiles.

use super::{MaxPool, MeanPool, MeanPoolGrad};
use crate::engine::device::Cost;

impl Cost for MaxPool {
    fn flops(&self) -> usize {
        9 * self.0.out_pixels() * self.0.channels
    }
}

impl Cost for MeanPool {
    fn flops(&self) -> usize {
        self.0.batch * self.0.positions() * self.0.channels
    }
}

impl Cost for MeanPoolGrad {
    fn flops(&self) -> usize {
        self.0.batch * self.0.positions() * self.0.channels
    }
}
