//! From files to batches of pixels. Training, evaluation and prediction all read images through [`read_chip`].

mod class_names;
mod dataset;
mod decode;
mod letterbox;
mod loader;
mod split;

pub use class_names::read_class_names;
pub use dataset::{ClassFolders, DataSet, Sample, find_images};
pub use decode::{MAX_PIXELS, decode};
pub use letterbox::letterbox;
pub use loader::{Prefetch, read_chips};
pub use split::{Survey, hold_out};

/// The image in a file as `size` × `size` RGB bytes.
pub fn read_chip(path: &std::path::Path, size: usize) -> crate::Result<Vec<u8>> {
    Ok(letterbox(&decode(path)?, size))
}

/// The pixel of a square picture that appears at `pixel` in one of its eight flips and quarter turns. View 0 is itself.
pub fn oriented(pixel: usize, side: usize, view: usize) -> usize {
    let mirror = |position: usize, bit: usize| if view & bit == 0 { position } else { side - 1 - position };
    let (y, x) = (mirror(pixel / side, 1), mirror(pixel % side, 2));
    if view & 4 == 0 { y * side + x } else { x * side + y }
}
