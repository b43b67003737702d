//! Training images for rare ships: render meshes, align the renders with real chips, harmonize them, and mix them in.

mod apply;
mod build;
mod canvas;
mod draw;
mod listing;
mod model;
mod networks;
mod render;
mod sheet;
mod training;
mod workshop;

pub use apply::{retouch_files, segment_files};
pub use build::{Build, Finish};
pub use canvas::Chip;
pub use model::{Change, Runner, StageModel};
pub use networks::{Form, Stage};
pub use render::{Class, Look, POSES, Renders, Up};
pub use training::{Learner, Preset, Settings, tapes};
pub use workshop::{Sources, Workshop};
