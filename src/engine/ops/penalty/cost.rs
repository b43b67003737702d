//! The work in each kernel, for profiles.

use super::{MeanPenalty, MeanPenaltyGrad};
use crate::engine::device::Cost;

impl Cost for MeanPenalty {
    fn flops(&self) -> usize {
        5 * self.length
    }
}

impl Cost for MeanPenaltyGrad {
    fn flops(&self) -> usize {
        self.0.flops()
    }
}
