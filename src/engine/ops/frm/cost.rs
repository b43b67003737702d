//! The work in each kernel, for profiles.

use super::{Frm, FrmGrad};
use crate::engine::device::Cost;

impl Cost for Frm {
    fn flops(&self) -> usize {
        self.batch
            * self.channels
            * ((2 * self.maps + 12) * self.positions() + 8 * (self.height + self.width) * self.maps)
    }
}

impl Cost for FrmGrad {
    fn flops(&self) -> usize {
        3 * self.0.flops()
    }
}
