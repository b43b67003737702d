//! The work in each kernel, for profiles.

use super::{Join, Refine, Split};
use crate::engine::device::Cost;

impl Cost for Split {
    fn flops(&self) -> usize {
        0
    }
}

impl Cost for Join {
    fn flops(&self) -> usize {
        0
    }
}

impl Cost for Refine {
    fn flops(&self) -> usize {
        self.strip.flops() + self.frm.flops()
    }
}
