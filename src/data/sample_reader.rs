//! Reading labelled images for scoring, and knowing a model's training images among them from the same decoding.

use super::{Digest, Digests, ModelReadings, Scene};
use crate::Result;
use std::path::Path;
use std::sync::Arc;

/// Whether a model learnt from an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Training,
    /// The image is new to the model, or nobody has looked.
    Other,
}

/// A model's record of its training images.
#[derive(Clone)]
pub struct TrainingRecord {
    pub digests: Arc<Digests>,
    /// How the images were read when they were recorded.
    pub readings: ModelReadings,
    /// Whether they are left unscored.
    pub is_skipped: bool,
}

/// Turns image files into chips.
#[derive(Clone)]
pub struct SampleReader {
    pub readings: ModelReadings,
    pub record: Option<TrainingRecord>,
}

impl SampleReader {
    /// A reader that does not look for training images.
    pub fn new(readings: ModelReadings) -> Self {
        Self { readings, record: None }
    }

    /// Whether an image of this origin is left unscored.
    pub fn skips(&self, origin: Origin) -> bool {
        origin == Origin::Training && self.record.as_ref().is_some_and(|record| record.is_skipped)
    }

    /// Letterboxes the image in a file into a `chip` of `size` × `size` RGB bytes.
    pub fn read(&self, path: &Path, size: usize, chip: &mut [u8]) -> Result<Origin> {
        let scene = Scene::open(path)?;
        scene.read_chip(scene.whole(), &self.readings, size, chip)?;
        let is_recorded = |record: &TrainingRecord| {
            scene.read(scene.whole(), &record.readings).is_ok_and(|image| record.digests.contains(Digest::of(&image)))
        };
        Ok(if self.record.as_ref().is_some_and(is_recorded) { Origin::Training } else { Origin::Other })
    }
}
