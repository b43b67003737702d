//! Running a trained model. The commands, the library and the benchmark all do it through one [`Runner`].

mod batch;
mod calibrate;
mod choice;
pub mod probe;
mod runner;
mod scorer;
mod stream;
mod tuning_file;

pub use batch::{Batch, Outputs};
pub use calibrate::calibrate;
pub use choice::{Chosen, DeviceChoice, Kernels, verify};
pub use runner::{Input, Runner, RunnerOptions, preferred_batch};
pub use scorer::{LEAST_TO_CALIBRATE, Prediction, Scorer, best, softmax};
pub use stream::Filling;
pub use tuning_file::TuningFile;
