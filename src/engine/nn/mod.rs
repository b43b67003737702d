//! Layers, their parameters, optimisers and learning-rate schedules.

mod layers;
mod optimizer;
mod parameters;
mod schedule;

pub use crate::engine::ops::norm::Mode;
pub use crate::engine::ops::optimizer::Rule;
pub use layers::{BatchNorm, Conv, Linear};
pub use optimizer::{Optimizer, RecordedUpdate};
pub use parameters::{Init, Parameter, Parameters, Piece};
pub use schedule::{Decay, Schedule};
