//! The work in each kernel, for profiles.

use super::{StripAttention, StripAttentionGrad};
use crate::engine::device::Cost;

impl Cost for StripAttention {
    fn flops(&self) -> usize {
        self.batch * ((2 * self.maps + 12) * self.image_length() + 6 * (self.height + self.width) * self.maps.pow(2))
    }
}

impl Cost for StripAttentionGrad {
    fn flops(&self) -> usize {
        3 * self.0.flops()
    }
}
