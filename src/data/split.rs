//! Holding images out for validation.

use super::duplicates::{Index, Thumbnail};
use super::{Sample, is_synthetic, scene_of};
use crate::engine::random::Stream;
use crate::progress::{Progress, Unit};
use std::collections::BTreeMap;

/// Which samples to hold out: about `fraction` of each class, never all of it, and near-duplicates all or none.
/// Synthetic chips are never held out, since a score on them says nothing of real ones.
pub fn hold_out(
    samples: &[Sample],
    thumbnails: &[Thumbnail],
    fraction: f64,
    seed: u64,
    progress: &dyn Progress,
) -> Vec<bool> {
    let mut classes = BTreeMap::<usize, Vec<usize>>::new();
    for (place, sample) in samples.iter().enumerate().filter(|(_, sample)| !is_synthetic(&sample.path)) {
        classes.entry(sample.label).or_default().push(place);
    }
    let share = |count: usize| ((fraction * count as f64).round() as usize).min(count - 1);
    progress.begin("holding out", Unit::Images, 0, classes.values().map(|members| share(members.len()) as u64).sum());
    let mut held = vec![false; samples.len()];
    for (label, mut members) in classes.into_iter().filter(|(_, members)| share(members.len()) > 0) {
        Stream::new(seed).named("split").branch(label as u64).shuffle(&mut members);
        let pictures: Vec<&Thumbnail> = members.iter().map(|&place| &thumbnails[place]).collect();
        for member in choose(&pictures, share(members.len()), progress) {
            held[members[member]] = true;
        }
    }
    progress.end();
    held
}

/// The same for chips that were cut from scenes: about `fraction` of them all, in whole scenes, and never all of a class.
/// Ships of one scene share its light and its sea, so a score on some of them would flatter a model that saw the others.
pub fn hold_out_scenes(samples: &[Sample], fraction: f64, seed: u64) -> Vec<bool> {
    let mut scenes = BTreeMap::<_, Vec<usize>>::new();
    let mut left_to_train = BTreeMap::<usize, usize>::new();
    for (place, sample) in samples.iter().enumerate().filter(|(_, sample)| !is_synthetic(&sample.path)) {
        // Any other image among the chips is a scene of its own.
        scenes.entry(scene_of(&sample.path).ok_or(place)).or_default().push(place);
        *left_to_train.entry(sample.label).or_default() += 1;
    }
    let mut scenes: Vec<Vec<usize>> = scenes.into_values().collect();
    Stream::new(seed).named("split").shuffle(&mut scenes);
    let wanted = (fraction * samples.len() as f64).round() as usize;
    let mut held = vec![false; samples.len()];
    let mut count = 0;
    // A scene that would take far more than was asked for is held out only if no other can be.
    for most in [wanted + wanted / 2, samples.len() / 2] {
        for scene in &scenes {
            let mut classes = BTreeMap::<usize, usize>::new();
            scene.iter().for_each(|&place| *classes.entry(samples[place].label).or_default() += 1);
            let leaves_each_class = classes.iter().all(|(class, &taken)| left_to_train[class] > taken);
            if count < wanted && count + scene.len() <= most && leaves_each_class {
                classes.into_iter().for_each(|(class, taken)| *left_to_train.entry(class).or_default() -= taken);
                scene.iter().for_each(|&place| held[place] = true);
                count += scene.len();
            }
        }
        if count > 0 {
            break;
        }
    }
    held
}

/// Up to `wanted` of the pictures, from the last backwards, in whole groups of near-duplicates.
fn choose(pictures: &[&Thumbnail], wanted: usize, progress: &dyn Progress) -> Vec<usize> {
    let index = Index::new(pictures.to_vec());
    let mut is_decided = vec![false; pictures.len()];
    let mut chosen = Vec::new();
    for first in (0..pictures.len()).rev() {
        if chosen.len() == wanted || std::mem::replace(&mut is_decided[first], true) {
            continue;
        }
        let mut group = vec![first];
        let mut searched = 0;
        while let Some(&member) = group.get(searched) {
            let twins = index.search(pictures[member], member, |other| !is_decided[other]);
            group.extend(
                twins.iter().map(|twin| twin.of).filter(|&twin| !std::mem::replace(&mut is_decided[twin], true)),
            );
            searched += 1;
        }
        if chosen.len() + group.len() <= wanted {
            progress.advance(group.len() as u64);
            chosen.extend(group);
        }
    }
    chosen
}
