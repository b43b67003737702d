//! Training the three stages, on the classifier's loop.

mod assess;
mod disturb;
mod examples;
mod fidelity;
mod pool;
mod run;
mod settings;
mod step;
mod step_graph;
mod training_set;

pub use examples::Material;
pub use run::train;
pub use settings::{Preset, Settings};
pub use step::StageStep;
pub use step_graph::tapes;
