//! A look at every image of a data set.

use super::duplicates::{SIDE, Thumbnail};
use super::{Digest, Imagery, Readings, Sample, Scene, resize};
use crate::progress::{Progress, Unit};
use crate::{Error, Result};
use rayon::iter::Either;
use rayon::prelude::*;
use sha2::{Digest as _, Sha256};

/// It has an entry of each kind for each sample, and so proves that they can be read.
pub struct Survey {
    /// They are grey.
    pub thumbnails: Vec<Thumbnail>,
    pub digests: Vec<Digest>,
    pub imagery: Vec<Imagery>,
}

fn look_at(sample: &Sample, readings: &dyn Readings) -> Result<(Thumbnail, Digest, Imagery)> {
    let scene = Scene::open(&sample.path)?;
    let image = scene.read(scene.whole(), readings)?;
    let colours = resize(&image, [SIDE; 2]);
    let grey = |pixel: usize| (colours[3 * pixel..][..3].iter().map(|&c| u16::from(c)).sum::<u16>() / 3) as u8;
    Ok((std::array::from_fn(grey), Digest::of(&image), scene.imagery()))
}

impl Survey {
    /// Fails with every unreadable image.
    pub fn of(samples: &[Sample], readings: &dyn Readings, task: &str, progress: &dyn Progress) -> Result<Self> {
        progress.begin(task, Unit::Images, 0, samples.len() as u64);
        let ((thumbnails, (digests, imagery)), errors): (_, Vec<_>) = samples.par_iter().partition_map(|sample| {
            let seen = look_at(sample, readings);
            progress.advance(1);
            seen.map_or_else(Either::Right, |(thumbnail, digest, imagery)| Either::Left((thumbnail, (digest, imagery))))
        });
        progress.end();
        if errors.is_empty() { Ok(Self { thumbnails, digests, imagery }) } else { Err(Error::Unreadable(errors)) }
    }

    /// Changes when a picture, a label or their order does, and not when the data set is moved.
    pub fn fingerprint(&self, samples: &[Sample]) -> String {
        let mut hash = Sha256::new();
        for (sample, thumbnail) in samples.iter().zip(&self.thumbnails) {
            hash.update((sample.label as u64).to_le_bytes());
            hash.update(thumbnail);
        }
        format!("{:x}", hash.finalize())
    }
}
