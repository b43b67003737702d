//! Meshes, or a built-in fleet, rendered from overhead with their masks and poses.

mod berth;
mod catalogue;
mod chip;
mod face;
mod fleet;
mod harbour;
mod import;
mod pose;
mod primitives;
mod raster;
mod renders;
mod sea;
mod sensor;
mod ship;

pub use catalogue::Class;
pub use harbour::write_harbour;
pub use import::Up;
pub use pose::Look;
pub use renders::{POSES, Renders, some_window};
