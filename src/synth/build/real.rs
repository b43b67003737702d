//! The real part of a hybrid data set.

use super::{COPY_PREFIX, Placed, is_made, made_name};
use crate::data::{Reading, Sample, side_cars_of};
use crate::error::AtPath;
use crate::progress::Progress;
use crate::synth::Class;
use crate::train::Splits;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

pub fn list(root: &Path, out: &Path, progress: &dyn Progress) -> Result<Splits> {
    let splits = Splits::list(root, out, progress)?;
    if let Some(sample) = splits.named().iter().flat_map(|split| split.1).find(|sample| is_made(&sample.path)) {
        return Err(Error::file(&sample.path, "is from an earlier build; start from the real data set"));
    }
    Ok(splits)
}

/// The validation split is made here, so that no stage learns from it and no copy of it is made.
pub fn divide(
    real: &mut Splits,
    reading: Reading,
    fraction: f64,
    seed: u64,
    progress: &dyn Progress,
) -> Result<String> {
    let fingerprint = real.check_and_divide(&reading, fraction, seed, progress)?.fingerprint;
    if real.validation.is_empty() && fraction > 0.0 {
        return Err(Error::file(
            &real.root,
            "has too few images to hold any out; raise --val-fraction, make it 0, or add a val/ folder",
        ));
    }
    Ok(fingerprint)
}

fn copy_side_cars(source: &Path, target: &Path) -> Result<()> {
    for side_car in side_cars_of(source) {
        let ending = String::from_utf8_lossy(&side_car.as_os_str().as_encoded_bytes()[source.as_os_str().len()..]);
        let mut copy = target.as_os_str().to_owned();
        copy.push(&*ending);
        std::fs::read(&side_car).and_then(|bytes| std::fs::write(copy, bytes)).at(&side_car)?;
    }
    Ok(())
}

/// The training chips of the `rare` classes stand `copies` times in all.
pub fn copy(real: &Splits, rare: &[Class], copies: usize, out: &Path) -> Result<Vec<Placed>> {
    let mut rows = Vec::new();
    for (split, samples) in real.named() {
        for (number, Sample { path: source, label }) in samples.iter().enumerate() {
            let class = &real.classes[*label];
            let bytes = std::fs::read(source).at(source)?;
            let below = source.strip_prefix(&real.root).at(source)?.components().skip(usize::from(real.is_split));
            let first: PathBuf = Path::new(split).components().chain(below).collect();
            let times = if split == "train" && rare.iter().any(|rare| rare.name == *class) { copies } else { 1 };
            for time in 0..times {
                let name = Path::new(split).join(class).join(made_name(COPY_PREFIX, number * copies + time));
                let (path, origin) = if time == 0 {
                    (first.clone(), "real")
                } else {
                    (name.with_extension(first.extension().unwrap_or_default()), "copy")
                };
                let target = out.join(&path);
                target
                    .parent()
                    .map_or(Ok(()), std::fs::create_dir_all)
                    .and_then(|()| std::fs::write(&target, &bytes))
                    .at(&target)?;
                copy_side_cars(source, &target)?;
                rows.push(Placed { path, split, class: class.clone(), origin, source: source.clone() });
            }
        }
    }
    Ok(rows)
}
