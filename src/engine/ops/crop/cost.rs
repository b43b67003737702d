//! The work in each kernel, for profiles.

use super::{Crop, Orient};
use crate::engine::device::Cost;

impl Cost for Crop {
    /// For boxes as large as the chips. Larger ones take more.
    fn flops(&self) -> usize {
        24 * self.batch * self.size * self.size
    }
}

impl Cost for Orient {
    fn flops(&self) -> usize {
        0
    }
}
