//! Synthetic chips: meshes, or a built-in fleet, rendered from overhead with their masks and poses.

mod catalogue;
mod draw;
mod fleet;
mod import;
mod pose;
mod raster;
mod render;
mod renders;
mod sea;
mod sensor;
mod sheet;
mod ship;
mod yard;

pub use catalogue::Class;
pub use import::Up;
pub use renders::{POSES, Renders};
