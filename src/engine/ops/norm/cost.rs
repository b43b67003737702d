//! The work in each kernel, for profiles.

use super::{BatchNorm, BatchNormGrad, Epilogue, FrozenNorm};
use crate::engine::device::Cost;

impl Cost for BatchNorm {
    fn detail(&self) -> String {
        self.0.epilogue.text().trim_start().into()
    }

    fn flops(&self) -> usize {
        8 * self.0.rows * self.0.channels
    }

    fn reread_bytes(&self) -> usize {
        self.0.rows * self.0.channels * self.0.dtype.size()
    }
}

impl Cost for FrozenNorm {
    fn detail(&self) -> String {
        self.0.epilogue.text().trim_start().into()
    }

    fn flops(&self) -> usize {
        4 * self.0.rows * self.0.channels
    }
}

impl Cost for BatchNormGrad {
    fn detail(&self) -> String {
        format!("{}{}", self.norm.epilogue.text().trim_start(), if self.addend { " +sum" } else { "" })
    }

    fn flops(&self) -> usize {
        10 * self.norm.rows * self.norm.channels
    }

    /// `dy` and `x`.
    fn reread_bytes(&self) -> usize {
        2 * self.norm.rows * self.norm.channels * self.norm.dtype.size()
    }
}

impl Epilogue {
    /// What a profile adds to the name of an op that has it.
    pub(in crate::engine::ops) fn text(self) -> &'static str {
        match (self.residual, self.relu) {
            (false, false) => "",
            (false, true) => " +relu",
            (true, false) => " +add",
            (true, true) => " +add +relu",
        }
    }
}
