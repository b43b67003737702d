//! The work in each kernel, for profiles.

use super::{Residual, ResidualGrad};
use crate::engine::device::Cost;

impl Cost for Residual {
    fn flops(&self) -> usize {
        4 * self.rows() * self.channels
    }
}

impl Cost for ResidualGrad {
    fn flops(&self) -> usize {
        6 * self.0.rows() * self.0.channels
    }
}
