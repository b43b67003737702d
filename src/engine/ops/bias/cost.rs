//! The work in each kernel, for profiles.

use super::{Bias, BiasGrad};
use crate::engine::device::Cost;

impl Cost for Bias {
    fn detail(&self) -> String {
        self.activation.text().trim().into()
    }

    fn flops(&self) -> usize {
        2 * self.rows * self.channels
    }
}

impl Cost for BiasGrad {
    fn flops(&self) -> usize {
        self.0.flops()
    }
}
