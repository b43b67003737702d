//! The work in each kernel, for profiles.

use super::{SpectralNorm, SpectralNormGrad};
use crate::engine::device::Cost;

impl Cost for SpectralNorm {
    fn flops(&self) -> usize {
        5 * self.rows * self.columns
    }

    fn reread_bytes(&self) -> usize {
        8 * self.rows * self.columns
    }
}

impl Cost for SpectralNormGrad {
    fn flops(&self) -> usize {
        self.0.flops()
    }

    fn reread_bytes(&self) -> usize {
        4 * self.0.rows * self.0.columns
    }
}
