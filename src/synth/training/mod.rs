//! Training the three stages, on the classifier's loop.

mod assess;
mod disturb;
mod examples;
mod fidelity;
mod learner;
mod lessons;
mod pool;
mod run;
mod settings;
mod stock;

pub use examples::Material;
pub use learner::Learner;
pub use lessons::tapes;
pub use run::train;
pub use settings::{Preset, Settings};
