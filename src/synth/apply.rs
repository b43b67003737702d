//! Running a stage on files.

use super::listing::{Item, Stems, stem};
use super::model::{Change, StageRunner};
use super::sheet::write_png;
use crate::data::{Reading, find_images};
use crate::files::require_empty;
use crate::progress::{Progress, Unit};
use crate::{Error, Result};
use rayon::prelude::*;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Each image of `inputs` with its stem, which also names its result.
fn list(inputs: &[PathBuf], reading: Reading) -> Result<Vec<(Item, PathBuf)>> {
    let mut jobs = Vec::new();
    let mut taken = HashMap::new();
    for input in inputs {
        let folder = if input.is_dir() { input } else { input.parent().unwrap_or(input) };
        let before = jobs.len();
        for image in find_images(input) {
            let (name, image) = image.map(|image| (stem(&image, folder), image))?;
            if let Some(other) = taken.insert(name.clone(), image.clone()) {
                return Err(Error::file(&image, format!("would have the same result file as {}", other.display())));
            }
            jobs.push((Item::new(image, reading), name));
        }
        if jobs.len() == before {
            return Err(Error::file(input, "holds no images"));
        }
    }
    Ok(jobs)
}

fn png_in(folder: &Path, stem: &Path) -> PathBuf {
    let mut name = folder.join(stem).into_os_string();
    name.push(".png");
    name.into()
}

/// One bad file does not stop the rest. It gives the failures.
fn for_each<T: Sync>(
    jobs: &[T],
    task: &str,
    progress: &dyn Progress,
    work: impl Fn(&T) -> Result<()> + Sync,
) -> Vec<Error> {
    progress.begin(task, Unit::Images, 0, jobs.len() as u64);
    let failures = jobs.par_iter().map(&work).inspect(|_| progress.advance(1)).filter_map(Result::err).collect();
    progress.end();
    failures
}

/// Writes a mask for each image of `inputs`, which are files and folders, into the new or empty folder `out`.
pub fn segment_files(
    runner: &StageRunner,
    inputs: &[PathBuf],
    reading: Reading,
    out: &Path,
    progress: &dyn Progress,
) -> Result<Vec<Error>> {
    require_empty(out)?;
    let segment = |(item, stem): &(Item, PathBuf)| write_png(&png_in(out, stem), &runner.segment(&item.read()?)?);
    Ok(for_each(&list(inputs, reading)?, "segmenting", progress, segment))
}

/// `paths` are the image, its mask and the result, or three folders of those.
pub fn retouch_files(
    runner: &StageRunner,
    changes: &[Change],
    [image, mask, out]: [&Path; 3],
    reading: Reading,
    progress: &dyn Progress,
) -> Result<Vec<Error>> {
    let retouch = |item: &Item, mask: PathBuf, out: &Path| {
        let mut item = item.clone();
        item.mask = Some(mask);
        let mut chip = item.read()?;
        for &change in changes {
            chip.image = runner.retouch(change, &chip)?;
        }
        write_png(out, &chip.image)
    };
    if image.is_dir() {
        if mask.is_file() {
            return Err(Error::file(mask, "is a file, and a folder of images takes a folder of masks"));
        }
        let jobs = require_empty(out).and_then(|()| list(&[image.into()], reading))?;
        let masks = Stems::read(mask)?;
        let work =
            |(item, stem): &(Item, PathBuf)| retouch(item, masks.find(stem, "mask", &item.image)?, &png_in(out, stem));
        return Ok(for_each(&jobs, "retouching", progress, work));
    }
    if !out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png")) {
        return Err(Error::Setting("--out must end in .png, which keeps the pixels that do not change exact".into()));
    }
    if out
        .canonicalize()
        .is_ok_and(|out| [image, mask].iter().any(|input| input.canonicalize().is_ok_and(|input| input == out)))
    {
        return Err(Error::file(out, "is an input; choose another --out"));
    }
    retouch(&Item::new(image.into(), reading), mask.into(), out).map(|()| Vec::new())
}
