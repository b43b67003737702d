//! The work in each kernel, for profiles.

use super::{Uniform, Views};
use crate::engine::device::Cost;

impl Cost for Uniform {
    fn flops(&self) -> usize {
        self.length
    }
}

impl Cost for Views {
    fn flops(&self) -> usize {
        self.views * self.size * self.size * if self.augmentation.is_some() { 50 } else { 6 }
    }
}
