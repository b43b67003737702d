//! The images that a run learns from, as canvases, in an endless seeded order.

use crate::engine::random::Stream;
use crate::progress::{Progress, Unit};
use crate::synth::canvas::Canvas;
use crate::synth::listing::Item;
use crate::{Error, Result};
use rayon::iter::Either;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use std::ops::Range;

/// A larger set is decoded again for each use.
const MOST_KEPT_BYTES: usize = 1 << 30;

/// A canvas, and that of its truth if it is a composite.
pub type Entry = (Canvas, Option<Canvas>);

/// A list of items, whose canvases are kept in memory if they fit.
pub struct TrainingSet {
    pub items: Vec<Item>,
    side: usize,
    kept: Vec<Option<Entry>>,
    /// Changes when a picture, a mask or their order does, and not when the files are moved.
    pub fingerprint: String,
}

fn load(item: &Item, side: usize) -> Result<Entry> {
    let chip = item.read()?;
    Ok((Canvas::of(&chip, side), item.read_truth(&chip)?.map(|truth| Canvas::of(&truth, side))))
}

impl TrainingSet {
    /// It reads every item, and fails with all that are unreadable. Those whose mask is not `wanted` are left out.
    pub fn new(items: &[Item], side: usize, wanted: fn(&Canvas) -> bool, progress: &dyn Progress) -> Result<Self> {
        let keeps = items.iter().map(|item| 16 * side * side * (1 + usize::from(item.truth.is_some()))).sum::<usize>()
            <= MOST_KEPT_BYTES;
        progress.begin("checking images", Unit::Images, 0, items.len() as u64);
        let (loaded, errors): (Vec<_>, Vec<_>) = items.par_iter().partition_map(|item| {
            let loaded = load(item, side).map(|entry| {
                let mut hash = Sha256::new().chain_update(bytemuck::cast_slice(&entry.0.mask));
                [&entry.0]
                    .into_iter()
                    .chain(&entry.1)
                    .for_each(|canvas| hash.update(bytemuck::cast_slice(&canvas.colours)));
                wanted(&entry.0).then(|| (item.clone(), hash.finalize(), keeps.then_some(entry)))
            });
            progress.advance(1);
            loaded.map_or_else(Either::Right, Either::Left)
        });
        progress.end();
        if !errors.is_empty() {
            return Err(Error::Unreadable(errors));
        }
        let (items, hashes, kept): (_, Vec<_>, _) = loaded.into_iter().flatten().collect();
        Ok(Self { items, side, kept, fingerprint: format!("{:x}", Sha256::digest(hashes.concat())) })
    }

    /// The entries at these `places` in an order that goes through all of them, shuffled afresh each time round.
    pub fn entries(&self, places: Range<u64>, stream: Stream) -> Result<Vec<Entry>> {
        let count = self.items.len() as u64;
        let mut order = Vec::new();
        let mut indices = Vec::new();
        for place in places {
            if order.is_empty() || place.is_multiple_of(count) {
                order = (0..self.items.len()).collect();
                stream.branch(place / count).shuffle(&mut order);
            }
            indices.push(order[(place % count) as usize]);
        }
        let entry = |&index: &usize| self.kept[index].clone().map_or_else(|| load(&self.items[index], self.side), Ok);
        if self.kept[0].is_some() {
            indices.iter().map(entry).collect()
        } else {
            indices.par_iter().map(entry).collect()
        }
    }
}
