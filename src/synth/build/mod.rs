//! From meshes and a real data set to a hybrid one.

mod real;
mod synthetic;

use super::listing::{Item, Listing};
use super::render::{Class, Up};
use super::stage_trainer::{of_meshes, require_outside};
use super::training::{Material, Settings};
use super::{Change, Stage, StageRunner, StageTrainer};
use crate::data::{SYNTHETIC_PREFIX, sub_folders};
use crate::error::AtPath;
use crate::files::{csv_text, path_text, read_text, require_empty, write_atomically, write_text};
use crate::train::{Ending, Splits, require_same};
use crate::{Error, Result};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// It is written last, so a folder that has it is complete.
const MANIFEST: &str = "manifest.csv";
const RECIPE: &str = "build.toml";
const STAGES: &str = "stages";
const COPY_PREFIX: &str = "real-copy-";
const MOST_SYNTHETIC: usize = 1_000_000;

/// How far through the pipeline the synthetic chips go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Finish {
    Rendered,
    Aligned,
    Harmonized,
}

/// The settings of `synth build`.
#[derive(Serialize)]
pub struct Build<'a> {
    pub data: &'a Path,
    /// It has a sub-folder for each class to top up.
    pub meshes: &'a Path,
    pub up: Up,
    /// The synthetic chips for each real training chip.
    pub ratio: f64,
    /// How often each of those real chips stands in the training split.
    pub copies: usize,
    pub until: Finish,
    pub val_fraction: f64,
    pub moored: f64,
    pub segmenter: Option<&'a Path>,
    pub aligner: Option<&'a Path>,
    pub harmonizer: Option<&'a Path>,
    pub sea: Option<&'a Path>,
}

fn made_name(prefix: &str, number: usize) -> String {
    format!("{prefix}{number:06}")
}

/// Whether it is named as the files that a build adds are.
fn is_made(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_numbered = |prefix: &&str| {
        stem.strip_prefix(prefix)
            .and_then(|number| number.parse().ok())
            .is_some_and(|number| made_name(prefix, number) == stem)
    };
    [SYNTHETIC_PREFIX, COPY_PREFIX].iter().any(is_numbered)
}

/// A row of the manifest.
struct Placed {
    path: PathBuf,
    split: &'static str,
    class: String,
    /// `real`, `copy`, or the last stage.
    origin: &'static str,
    /// The real file, or the mesh.
    source: PathBuf,
}

fn write_manifest(path: &Path, rows: &[Placed]) -> Result<()> {
    write_atomically(path, |file| {
        let mut table = csv::Writer::from_writer(file);
        table.write_record(["path", "split", "class", "origin", "source"])?;
        for Placed { path, split, class, origin, source } in rows {
            let path = path_text(path);
            let source = path_text(source);
            table.write_record([&*path, split, class, origin, &*source].map(|text| csv_text(text).into_owned()))?;
        }
        table.flush()
    })
}

impl Build<'_> {
    /// Refuses a folder that holds anything but this same build, begun. It gives the text that marks it so.
    fn check_folder(&self, trainer: &StageTrainer<'_>, out: &Path) -> Result<String> {
        let path = out.join(RECIPE);
        let mut recipe = toml::Table::try_from(self).at(out)?;
        recipe.extend(toml::Table::try_from(trainer.reading).at(out)?.into_iter().chain(trainer.given.clone()));
        match (path.exists(), trainer.resume) {
            (true, true) => require_same(&recipe, &read_text(&path)?.parse().at(&path)?, "choose another --out"),
            (true, false) => {
                Err(Error::file(out, "already holds a build; go on with it by --resume, or choose another --out"))
            }
            (false, _) => require_empty(out),
        }?;
        require_outside(out, self.data).map(|()| recipe.to_string())
    }

    fn classes(&self, real: &Splits) -> Result<Vec<Class>> {
        let folders = sub_folders(self.meshes)?;
        if folders.is_empty() {
            return Err(Error::file(
                self.meshes,
                "needs a sub-folder of meshes for each class to top up, named as in the data",
            ));
        }
        let is_class = |folder: &&PathBuf| real.classes.iter().any(|class| folder.file_name() == Some(class.as_ref()));
        match folders.iter().find(|folder| !is_class(folder)) {
            Some(stray) => Err(Error::file(stray, format!("is not named after a class of {}", self.data.display()))),
            None => Class::from_paths(&folders, self.up),
        }
    }

    /// The models that it is given, checked at once, where they are needed.
    fn given_models(&self, trainer: &StageTrainer<'_>) -> Result<[Option<StageRunner>; 2]> {
        self.segmenter.map(|path| trainer.load(path, Stage::Segmenter)).transpose()?;
        let [aligner, harmonizer] = [(self.aligner, Stage::Aligner), (self.harmonizer, Stage::Harmonizer)]
            .map(|(path, stage)| path.map(|path| trainer.load(path, stage)).transpose());
        Ok([aligner?, harmonizer?])
    }

    /// Only the real training split reaches a stage. `None` if it was stopped.
    fn train_missing(
        &self,
        trainer: &StageTrainer<'_>,
        given: [Option<StageRunner>; 2],
        (real, classes, sea): (&Splits, &[Class], Vec<Item>),
        folder: &Path,
    ) -> Result<Option<Vec<StageRunner>>> {
        let train = real.train.iter().map(|sample| Item::new(sample.path.clone(), trainer.reading)).collect();
        let mut chips = Listing { train, ..Listing::default() };
        let mut runners = Vec::new();
        let renders = || trainer.renders(folder, classes);
        for (stage, given) in [Stage::Aligner, Stage::Harmonizer].into_iter().zip(given).take(self.until as usize) {
            let material = || {
                if chips.train[0].mask.is_none()
                    && trainer.segment(&mut chips, folder, self.segmenter, renders)? == Ending::Interrupted
                {
                    return Ok(None);
                }
                let (renders, sea) =
                    if stage == Stage::Aligner { (of_meshes(renders()?), sea.clone()) } else { Default::default() };
                Ok(Some(Material { name: self.data, chips: chips.clone(), renders, sea }))
            };
            let runner =
                if given.is_some() { given } else { trainer.trained(stage, &folder.join(stage.name()), material)? };
            let Some(runner) = runner else { return Ok(None) };
            runners.push(runner);
        }
        Ok(Some(runners))
    }

    /// Nothing is written until the data, the meshes and the models have been read.
    pub fn run(&self, trainer: &StageTrainer<'_>, out: &Path) -> Result<Ending> {
        let recipe = self.check_folder(trainer, out)?;
        let progress = trainer.progress;
        let seed = Stage::ALL.into_iter().try_fold(0, |_, stage| {
            Settings::resolve(stage, trainer.given, trainer.device).map(|settings| settings.seed)
        })?;
        let mut real = real::list(self.data, out, progress)?;
        let classes = self.classes(&real)?;
        let given = self.given_models(trainer)?;
        let sea = self.sea.map(Listing::sea).transpose()?.unwrap_or_default();
        let fingerprint = real::divide(&mut real, trainer.reading, self.val_fraction, seed.into(), progress)?;
        let orders = synthetic::Orders::new(self, &classes, &real, trainer.reading, seed.into())?;
        let stages = out.join(STAGES);
        let fingerprint_path = out.join(STAGES).join("data.sha256");
        if fingerprint_path.exists() && read_text(&fingerprint_path)? != fingerprint {
            return Err(Error::file(self.data, "is not the data that the build began with, so it cannot resume"));
        }
        std::fs::create_dir_all(out).at(out).and_then(|()| write_text(&out.join(RECIPE), &recipe))?;
        std::fs::create_dir_all(&stages).at(&stages).and_then(|()| write_text(&fingerprint_path, &fingerprint))?;

        let Some(runners) = self.train_missing(trainer, given, (&real, &classes, sea), &stages)? else {
            return Ok(Ending::Interrupted);
        };
        let steps = [
            ("background", Change::AlignBackground, 0),
            ("aligned", Change::AlignForeground, 0),
            ("harmonized", Change::Harmonize, 1),
        ];
        let steps: Vec<_> =
            steps.into_iter().filter_map(|(name, change, model)| Some((name, change, runners.get(model)?))).collect();
        let Some(made) = orders.write(&steps, out, trainer)? else { return Ok(Ending::Interrupted) };
        let mut rows = real::copy(&real, &classes, self.copies, out)?;
        progress.note(&format!(
            "wrote {} real and {} synthetic chips; {} shows each stage",
            rows.len(),
            made.len(),
            out.join(STAGES).join("*.png").display()
        ));
        rows.extend(made);
        write_manifest(&out.join(MANIFEST), &rows).map(|()| Ending::Finished)
    }
}
