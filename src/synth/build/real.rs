//! The real part of a hybrid data set.

use super::Placed;
use super::synthetic::is_synthetic;
use crate::data::{Reading, Sample};
use crate::error::AtPath;
use crate::progress::Progress;
use crate::train::Splits;
use crate::{Error, Result};
use std::path::Path;

pub fn list(root: &Path, progress: &dyn Progress) -> Result<Splits> {
    let splits = Splits::list(root, progress)?;
    if let Some(sample) = splits.named().iter().flat_map(|split| split.1).find(|sample| is_synthetic(&sample.path)) {
        return Err(Error::file(&sample.path, "is from an earlier build; start from the real data set"));
    }
    Ok(splits)
}

/// A trainer would hold out synthetic chips too, so the validation split is made here, of real ones.
pub fn divide(
    real: &mut Splits,
    reading: Reading,
    fraction: f64,
    seed: u64,
    progress: &dyn Progress,
) -> Result<String> {
    let fingerprint = real.check_and_divide(&reading, fraction, seed, progress)?;
    if real.validation.is_empty() {
        return Err(Error::file(
            &real.root,
            "has too few images to hold any out; raise --val-fraction, or add a val/ folder",
        ));
    }
    Ok(fingerprint)
}

pub fn copy(real: &Splits, out: &Path) -> Result<Vec<Placed>> {
    let copy = |(split, sample): (&'static str, &Sample)| {
        let below =
            sample.path.strip_prefix(&real.root).at(&sample.path)?.components().skip(usize::from(real.is_split));
        let path = Path::new(split).components().chain(below).collect();
        let (target, bytes) = (out.join(&path), std::fs::read(&sample.path).at(&sample.path)?);
        target
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(&target, bytes))
            .at(&target)?;
        Ok(Placed {
            path,
            split,
            class: real.classes[sample.label].clone(),
            origin: "real",
            source: sample.path.clone(),
        })
    };
    real.named()
        .into_iter()
        .flat_map(|(split, samples)| samples.iter().map(move |sample| (split, sample)))
        .map(copy)
        .collect()
}
