//! The work in each kernel, for profiles.

use super::{Combine, Convert, Fill, Rectify};
use crate::engine::device::Cost;

impl Cost for Fill {
    fn flops(&self) -> usize {
        0
    }
}

impl Cost for Convert {
    fn flops(&self) -> usize {
        self.length
    }
}

impl Cost for Combine {
    fn flops(&self) -> usize {
        3 * self.length
    }
}

impl Cost for Rectify {
    fn flops(&self) -> usize {
        self.length
    }
}
