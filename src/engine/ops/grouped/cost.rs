//! The work in each kernel, for profiles.

use super::{GroupedFilterGrad, Grouping, PackGrouped, PackedGrouped};
use crate::engine::device::Cost;

impl Grouping {
    fn text(&self) -> String {
        format!("{} in groups of {}", self.geometry.window_text(), self.group)
    }

    fn flops(&self) -> usize {
        2 * self.geometry.out_pixels() * self.geometry.channels * self.terms()
    }
}

impl Cost for PackedGrouped {
    fn detail(&self) -> String {
        self.grouping.text() + if self.backward { " backward" } else { self.activation.text() }
    }

    fn flops(&self) -> usize {
        self.grouping.flops()
    }
}

impl Cost for GroupedFilterGrad {
    fn detail(&self) -> String {
        self.0.text()
    }

    fn flops(&self) -> usize {
        self.0.flops()
    }
}

impl Cost for PackGrouped {
    fn flops(&self) -> usize {
        self.channels * self.taps * self.group
    }
}
