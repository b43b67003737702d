//! The work in each kernel, for profiles.

use super::{FrozenMaxPool, MaxPool, MaxPoolGrad, MeanPool, MeanPoolGrad};
use crate::engine::device::Cost;

impl Cost for MaxPool {
    fn flops(&self) -> usize {
        9 * self.0.batch * self.0.out_height() * self.0.out_width() * self.0.channels
    }
}

impl Cost for FrozenMaxPool {
    fn flops(&self) -> usize {
        MaxPool(self.0).flops()
    }
}

impl Cost for MaxPoolGrad {
    fn flops(&self) -> usize {
        9 * self.0.batch * self.0.out_height() * self.0.out_width() * self.0.channels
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
