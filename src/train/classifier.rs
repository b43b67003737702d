//! How a classifier is trained, calibrated and scored.

use super::checkpoint::{About, Checkpoint};
use super::epochs::{Measures, Position, Recipe};
use super::folder::{PREDICTIONS, REPORT, RESULTS, RunFolder, SCORES, SPLIT, require_own_results};
use super::mixup;
use super::sampling::epoch_order;
use super::start::{self, Parent};
use super::{Request, Settings, Splits, TrainingStep};
use crate::data::{Prefetch, Reading, Sample, SampleReader, read_chips};
use crate::engine::Device;
use crate::engine::nn::Parameter;
use crate::engine::random::Stream;
use crate::error::{AtPath, Error, Result};
use crate::files::{path_text, write_text};
use crate::inference::{LEAST_TO_CALIBRATE, Runner, RunnerOptions, Scorer};
use crate::models::Classifier;
use crate::progress::Progress;
use crate::report::{Findings, History, Report, Scores, unseen};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::Path;

/// A classifier with its data, its training step and its validation.
pub struct ClassifierRecipe {
    pub settings: Settings,
    pub splits: Splits,
    data_name: String,
    fingerprint: String,
    /// Whether the model learns from each image of the validation split, and of the test split.
    learnt: [Vec<bool>; 2],
    /// The validation images that it does not learn from.
    unseen: Vec<Sample>,
    pub model: Classifier,
    batch: usize,
    step: TrainingStep,
    next_is_loaded: bool,
    runner: Runner,
    reader: SampleReader,
}

impl ClassifierRecipe {
    pub fn new(
        request: &Request<'_>,
        settings: Settings,
        checkpoint: Option<&Checkpoint>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut splits = Splits::list(request.data, request.out, progress)?;
        let parent = settings.init.as_deref().filter(|_| checkpoint.is_none()).map(Parent::open).transpose()?;
        let given = settings.reading();
        let inherited = parent.as_ref().map(|parent| parent.reading_for(&splits));
        let settings = settings.with_reading(given.or(inherited.unwrap_or_default()));
        let mut model = match checkpoint {
            Some(checkpoint) => Classifier::blank(checkpoint.about.model.clone(), device)?,
            None => start::model(&settings, &splits, parent.as_ref(), device, request.offline, progress)?,
        };
        let contents =
            splits.check_and_divide(&settings.reading(), settings.val_fraction, settings.seed.into(), progress)?;
        let parent = parent.filter(|_| splits.chip_set.is_none());
        parent.map_or(Ok(()), |parent| parent.require_one_reading(given, &contents.imagery, request.data))?;
        if let Some(Checkpoint { about, .. }) = checkpoint {
            if about.data != contents.fingerprint || about.model.classes != splits.classes {
                return Err(Error::file(request.data, "is not the data that the run began with, so it cannot resume"));
            }
            model.training_images = about.training_images.clone();
        }
        if settings.reading() != Reading::default() {
            model.set_imagery(contents.imagery);
        }
        let earlier = model.training_images.take().unwrap_or_default();
        let record = model.training_images.insert(earlier.iter().chain(contents.train).collect());
        let learnt: [Vec<bool>; 2] = [contents.validation, contents.test]
            .map(|images| images.into_iter().map(|image| record.contains(image)).collect());
        progress.note(&splits.counts(model.architecture().labels()));
        for (name, learnt) in ["validation", "test"].into_iter().zip(&learnt) {
            if let copies @ 1.. = learnt.iter().filter(|&&learnt| learnt).count() {
                progress.note(&format!(
                    "{copies} of the {} {name} images copy training images, and are not scored",
                    learnt.len()
                ));
            }
        }

        let batch = settings.batch.min(splits.train.len());
        let unseen = unseen(&splits.validation, &learnt[0]);
        let step = TrainingStep::new(&model, &settings, batch)?;
        // A larger batch would only take longer to compile.
        let options = RunnerOptions {
            precision: settings.precision,
            details: true,
            max_batch: 16,
            ..RunnerOptions::for_device(device)
        };
        let runner = Runner::new(&model, options)?;
        let reader = SampleReader::new(model.architecture().readings(settings.reading())?);
        let fingerprint = contents.fingerprint;
        let recipe = Self {
            settings,
            splits,
            data_name: path_text(request.data_name),
            fingerprint,
            learnt,
            unseen,
            model,
            batch,
            step,
            next_is_loaded: false,
            runner,
            reader,
        };
        checkpoint
            .map_or(Ok(()), |checkpoint| checkpoint.file.load_all(&recipe.tensors().iter().collect::<Vec<_>>()))?;
        Ok(recipe)
    }

    /// Checks that the folder's model has the weights that this run ended with. Says whether it is whole; one of an earlier
    /// release is saved again, to gain its calibration and its record of training images.
    pub fn adopt(&mut self, path: &Path, position: &Position) -> Result<bool> {
        let saved = Classifier::open(path, self.model.device())?;
        let mut is_ours = position.history.epochs.len() == self.settings.epochs as usize
            && saved.architecture().classes == self.splits.classes;
        for (theirs, ours) in saved.parameters().iter().zip(self.model.parameters().iter()) {
            is_ours = is_ours && theirs.state.to_vec::<f32>()? == ours.state.to_vec::<f32>()?;
        }
        if !is_ours {
            return Err(Error::file(
                path,
                "is not the model of the checkpoint beside it; move it, or choose another --out",
            ));
        }
        self.model.set_calibration(saved.architecture().calibration);
        Ok(saved.training_images.is_some())
    }

    /// Replaces every result together, so that all of them are of today's test split.
    pub fn report(&mut self, history: &History, folder: &RunFolder, progress: &dyn Progress) -> Result<()> {
        let model = &self.model;
        let splits = &self.splits;
        let mut report =
            Report { model: model.architecture(), data: &self.data_name, history: Some(history), splits: Vec::new() };
        let mut scores = BTreeMap::new();
        let scored = [("Validation", &splits.validation), ("Test", &splits.test)].into_iter().zip(&self.learnt);
        for ((name, samples), learnt) in scored.filter(|(_, learnt)| !learnt.is_empty()) {
            let mut findings =
                Findings::gather(model, &mut self.runner, self.reader.clone(), samples, &splits.root, progress)?;
            findings.leave_out(learnt);
            findings.look_for_duplicates(&splits.train, progress);
            progress.note(&format!("{}: {}", name.to_lowercase(), findings.scores.summary()));
            scores.insert(name.to_lowercase(), findings.scores.clone());
            report.splits.push((name.into(), findings));
        }
        require_own_results(folder.path())?;
        folder.discard(&RESULTS)?;
        splits.write_csv(&folder.file(SPLIT))?;
        if let Some((_, test)) = report.splits.last().filter(|_| !splits.test.is_empty()) {
            test.write_predictions(&folder.file(PREDICTIONS))?;
        }
        report.write(&folder.file(REPORT))?;
        write_text(&folder.file(SCORES), &serde_json::to_string(&scores).at(&folder.file(SCORES))?)
    }

    /// Fits the temperature and the novelty threshold on the validation images.
    pub fn calibrate(&mut self, progress: &dyn Progress) -> Result<()> {
        let samples = &self.unseen;
        let mut logits = Vec::new();
        let mut embeddings = Vec::new();
        self.runner.run_samples(samples, &self.reader, "calibrating", progress, |outputs| {
            logits.extend(outputs.logits);
            embeddings.extend(outputs.embedding);
        })?;
        let labels: Vec<usize> = samples.iter().map(|sample| sample.label).collect();
        let calibration = Scorer::of(&self.model)?.calibrate(&logits, &embeddings, &labels);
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
    /// Pixels, labels, and the share of each image that mixup left it.
    type Batch = (Vec<u8>, Vec<u32>, f32);
    const HEADLINES: &[&str] = &["loss", "train_accuracy", "val_accuracy", "val_average_accuracy"];

    /// A short last batch is dropped; the shuffle makes it other images each epoch.
    fn epoch_shape(&self) -> (u64, u64) {
        ((self.splits.train.len() / self.batch) as u64, self.batch as u64)
    }

    fn batches(&self, epoch: u64, skip: u64) -> impl Iterator<Item = Result<Self::Batch>> + use<> {
        let stream = Stream::new(self.settings.seed.into()).named("order").branch(epoch);
        let order = epoch_order(&self.splits.train, self.settings.balance, stream);
        let size = self.settings.size;
        let batches: Vec<Vec<Sample>> =
            order.chunks_exact(self.batch).skip(skip as usize).map(<[Sample]>::to_vec).collect();
        let reading = self.settings.reading();
        let (steps, _) = self.epoch_shape();
        let all_steps = steps * u64::from(self.settings.epochs);
        let shares: Vec<f32> =
            (skip..steps).map(|step| mixup::own_share(&self.settings, epoch * steps + step, all_steps)).collect();
        let read = move |(batch, share): (Vec<Sample>, f32)| {
            let mut chips = vec![0; 3 * size * size * batch.len()];
            let paths = batch.par_iter().map(|sample| sample.path.as_path());
            if let Some(error) = read_chips(paths, size, &reading, &mut chips).into_iter().next() {
                return Err(error);
            }
            Ok((
                mixup::blend(chips, batch.len(), share),
                batch.iter().map(|sample| sample.label as u32).collect(),
                share,
            ))
        };
        Prefetch::new(batches.into_iter().zip(shares).map(read), 3)
    }

    fn step(
        &mut self,
        (chips, labels, own_share): &Self::Batch,
        next: Option<&Self::Batch>,
        step: u64,
        rate: f64,
    ) -> Result<Measures> {
        if !std::mem::replace(&mut self.next_is_loaded, next.is_some()) {
            self.step.load(chips)?;
        }
        self.step.own_share = *own_share;
        self.step.start(labels, step, rate)?;
        next.map_or(Ok(()), |(chips, ..)| self.step.load(chips))?;
        self.step.measures()
    }

    fn validate(&mut self, progress: &dyn Progress) -> Result<Measures> {
        let samples = &self.unseen;
        let predictions = self.runner.predict(samples, &self.reader, "validating", progress)?;
        let scores = Scores::new(self.model.architecture(), samples, &predictions);
        let measures = [("val_accuracy", scores.overall_accuracy), ("val_average_accuracy", scores.average_accuracy)];
        Ok(measures.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }

    fn save_checkpoint(&self, path: &Path, position: &Position) -> Result<()> {
        let model = self.model.architecture().clone();
        let settings = self.settings.clone();
        let data = self.fingerprint.clone();
        let training_images = self.model.training_images.clone();
        About { model, settings, data, position: position.clone(), training_images }.save(path, &self.tensors())
    }
}
