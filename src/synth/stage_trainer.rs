//! Gets a stage what it needs to be trained: renders, and masks for chips that have none.

use super::listing::{Item, Listing};
use super::render::{Class, Look, POSES, Renders};
use super::sheet::{masked_thumbnail, write_png, write_sheet};
use super::training::{Material, Settings, train};
use super::{Chip, Stage, StageRunner};
use crate::data::Reading;
use crate::data::spread;
use crate::engine::Device;
use crate::error::AtPath;
use crate::models::Precision;
use crate::progress::{Progress, Unit};
use crate::train::Ending;
use crate::train::folder::{CONFIG, MODEL, RunFolder};
use crate::{Error, Result};
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

/// The renders to learn from: one for so many that the segmenter is shown, within these bounds.
const SHOWINGS: u64 = 5;
const RENDERS: [u64; 2] = [20, 20_000];

/// Sets the folders of a user's classes apart from the fleet's.
const MESHES_PREFIX: &str = "meshes-";

/// What every stage of one command shares.
pub struct StageTrainer<'a> {
    pub device: &'a Device,
    /// The settings that the user gave, by the names in [`Settings`].
    pub given: &'a toml::Table,
    pub reading: Reading,
    pub resume: bool,
    pub stop: &'a AtomicBool,
    pub progress: &'a dyn Progress,
}

/// What a user may have ready.
#[derive(Clone, Copy, Default)]
pub struct Sources<'a> {
    pub segmenter: Option<&'a Path>,
    pub renders: Option<&'a Path>,
    pub sea: Option<&'a Path>,
}

fn masked_listing(folder: &Path, reading: Reading) -> Result<Listing> {
    let listing = Listing::read(folder, reading)?;
    if listing.train.iter().any(|item| item.mask.is_none()) {
        return Err(Error::file(folder, "has no images/ and masks/ folders, such as `c2net synth render` writes"));
    }
    Ok(listing)
}

/// Of [`StageTrainer::renders`], those that are not of the fleet.
pub(super) fn of_meshes(renders: Listing) -> Vec<Item> {
    let class = |item: &Item| Some(item.image.parent()?.file_name()?.to_str()?.to_owned());
    renders.train.into_iter().filter(|item| class(item).is_some_and(|class| class.starts_with(MESHES_PREFIX))).collect()
}

impl StageTrainer<'_> {
    /// The settings of the run in `out`, or of a new one there.
    pub(super) fn settings(&self, stage: Stage, out: &Path) -> Result<Settings> {
        RunFolder::check(out, self.resume)?;
        match out.join(CONFIG) {
            config if config.exists() => Settings::recorded(&config, stage, self.given),
            _ => Settings::resolve(stage, self.given, self.device),
        }
    }

    pub(super) fn load(&self, path: &Path, stage: Stage) -> Result<StageRunner> {
        let precision = self.given.get("precision").and_then(|value| value.clone().try_into().ok());
        StageRunner::load(path, stage, self.device, precision.unwrap_or(Precision::Auto))
    }

    /// Trains in `out` unless that is done. `None` if it was stopped.
    pub(super) fn trained<'a>(
        &self,
        stage: Stage,
        out: &Path,
        material: impl FnOnce() -> Result<Option<Material<'a>>>,
    ) -> Result<Option<StageRunner>> {
        if !out.join(MODEL).exists() {
            let Some(material) = material()? else { return Ok(None) };
            if train(&StageTrainer { resume: true, ..*self }, stage, material, out)? == Ending::Interrupted {
                return Ok(None);
            }
        }
        self.load(&out.join(MODEL), stage).map(Some)
    }

    /// The built-in fleet and these `classes` in `folder/renders`, which are rendered unless they are there.
    pub(super) fn renders(&self, folder: &Path, classes: &[Class]) -> Result<Listing> {
        let finished = folder.join("renders");
        let settings = Settings::resolve(Stage::Segmenter, self.given, self.device)?;
        if !finished.join(POSES).exists() {
            let mut classes = classes.to_vec();
            classes.iter_mut().for_each(|class| class.name.insert_str(0, MESHES_PREFIX));
            let count = (settings.epochs * settings.epoch_images / SHOWINGS).clamp(RENDERS[0], RENDERS[1]) as usize;
            let classes = &[Class::fleet(), classes].concat();
            let look = Look { side: (settings.size as u32 * 3 / 2).min(1024), ..Look::default() };
            let renders = Renders {
                classes,
                splits: &[("", count.max(classes.len()))],
                look,
                seed: settings.seed.into(),
                backgrounds: None,
            };
            let unfinished = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder)).at(folder)?;
            renders.write(&unfinished.path().join("renders"), self.progress)?;
            std::fs::rename(unfinished.path().join("renders"), &finished).at(&finished)?;
        }
        masked_listing(&finished, Reading::default())
    }

    /// Gives `chips` masks in `folder/segmented`, from the `segmenter`, or from one that it trains in `folder` on `renders`.
    pub(super) fn segment(
        &self,
        chips: &mut Listing,
        folder: &Path,
        segmenter: Option<&Path>,
        renders: impl FnOnce() -> Result<Listing>,
    ) -> Result<Ending> {
        let runner = match segmenter {
            Some(path) => Some(self.load(path, Stage::Segmenter)?),
            None => self.trained(Stage::Segmenter, &folder.join("segmenter"), || {
                Ok(Some(Material { name: folder, chips: renders()?, renders: Vec::new(), sea: Vec::new() }))
            })?,
        };
        let Some(runner) = runner else { return Ok(Ending::Interrupted) };
        let mut items: Vec<&mut Item> = chips.items_mut().collect();
        self.progress.begin("segmenting", Unit::Images, 0, items.len() as u64);
        let segment = |(number, item): (usize, &mut &mut Item)| {
            let path: PathBuf = folder.join("segmented").join(format!("{number:06}.png"));
            self.progress.advance(1);
            write_png(&path, &runner.segment(&item.read()?)?).map(|()| item.mask = Some(path))
        };
        let failures: Vec<Error> = items.par_iter_mut().enumerate().map(segment).filter_map(Result::err).collect();
        self.progress.end();
        if !failures.is_empty() {
            return Err(Error::Unreadable(failures));
        }
        let shown =
            spread(&chips.train, 60).into_par_iter().map(|item| item.read().map(|chip: Chip| masked_thumbnail(&chip)));
        let shown = shown.collect::<Result<Vec<_>>>()?;
        write_sheet(&folder.join("segmented.png"), &shown.chunks(10).map(<[_]>::to_vec).collect::<Vec<_>>())?;
        Ok(Ending::Finished)
    }

    /// Trains one stage on `data`. What it needs and is not given, it makes in `out`.
    pub fn train(&self, stage: Stage, data: &Path, sources: Sources<'_>, out: &Path) -> Result<Ending> {
        self.settings(stage, out)?;
        let mut chips = if stage == Stage::Segmenter { masked_listing } else { Listing::read }(data, self.reading)?;
        require_outside(out, data)?;
        if stage == Stage::Aligner {
            chips = Listing { train: chips.train, ..Listing::default() };
        }
        let sea = sources.sea.map(Listing::sea).transpose()?;
        let given = sources.renders.map(|folder| masked_listing(folder, Reading::default())).transpose()?;
        let renders = || given.clone().map_or_else(|| self.renders(out, &[]), Ok);
        if chips.train.iter().any(|item| item.mask.is_none()) {
            if sources.segmenter.is_none() {
                self.progress.note(&format!(
                    "{} has no masks and there is no --segmenter, so one is trained first",
                    data.display()
                ));
                require_readable(&mut chips, self.progress)?;
            }
            if self.segment(&mut chips, out, sources.segmenter, renders)? == Ending::Interrupted {
                return Ok(Ending::Interrupted);
            }
        }
        let renders = if stage == Stage::Aligner { renders()?.train } else { Vec::new() };
        train(self, stage, Material { name: data, chips, renders, sea: sea.unwrap_or_default() }, out)
    }
}

/// Ahead of long work that does not need them.
fn require_readable(chips: &mut Listing, progress: &dyn Progress) -> Result<()> {
    let items: Vec<_> = chips.items_mut().collect();
    progress.begin("checking images", Unit::Images, 0, items.len() as u64);
    let failures: Vec<Error> =
        items.par_iter().inspect(|_| progress.advance(1)).filter_map(|item| item.read().err()).collect();
    progress.end();
    if failures.is_empty() { Ok(()) } else { Err(Error::Unreadable(failures)) }
}

/// Or what is written would be taken for data.
pub(super) fn require_outside(out: &Path, data: &Path) -> Result<()> {
    let whole = std::path::absolute(out).at(out)?;
    let data = data.canonicalize().at(data)?;
    match whole.ancestors().find_map(|folder| folder.canonicalize().ok()) {
        Some(nearest) if nearest.starts_with(&data) => {
            Err(Error::file(out, "is inside the data; choose another --out"))
        }
        _ => Ok(()),
    }
}
