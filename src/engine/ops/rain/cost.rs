//! The work in each kernel, for profiles.

use super::{Rain, RainGrad};
use crate::engine::device::Cost;

impl Cost for Rain {
    fn flops(&self) -> usize {
        9 * self.regions() * self.images * self.pixels * self.channels
    }

    fn reread_bytes(&self) -> usize {
        self.images * self.pixels * self.channels * self.dtype.size()
    }
}

impl Cost for RainGrad {
    fn flops(&self) -> usize {
        12 * self.0.regions() * self.0.images * self.0.pixels * self.0.channels
    }

    /// `dy`, `y` and `x`.
    fn reread_bytes(&self) -> usize {
        3 * self.0.reread_bytes()
    }
}
