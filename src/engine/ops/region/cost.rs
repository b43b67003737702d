//! The work in each kernel, for profiles.

use super::{RegionPool, RegionPoolGrad};
use crate::engine::device::Cost;

impl Cost for RegionPool {
    fn flops(&self) -> usize {
        2 * self.batch * self.positions * (self.maps + 1) * self.channels
    }
}

impl Cost for RegionPoolGrad {
    fn flops(&self) -> usize {
        2 * self.0.flops()
    }
}
