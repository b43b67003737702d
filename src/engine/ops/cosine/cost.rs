//! The work in each kernel, for profiles.

use super::{PairLoss, PairLossGrad, ProxyLoss, ProxyLossGrad};
use crate::engine::device::Cost;

impl Cost for PairLoss {
    fn flops(&self) -> usize {
        self.sets * self.size * (self.size + 1) * self.length
    }
}

impl Cost for PairLossGrad {
    fn flops(&self) -> usize {
        2 * self.0.sets * self.0.size.pow(2) * self.0.length
    }
}

impl Cost for ProxyLoss {
    fn flops(&self) -> usize {
        6 * self.rows * self.per_class * self.length
    }
}

impl Cost for ProxyLossGrad {
    fn flops(&self) -> usize {
        3 * self.0.flops()
    }
}
