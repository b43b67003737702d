//! Running a trained model.

mod calibrate;
mod choice;
mod plan_file;
pub mod probe;
mod session;

pub use calibrate::calibrate;
pub use choice::{Chosen, DeviceChoice, verify};
pub use plan_file::PlanFile;
pub use session::{Session, SessionOptions, ranked};
