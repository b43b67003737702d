//! Running a trained model.

mod calibrate;
mod choice;
mod judge;
pub mod probe;
mod session;
mod tuning_file;

pub use calibrate::calibrate;
pub use choice::{Chosen, DeviceChoice, Kernels, verify};
pub use judge::{Judge, LEAST_TO_CALIBRATE, Verdict, best, softmax};
pub(crate) use session::batch_sizes;
pub use session::{Descriptions, Session, SessionOptions};
pub use tuning_file::TuningFile;
