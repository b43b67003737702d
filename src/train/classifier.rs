//! A classifier's run, from a data set to a model file and its report.

use super::epochs::{self, Ending, Measures, Position, Recipe};
use super::folder::{CHECKPOINT, CONFIG, MODEL, PREDICTIONS, REPORT, RunFolder, SCORES, SPLIT};
use super::sampling::epoch_order;
use super::splits::Splits;
use super::{Settings, TrainingStep};
use crate::classifier::{Judge, LEAST_TO_CALIBRATE, Session, SessionOptions};
use crate::data::{Prefetch, Sample, read_chips, read_class_names};
use crate::engine::Device;
use crate::engine::nn::Parameter;
use crate::engine::random::Stream;
use crate::error::{AtPath, Error, Result};
use crate::models::{Architecture, FRM_PREFIX, Model, TensorFile};
use crate::progress::Progress;
use crate::report::{Findings, History, Report, Scores};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;

const CHECKPOINT_KIND: &str = "checkpoint";

pub struct Request<'a> {
    pub data: &'a Path,
    pub out: &'a Path,
    /// The settings that the user gave, by the names in [`Settings`].
    pub given: toml::Table,
    pub resume: bool,
    pub offline: bool,
}

/// A checkpoint's metadata.
#[derive(Serialize, Deserialize)]
struct About {
    model: Architecture,
    settings: Settings,
    data: String,
    position: Position,
}

/// A run that is ready to start, with its data checked, its weights loaded and its folder claimed.
pub struct Training {
    recipe: ClassifierRecipe,
    position: Position,
    folder: RunFolder,
}

struct ClassifierRecipe {
    settings: Settings,
    splits: Splits,
    fingerprint: String,
    model: Model,
    batch: usize,
    step: TrainingStep,
    next_is_loaded: bool,
    session: Session,
}

/// A resumed run keeps its own settings. Either way the precision is settled, so that it is recorded.
fn settle_settings(request: &Request<'_>, device: &Device) -> Result<Settings> {
    let config = request.out.join(CONFIG);
    if request.resume && config.exists() {
        let original = Settings::untuned().with(&Settings::read_config(&config)?)?;
        let mut given = request.given.clone();
        given.retain(|key, value| key != "precision" || value.as_str() != Some("auto"));
        original.with(&given)?.require_unchanged(&original)?;
        return Ok(original);
    }
    let settings = Settings::resolve(&request.given)?;
    Ok(Settings { precision: settings.precision.for_training(device)?.into(), ..settings })
}

fn starting_model(
    settings: &Settings,
    classes: &[String],
    device: &Device,
    offline: bool,
    progress: &dyn Progress,
) -> Result<Model> {
    let class_names = settings.class_names.as_ref().map(|path| read_class_names(path, classes)).transpose()?;
    let model = Model::random(settings.architecture(classes.to_vec(), class_names), device, settings.seed.into())?;
    if let Some(init) = &settings.init {
        if !model.start_from(init)? {
            progress.note(&format!("{} has another form of head, so only its backbone is used", init.display()));
        }
    } else if let Some(file) = settings.pretrained_file(offline, progress)? {
        model.load_backbone(&file)?;
    }
    // With zeros for weights, its gate is one half everywhere, which the batch norm after it takes out.
    for refiner in
        model.parameters().iter().filter(|parameter| !settings.frm && parameter.name().starts_with(FRM_PREFIX))
    {
        refiner.state.write(&vec![0.0_f32; refiner.state.spec().elements()])?;
    }
    Ok(model)
}

impl Training {
    /// Nothing is written until everything has been checked.
    pub fn prepare(request: &Request<'_>, device: &Device, progress: &dyn Progress) -> Result<Self> {
        RunFolder::check(request.out, request.resume)?;
        let resuming = request.resume && request.out.join(CONFIG).exists();
        let claimed = resuming.then(|| RunFolder::claim(request.out, true)).transpose()?;
        let (settings, mut splits) = (settle_settings(request, device)?, Splits::list(request.data, progress)?);
        let checkpoint = Some(request.out.join(CHECKPOINT))
            .filter(|path| path.exists())
            .map(|path| TensorFile::open(&path))
            .transpose()?;
        let about = checkpoint.as_ref().map(|file| file.about::<About>(CHECKPOINT_KIND)).transpose()?;
        let model = match &about {
            Some(about) => {
                settings.require_unchanged(&about.settings).and_then(|()| Model::blank(about.model.clone(), device))?
            }
            None => starting_model(&settings, &splits.classes, device, request.offline, progress)?,
        };
        let fingerprint =
            splits.check_and_divide(&settings.reading(), settings.val_fraction, settings.seed.into(), progress)?;
        if about.as_ref().is_some_and(|about| about.data != fingerprint || about.model.classes != splits.classes) {
            return Err(Error::file(request.data, "is not the data that the run began with, so it cannot resume"));
        }
        progress.note(&splits.counts(model.architecture().labels()));

        let batch = settings.batch.min(splits.train.len());
        let step = TrainingStep::new(&model, &settings, batch)?;
        let session = Session::new(
            &model,
            SessionOptions { precision: settings.precision, details: true, ..SessionOptions::default() },
        )?;
        let recipe =
            ClassifierRecipe { settings, splits, fingerprint, model, batch, step, next_is_loaded: false, session };
        if let Some(file) = checkpoint {
            file.load_all(&recipe.tensors().iter().collect::<Vec<_>>())?;
        }
        let folder = claimed.map_or_else(|| RunFolder::claim(request.out, false), Ok)?;
        if !resuming {
            crate::files::write_text(
                &folder.file(CONFIG),
                &toml::to_string(&recipe.settings).at(&folder.file(CONFIG))?,
            )?;
        }
        recipe.splits.write_csv(&folder.file(SPLIT))?;
        let position = about.map(|about| about.position).unwrap_or_default();
        match (request.resume, position.step) {
            (true, 0) => progress.note("there is no checkpoint to resume, so training starts from the beginning"),
            (true, step) => progress.note(&format!("resuming after step {step}")),
            (false, _) => {}
        }
        Ok(Self { recipe, position, folder })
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
        recipe.calibrate(progress)?;
        recipe.model.save(&self.folder.file(MODEL))?;
        recipe.report(&self.position.history, &self.folder, progress)?;
        progress.note(&format!(
            "wrote {} and {}",
            self.folder.file(MODEL).display(),
            self.folder.file(REPORT).display()
        ));
        Ok(Ending::Finished)
    }
}

impl ClassifierRecipe {
    /// `scores.json` comes last, so a run that has it is complete. Where it or `predictions.csv` is there already, it may
    /// be the user's own, and stays.
    fn report(&mut self, history: &History, folder: &RunFolder, progress: &dyn Progress) -> Result<()> {
        let (model, splits) = (&self.model, &self.splits);
        let (mut report, mut scores) =
            (Report { model: model.architecture(), history: Some(history), splits: Vec::new() }, BTreeMap::new());
        for (name, samples) in [("Validation", &splits.validation), ("Test", &splits.test)] {
            if !samples.is_empty() {
                let mut findings = Findings::gather(model, &mut self.session, samples, &splits.root, progress)?;
                findings.look_for_duplicates(&splits.train, progress);
                progress.note(&format!("{}: {}", name.to_lowercase(), findings.scores.summary()));
                if name == "Test" && !folder.file(PREDICTIONS).exists() {
                    findings.write_predictions(&folder.file(PREDICTIONS))?;
                }
                scores.insert(name.to_lowercase(), findings.scores.clone());
                report.splits.push((name.into(), findings));
            }
        }
        report.write(&folder.file(REPORT))?;
        let path = folder.file(SCORES);
        if path.exists() { Ok(()) } else { crate::files::write_text(&path, &serde_json::to_string(&scores).at(&path)?) }
    }

    fn calibrate(&mut self, progress: &dyn Progress) -> Result<()> {
        let (samples, mut logits, mut embeddings) = (&self.splits.validation, Vec::new(), Vec::new());
        self.session.read_and_describe(samples, "calibrating", progress, |batch| {
            logits.extend(batch.logits);
            embeddings.extend(batch.embeddings);
        })?;
        let labels: Vec<usize> = samples.iter().map(|sample| sample.label).collect();
        let calibration = Judge::of(&self.model)?.calibrate(&logits, &embeddings, &labels);
        progress.note(&match calibration {
            Some(found) => format!(
                "calibrated: temperature {:.2}, novelty threshold {:.3}",
                found.temperature, found.novelty_threshold
            ),
            None => format!("not calibrated, which takes {LEAST_TO_CALIBRATE} validation images"),
        });
        self.model.set_calibration(calibration);
        Ok(())
    }

    fn tensors(&self) -> Vec<Parameter> {
        self.model.parameters().iter().cloned().chain(self.step.optimizer().moments()).collect()
    }
}

impl Recipe for ClassifierRecipe {
    /// Pixels and labels.
    type Batch = (Vec<u8>, Vec<u32>);

    /// A short last batch is dropped; the shuffle makes it other images each epoch.
    fn epoch_shape(&self) -> (u64, u64) {
        ((self.splits.train.len() / self.batch) as u64, self.batch as u64)
    }

    fn batches(&self, epoch: u64, skip: u64) -> impl Iterator<Item = Result<Self::Batch>> + use<> {
        let stream = Stream::new(self.settings.seed.into()).named("order").branch(epoch);
        let (order, size) = (epoch_order(&self.splits.train, self.settings.balance, stream), self.settings.size);
        let batches: Vec<Vec<Sample>> =
            order.chunks_exact(self.batch).skip(skip as usize).map(<[Sample]>::to_vec).collect();
        let reading = self.settings.reading();
        let read = move |batch: Vec<Sample>| {
            let chips = read_chips(batch.par_iter().map(|sample| sample.path.as_path()), size, &reading);
            Ok((
                chips.into_iter().collect::<Result<Vec<_>>>()?.concat(),
                batch.iter().map(|sample| sample.label as u32).collect(),
            ))
        };
        Prefetch::new(batches.into_iter().map(read), 3)
    }

    fn step(
        &mut self,
        (chips, labels): &Self::Batch,
        next: Option<&Self::Batch>,
        step: u64,
        rate: f64,
    ) -> Result<Measures> {
        if !std::mem::replace(&mut self.next_is_loaded, next.is_some()) {
            self.step.load(chips)?;
        }
        self.step.start(labels, step, rate)?;
        next.map_or(Ok(()), |(chips, _)| self.step.load(chips))?;
        self.step.measures()
    }

    fn validate(&mut self, progress: &dyn Progress) -> Result<Measures> {
        let samples = &self.splits.validation;
        let scores =
            Scores::new(self.model.architecture(), samples, &self.session.predict(samples, "validating", progress)?);
        let measures = [("val_accuracy", scores.overall_accuracy), ("val_average_accuracy", scores.average_accuracy)];
        Ok(measures.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }

    fn save_checkpoint(&self, path: &Path, position: &Position) -> Result<()> {
        let (model, settings) = (self.model.architecture().clone(), self.settings.clone());
        let about = About { model, settings, data: self.fingerprint.clone(), position: position.clone() };
        TensorFile::save(path, CHECKPOINT_KIND, &about, &self.tensors().iter().collect::<Vec<_>>(), &Default::default())
    }
}
