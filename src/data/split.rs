//! Looking at every image before training, and holding some out for validation.

use super::duplicates::{NEAR_DUPLICATE, SIDE, Thumbnail, flips_and_turns, standardise};
use super::{Reading, Sample, decode, resize};
use crate::engine::device::cpu::math::dot;
use crate::engine::random::Stream;
use crate::progress::{Progress, Unit};
use crate::{Error, Result};
use rayon::iter::Either;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

/// A grey thumbnail of each sample, which proves that it can be read.
pub struct Survey(pub Vec<Thumbnail>);

impl Survey {
    /// Fails with every unreadable image.
    pub fn of(samples: &[Sample], reading: &Reading, task: &str, progress: &dyn Progress) -> Result<Self> {
        progress.begin(task, Unit::Images, 0, samples.len() as u64);
        let (thumbnails, errors): (Vec<_>, Vec<_>) = samples.par_iter().partition_map(|sample| {
            let thumbnail = decode(&sample.path, reading).map(|image| {
                let colours = resize(&image, [SIDE; 2]);
                std::array::from_fn(|i| (colours[3 * i..][..3].iter().map(|&c| u16::from(c)).sum::<u16>() / 3) as u8)
            });
            progress.advance(1);
            thumbnail.map_or_else(Either::Right, Either::Left)
        });
        progress.end();
        if errors.is_empty() { Ok(Self(thumbnails)) } else { Err(Error::Unreadable(errors)) }
    }

    /// Changes when a picture, a label or their order does, and not when the data set is moved.
    pub fn fingerprint(&self, samples: &[Sample]) -> String {
        let mut hash = Sha256::new();
        for (sample, thumbnail) in samples.iter().zip(&self.0) {
            hash.update((sample.label as u64).to_le_bytes());
            hash.update(thumbnail);
        }
        format!("{:x}", hash.finalize())
    }
}

/// Which samples to hold out: about `fraction` of each class, never all of it, and near-duplicates all or none.
pub fn hold_out(samples: &[Sample], survey: &Survey, fraction: f64, seed: u64) -> Vec<bool> {
    let mut held = vec![false; samples.len()];
    for label in 0..samples.iter().map(|sample| sample.label + 1).max().unwrap_or(0) {
        let mut members: Vec<usize> = (0..samples.len()).filter(|&index| samples[index].label == label).collect();
        Stream::new(seed).named("split").branch(label as u64).shuffle(&mut members);
        let mut wanted = ((fraction * members.len() as f64).round() as usize).min(members.len().saturating_sub(1));
        if wanted == 0 {
            continue;
        }
        let mut undecided: Vec<_> = members.into_iter().map(|index| (index, standardise(&survey.0[index]))).collect();
        while let Some(first) = undecided.pop().filter(|_| wanted > 0) {
            let (mut group, mut compared) = (vec![first], 0);
            while compared < group.len() {
                let (views, thumbnail) = (flips_and_turns(&group[compared].1), &survey.0[group[compared].0]);
                // Blank pictures have no correlation, so equal ones are matched as such.
                let near = |(index, other): &(usize, Vec<f32>)| {
                    survey.0[*index] == *thumbnail || views.iter().any(|view| dot(view, other) > NEAR_DUPLICATE)
                };
                let twins: Vec<_>;
                (twins, undecided) = undecided.into_par_iter().partition(near);
                group.extend(twins);
                compared += 1;
            }
            if group.len() <= wanted {
                wanted -= group.len();
                group.iter().for_each(|&(index, _)| held[index] = true);
            }
        }
    }
    held
}
