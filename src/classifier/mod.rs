//! Running a trained model.

mod choice;
mod plan_file;
pub mod probe;
mod session;

pub use choice::{Chosen, DeviceChoice, verify};
pub use plan_file::PlanFile;
pub use session::{Session, SessionOptions, ranked};
