//! The work in each kernel, for profiles.

use super::{ChannelDot, Join, Part, Transpose, Weigh};
use crate::engine::device::Cost;

impl Cost for Join {
    fn flops(&self) -> usize {
        0
    }
}

impl Cost for Part {
    fn flops(&self) -> usize {
        0
    }
}

impl Cost for Transpose {
    fn flops(&self) -> usize {
        0
    }
}

impl Cost for Weigh {
    fn flops(&self) -> usize {
        self.0.rows * self.0.channels
    }
}

impl Cost for ChannelDot {
    fn flops(&self) -> usize {
        2 * self.0.rows * self.0.channels
    }
}
