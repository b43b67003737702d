//! Training: one loop with checkpoints and exact resume, and the classifier's recipe for it.

mod classifier;
mod epochs;
mod folder;
mod sampling;
mod settings;
mod splits;
mod step;

pub use classifier::{Request, Training};
pub use epochs::Ending;
pub use settings::{OptimizerKind, Preset, Settings};
pub use step::TrainingStep;
