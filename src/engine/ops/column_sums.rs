//! How a kernel on CUDA sums a gradient over many rows: each group of rows leaves its own sums, and a second launch totals them.

use crate::engine::device::cuda::{Arg, Grid, LaunchPlan, Variant, arguments};

/// Enough threads to fill the largest card, with eight columns for each.
const MOST_SUMS: usize = 1 << 21;

pub struct ColumnSums {
    /// `[groups][columns]`
    pub scratch: Arg,
    pub groups: usize,
    columns: usize,
}

impl ColumnSums {
    pub fn new(plan: &mut LaunchPlan<'_>, groups: usize, columns: usize) -> Self {
        Self { scratch: plan.scratch(4 * groups * columns), groups, columns }
    }

    /// The groups that so many rows are shared among, each with at least eight.
    pub fn groups_for(rows: usize, columns: usize) -> usize {
        rows.div_ceil(8).min(4096).min(MOST_SUMS.div_ceil(columns))
    }

    pub fn of_rows(plan: &mut LaunchPlan<'_>, rows: usize, columns: usize) -> Self {
        Self::new(plan, Self::groups_for(rows, columns), columns)
    }

    pub fn total(self, plan: &mut LaunchPlan<'_>, totals: Arg) {
        let arguments = arguments! { sums: self.scratch, totals, groups: self.groups, columns: self.columns };
        plan.launch("column_sums::total", Variant::F32, Grid::blocks(self.columns.div_ceil(32)), arguments);
    }
}
