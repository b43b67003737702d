//! The work in each kernel, for profiles.

use super::Problem;
use super::lower::{Head, OwnConv, StemConv};
use super::pack::{PackHead, PackRows, PackStem};
use crate::engine::DType;
use crate::engine::device::Cost;
use crate::engine::ops::linear::Linear;
use crate::engine::ops::refine::Refine;

impl Problem {
    pub fn flops(&self) -> usize {
        match self {
            Self::Conv(conv) => conv.geometry.flops() + conv.shortcut.map_or(0, |shortcut| shortcut.flops()),
            Self::Stem(stem) => stem.geometry().flops(),
            Self::Head(_) => {
                let parts = self.parts();
                let refine = parts.nodes.iter().filter_map(|node| node.op_as::<Refine>()).map(Cost::flops);
                refine.chain(parts.nodes.iter().filter_map(|node| node.op_as::<Linear>()).map(Cost::flops)).sum()
            }
        }
    }
}

impl Cost for OwnConv {
    fn detail(&self) -> String {
        let shortcut = if self.problem.shortcut.is_some() { " +shortcut" } else { "" };
        self.problem.geometry.window_text() + shortcut + self.problem.epilogue.text()
    }

    fn flops(&self) -> usize {
        Problem::Conv(self.problem).flops()
    }

    fn arithmetic(&self) -> DType {
        self.problem.geometry.dtype
    }
}

impl Cost for StemConv {
    fn detail(&self) -> String {
        "7×7/2 +relu +pool".into()
    }

    fn flops(&self) -> usize {
        Problem::Stem(self.problem).flops()
    }

    fn arithmetic(&self) -> DType {
        self.problem.dtype
    }
}

impl Cost for Head {
    fn flops(&self) -> usize {
        Problem::Head(self.problem).flops()
    }
}

impl Cost for PackRows {
    fn flops(&self) -> usize {
        self.filters * (self.main_length + self.shortcut_length)
    }
}

impl Cost for PackStem {
    fn flops(&self) -> usize {
        Self::SHAPE.iter().product()
    }
}

impl Cost for PackHead {
    fn flops(&self) -> usize {
        0
    }
}
