//! Knowing a picture again by its pixels, whatever its file is called and however it was saved without loss.

use super::{Readings, Sample, decode};
use crate::progress::{Progress, Unit};
use base64::prelude::{BASE64_STANDARD, Engine};
use image::RgbImage;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// Against a million training images, about one new picture in 300 million is taken for one of them.
const BYTES: usize = 6;

/// The start of the SHA-256 of a picture's width, as four little-endian bytes, and its RGB bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest([u8; BYTES]);

impl Digest {
    pub fn of(image: &RgbImage) -> Self {
        let hash = Sha256::new().chain_update(image.width().to_le_bytes()).chain_update(image.as_raw()).finalize();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

/// A set of them, which is saved sorted and in Base64.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digests(Vec<Digest>);

impl Digests {
    pub fn contains(&self, digest: Digest) -> bool {
        self.0.binary_search(&digest).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = Digest> {
        self.0.iter().copied()
    }

    /// Whether each sample is among them. One that cannot be read is not.
    pub fn find(&self, samples: &[Sample], readings: &dyn Readings, progress: &dyn Progress) -> Vec<bool> {
        progress.begin("looking for training images", Unit::Images, 0, samples.len() as u64);
        let is_among =
            |sample: &Sample| decode(&sample.path, readings).is_ok_and(|image| self.contains(Digest::of(&image)));
        let found = samples.par_iter().map(is_among).inspect(|_| progress.advance(1)).collect();
        progress.end();
        found
    }
}

impl FromIterator<Digest> for Digests {
    fn from_iter<I: IntoIterator<Item = Digest>>(digests: I) -> Self {
        let mut digests: Vec<Digest> = digests.into_iter().collect();
        digests.sort_unstable();
        digests.dedup();
        Self(digests)
    }
}

impl From<Digests> for String {
    fn from(digests: Digests) -> Self {
        BASE64_STANDARD.encode(digests.iter().flat_map(|digest| digest.0).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Digests {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(BASE64_STANDARD.decode(text)?.as_chunks().0.iter().copied().map(Digest).collect())
    }
}
