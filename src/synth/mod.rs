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
mod stage_trainer;
mod training;

pub use apply::{retouch_files, segment_files};
pub use build::{Build, Finish};
pub use canvas::Chip;
pub use model::{Change, StageModel, StageRunner};
pub use networks::{Form, Stage};
pub use render::{Class, Look, POSES, Renders, Up, write_harbour};
pub use stage_trainer::{Sources, StageTrainer};
pub use training::{Preset, Settings, StageStep, tapes};
