//! Running a trained model.

mod calibrate;
mod choice;
mod judge;
mod plan_file;
pub mod probe;
mod session;

pub use calibrate::calibrate;
pub use choice::{Chosen, DeviceChoice, verify};
pub use judge::{Judge, LEAST_TO_CALIBRATE, Verdict, best, softmax};
pub use plan_file::PlanFile;
pub(crate) use session::batch_sizes;
pub use session::{Descriptions, Session, SessionOptions};
