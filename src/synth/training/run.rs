//! A stage's run, from its images to a model file.

use super::assess::{scores, write_samples};
use super::examples::{Examples, Material};
use super::{Settings, StageStep};
use crate::data::Prefetch;
use crate::data::spread;
use crate::error::AtPath;
use crate::files::write_text;
use crate::models::TensorFile;
use crate::progress::Progress;
use crate::synth::{Stage, StageModel, StageRunner, StageTrainer};
use crate::train::folder::{CHECKPOINT, CONFIG, MODEL, RunFolder, SCORES, SHEET};
use crate::train::{Ending, Measures, Position, Recipe, require_same};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// After an epoch. The scores at the end are of whole splits.
const MOST_VALIDATED: usize = 64;

/// A checkpoint's metadata.
#[derive(Serialize, Deserialize)]
struct About {
    settings: Settings,
    data: String,
    position: Position,
}

struct StageRecipe {
    settings: Settings,
    examples: Arc<Examples>,
    stage_step: StageStep,
    runner: StageRunner,
    sheet: PathBuf,
}

fn checkpoint_kind(stage: Stage) -> String {
    format!("{} checkpoint", stage.name())
}

/// Trains until the end or until it is stopped, in `out`. Nothing of the run is written until everything has been checked.
pub fn train(trainer: &StageTrainer<'_>, stage: Stage, material: Material<'_>, out: &Path) -> Result<Ending> {
    let StageTrainer { device, progress, stop, .. } = *trainer;
    let settings = trainer.settings(stage, out)?;
    let name = material.name;
    let resuming = out.join(CONFIG).exists();
    let claimed = resuming.then(|| RunFolder::claim(out, true)).transpose()?;
    let examples = Arc::new(Examples::new(stage, material, settings.size, settings.seed.into(), progress)?);
    let model = StageModel::blank(stage, settings.form(), device)?;
    let mut stage_step = StageStep::new(&model, &settings)?;
    let mut position = Position::default();
    if out.join(CHECKPOINT).exists() {
        let file = TensorFile::open(&out.join(CHECKPOINT))?;
        let about: About = file.about(&checkpoint_kind(stage))?;
        require_same(&settings, &about.settings, "start a new run")?;
        if about.data != examples.fingerprint() {
            return Err(Error::file(name, "is not the data that the run began with, so it cannot resume"));
        }
        stage_step.restore(&file)?;
        position = about.position;
        progress.note(&format!("resuming after step {}", position.step));
    }
    let is_saved = out.join(MODEL).exists();
    if is_saved && position.step < settings.schedule().steps {
        return Err(Error::file(
            out,
            "holds a finished model, and not the checkpoint that made it; choose another --out",
        ));
    }
    let runner = StageRunner::new(&model, settings.precision)?;
    let folder = claimed.map_or_else(|| RunFolder::claim(out, false), Ok)?;
    if !resuming {
        write_text(&folder.file(CONFIG), &toml::to_string(&settings).at(&folder.file(CONFIG))?)?;
    }
    let size = settings.size;
    let precision = settings.precision;
    let images = examples.chips.items.len();
    progress.note(&format!("training the {} at {size} in {precision}, on {images} images", stage.name()));
    let schedule = settings.schedule();
    let mut recipe = StageRecipe { settings, examples, stage_step, runner, sheet: folder.file(SHEET) };
    if crate::train::epochs::train(&mut recipe, schedule, &mut position, &folder, stop, progress)?
        == Ending::Interrupted
    {
        return Ok(Ending::Interrupted);
    }
    if !is_saved {
        model.save(&folder.file(MODEL))?;
    }
    recipe.write_scores(&folder.file(SCORES), progress)?;
    progress.note(&format!("wrote {} and {}", folder.file(MODEL).display(), recipe.sheet.display()));
    Ok(Ending::Finished)
}

impl StageRecipe {
    fn write_scores(&self, path: &Path, progress: &dyn Progress) -> Result<()> {
        let examples = &self.examples;
        let mut splits = serde_json::Map::new();
        for (split, items) in [("validation", &examples.validation), ("test", &examples.test)] {
            let measures = scores(examples.stage, &self.runner, &spread(items, usize::MAX), progress)?;
            if !measures.is_empty() {
                let line: String = measures.iter().map(|(name, value)| format!("  {name} {value:.3}")).collect();
                progress.note(&format!("{split}, {} images:{line}", items.len()));
                let entries = measures.into_iter().map(|(name, value)| (name, value.into()));
                splits.insert(
                    split.into(),
                    serde_json::Value::Object(
                        [("images".into(), items.len().into())].into_iter().chain(entries).collect(),
                    ),
                );
            }
        }
        if splits.is_empty() { Ok(()) } else { write_text(path, &serde_json::to_string_pretty(&splits).at(path)?) }
    }
}

impl Recipe for StageRecipe {
    type Batch = Vec<Vec<f32>>;
    const HEADLINES: &[&str] = &["loss", "iou", "psnr", "composite_psnr", "transfer_psnr"];

    fn epoch_shape(&self) -> (u64, u64) {
        (self.settings.steps_per_epoch(), self.settings.batch)
    }

    fn batches(&self, epoch: u64, skip: u64) -> impl Iterator<Item = Result<Self::Batch>> + use<> {
        let (steps, batch) = self.epoch_shape();
        let examples = self.examples.clone();
        Prefetch::new(
            (epoch * steps + skip..(epoch + 1) * steps)
                .map(move |step| examples.batch(step * batch..(step + 1) * batch)),
            3,
        )
    }

    fn step(&mut self, batch: &Self::Batch, _next: Option<&Self::Batch>, step: u64, rate: f64) -> Result<Measures> {
        self.stage_step.step(batch, step, rate)
    }

    fn validate(&mut self, progress: &dyn Progress) -> Result<Measures> {
        let Examples { stage, renders, validation, chips, .. } = &*self.examples;
        let shown = [&renders.items, validation].into_iter().find(|items| !items.is_empty()).unwrap_or(&chips.items);
        write_samples(&self.sheet, *stage, &self.runner, shown)?;
        let measures = scores(*stage, &self.runner, &spread(validation, MOST_VALIDATED), progress)?;
        Ok(measures.into_iter().map(|(name, value)| (format!("val_{name}"), value)).collect())
    }

    fn save_checkpoint(&self, path: &Path, position: &Position) -> Result<()> {
        let about =
            About { settings: self.settings.clone(), data: self.examples.fingerprint(), position: position.clone() };
        TensorFile::save(
            path,
            &checkpoint_kind(self.examples.stage),
            &about,
            &self.stage_step.tensors()?,
            &Default::default(),
        )
    }
}
