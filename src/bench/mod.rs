//! What `c2net-bench` and the criterion benchmarks time, and what a time means on this machine.

mod ceilings;
mod frames;
mod page;
mod profile;
mod workload;

pub use ceilings::{CacheFlush, Ceilings};
pub use frames::Frames;
pub use profile::{Profile, TimedStep};
pub use workload::{Feed, Phases, Task, Work, Workload};

/// The middle value, or the lower of the two.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(f64::NAN)
}
