//! A classifier's run in its folder: starting it, resuming it, and leaving a finished one alone.

use super::checkpoint::Checkpoint;
use super::classifier::ClassifierRecipe;
use super::epochs::{self, Ending, Position, Recipe};
use super::folder::{CHECKPOINT, CONFIG, METRICS, MODEL, REPORT, RESULTS, RunFolder, SPLIT, require_own_results};
use super::{Settings, Splits, start};
use crate::engine::Device;
use crate::models::Classifier;
use crate::progress::Progress;
use crate::{Error, Result};
use std::path::Path;
use std::sync::atomic::AtomicBool;

/// What `train` was asked to do. `given` holds the settings that the user named.
pub struct Request<'a> {
    pub data: &'a Path,
    /// What the report calls it. Of chips in a temporary folder, it is their scenes.
    pub data_name: &'a Path,
    pub out: &'a Path,
    /// The settings that the user gave, by the names in [`Settings`].
    pub given: toml::Table,
    pub resume: bool,
    pub offline: bool,
}

/// A run that is ready to start, with its data checked, its weights loaded and its folder claimed.
pub struct Training {
    recipe: ClassifierRecipe,
    position: Position,
    folder: RunFolder,
    /// The folder holds this run's model, as it should stay.
    is_saved: bool,
}

/// Without its checkpoint a finished run has nothing to go on with, and it may be left only if it is the one asked for.
fn require_same_run(
    request: &Request<'_>,
    settings: &Settings,
    device: &Device,
    progress: &dyn Progress,
) -> Result<()> {
    let model = Classifier::open(&request.out.join(MODEL), device)?;
    let mut splits = Splits::list(request.data, request.out, progress)?;
    let contents =
        splits.check_and_divide(&settings.reading(), settings.val_fraction, settings.seed.into(), progress)?;
    let has_learnt =
        model.training_images.as_ref().is_none_or(|learnt| contents.train.iter().all(|&image| learnt.contains(image)));
    if !has_learnt || std::fs::read(request.out.join(SPLIT)).ok() != Some(splits.csv()) {
        let cause = format!("is not the data of the finished model in {}; choose another --out", request.out.display());
        return Err(Error::file(request.data, cause));
    }
    Ok(())
}

impl Training {
    /// Nothing is written until everything has been checked. `None` for a finished run whose checkpoint is gone.
    pub fn prepare(request: &Request<'_>, device: &Device, progress: &dyn Progress) -> Result<Option<Self>> {
        RunFolder::check(request.out, request.resume)?;
        let existing = |name| Some(request.out.join(name)).filter(|path| path.exists());
        let claimed = existing(CONFIG).map(|_| RunFolder::claim(request.out, true)).transpose()?;
        let checkpoint = existing(CHECKPOINT).map(|path| Checkpoint::open(&path)).transpose()?;
        let about = checkpoint.as_ref().map(|checkpoint| &checkpoint.about);
        let settings = start::settings(request, about.map(|about| &about.settings), device)?;
        if checkpoint.is_none() && existing(MODEL).is_some() {
            return require_same_run(request, &settings, device, progress).map(|()| None);
        }
        require_own_results(request.out)?;
        let mut recipe = ClassifierRecipe::new(request, settings, checkpoint.as_ref(), device, progress)?;
        let position = checkpoint.map(|checkpoint| checkpoint.about.position).unwrap_or_default();
        let is_saved = existing(MODEL).map_or(Ok(false), |path| recipe.adopt(&path, &position))?;

        let folder = claimed.map_or_else(|| RunFolder::claim(request.out, false), Ok)?;
        start::complete_config(&folder.file(CONFIG), &recipe.settings)?;
        if existing(MODEL).is_none() {
            // They would be of a model that is gone.
            folder.discard(&RESULTS)?;
            folder.discard(&[METRICS])?;
            recipe.splits.write_csv(&folder.file(SPLIT))?;
        }
        match (request.resume, position.step) {
            (true, 0) => progress.note("there is no checkpoint to resume, so training starts from the beginning"),
            (true, step) => progress.note(&format!("resuming after step {step}")),
            (false, _) => {}
        }
        Ok(Some(Self { recipe, position, folder, is_saved }))
    }

    pub fn settings(&self) -> &Settings {
        &self.recipe.settings
    }

    /// Trains until the end or until `stop` is set. At the end it saves the model, scores it and writes the report.
    pub fn run(mut self, stop: &AtomicBool, progress: &dyn Progress) -> Result<Ending> {
        let recipe = &mut self.recipe;
        let schedule = recipe.settings.schedule(recipe.epoch_shape().0);
        if epochs::train(recipe, schedule, &mut self.position, &self.folder, stop, progress)? == Ending::Interrupted {
            return Ok(Ending::Interrupted);
        }
        if !self.is_saved {
            recipe.calibrate(progress)?;
            recipe.model.save(&self.folder.file(MODEL))?;
        }
        recipe.report(&self.position.history, &self.folder, progress)?;
        let model = self.folder.file(MODEL);
        let report = self.folder.file(REPORT);
        progress.note(&match self.is_saved {
            true => format!("kept {} and wrote {}", model.display(), report.display()),
            false => format!("wrote {} and {}", model.display(), report.display()),
        });
        Ok(Ending::Finished)
    }
}
