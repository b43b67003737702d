//! Running a trained model.

mod choice;
pub mod probe;
mod session;

pub use choice::{Chosen, DeviceChoice, verify};
pub use session::{Session, SessionOptions, ranked};
