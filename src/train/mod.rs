//! Training: one loop with checkpoints and exact resume, and the classifier's recipe for it.

pub mod ablation;
mod checkpoint;
mod classifier;
pub mod epochs;
pub(crate) mod folder;
mod mixup;
mod run;
mod sampling;
pub mod series;
mod settings;
mod splits;
mod start;
mod step;

pub use epochs::{Ending, Measures, Position, Recipe};
pub use run::{Request, Training};
pub use settings::{OptimizerKind, Preset, Settings, require_same};
pub use splits::Splits;
pub use step::TrainingStep;
