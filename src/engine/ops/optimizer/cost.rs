//! The work in each kernel, for profiles.

use super::{GlobalNorm, Update};
use crate::engine::device::Cost;

impl Cost for GlobalNorm {
    fn flops(&self) -> usize {
        2 * self.lengths.iter().sum::<usize>()
    }
}

impl Cost for Update {
    fn flops(&self) -> usize {
        7 * self.rule.moments() * self.lengths.iter().sum::<usize>()
    }
}
