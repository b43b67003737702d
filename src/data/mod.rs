//! From files to batches of pixels. Training, evaluation, prediction and the library all read images through [`Scene`].

mod bands;
mod chip_set;
mod class_names;
mod dataset;
mod digests;
mod duplicates;
mod frame_of_boxes;
#[cfg(feature = "cli")]
pub mod geo;
mod letterbox;
mod limits;
mod loader;
mod photo;
mod reading;
mod region;
mod sample_reader;
mod scene;
mod side_cars;
mod split;
mod survey;
mod tiff;

pub use chip_set::ChipSet;
pub use class_names::read_class_names;
#[cfg(feature = "cli")]
pub(crate) use dataset::naturally;
pub use dataset::{
    CHIP_SUFFIX, ClassFolders, DataSet, SYNTHETIC_PREFIX, Sample, Split, find_images, is_cut_chip, is_synthetic,
    scene_of, sub_folders,
};
pub use digests::{Digest, Digests};
pub use duplicates::{Duplicate, NEAR_DUPLICATE, near_duplicates};
pub use frame_of_boxes::{BoxFrame, View};
#[cfg(feature = "cli")]
pub use geo::{Crs, Georeference, Position, Ring};
pub use letterbox::{letterbox, resize};
pub use limits::MAX_PIXELS;
pub use loader::{Prefetch, read_chips};
pub use reading::{Imagery, ModelReadings, Reading, Readings};
pub use region::{Point, Region, RegionError, Window};
pub use sample_reader::{Origin, SampleReader, TrainingRecord};
pub use scene::Scene;
pub use side_cars::side_cars_of;
pub use split::{hold_out, hold_out_scenes};
pub use survey::Survey;

use std::path::Path;

/// The whole image in a file, upright.
pub fn decode(path: &Path, reading: &dyn Readings) -> crate::Result<image::RgbImage> {
    Scene::open(path).and_then(|scene| scene.read(scene.whole(), reading))
}

/// Letterboxes the image in a file into a `chip` of `size` × `size` RGB bytes.
pub fn read_chip(path: &Path, size: usize, reading: &dyn Readings, chip: &mut [u8]) -> crate::Result<()> {
    let scene = Scene::open(path)?;
    scene.read_chip(scene.whole(), reading, size, chip)
}

/// At most `count` of `items`, evenly spread.
pub fn spread<T>(items: &[T], count: usize) -> Vec<&T> {
    let count = count.min(items.len());
    (0..count).map(|index| &items[index * items.len() / count]).collect()
}
