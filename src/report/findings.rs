//! What a model made of one split: all that a report shows, in memory that hardly grows with the split.

use super::{Scores, unseen};
use crate::Result;
use crate::data::{Duplicate, ModelReadings, Origin, Sample, SampleReader, Survey, near_duplicates};
use crate::files::{csv_text, path_text, write_atomically};
use crate::inference::{Runner, best, softmax};
use crate::models::{Architecture, Classifier};
use crate::progress::Progress;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// The images whose embeddings are mapped, and whose attention is drawn.
const MOST_MAPPED: usize = 1500;
const MOST_ATTENDED: usize = 8;
const PREDICTION_TITLES: [&str; 5] = ["path", "label", "probability", "duplicate_of", "true_label"];

pub(super) enum Duplicates {
    /// For each image, its likeness and the training file that it is of.
    Found(Vec<Option<(Duplicate, PathBuf)>>),
    /// They could not be looked for, for this reason.
    Unknown(String),
}

/// A model's answers on one split, with their scores.
pub struct Findings<'a> {
    pub scores: Scores,
    pub(super) model: &'a Architecture,
    /// Those that were scored.
    pub(super) samples: Vec<Sample>,
    root: &'a Path,
    /// What to call an image in place of its path from the root, such as its scene and its box.
    pub origins: HashMap<PathBuf, String>,
    pub(super) readings: ModelReadings,
    /// The class of each sample, and its probability.
    pub(super) answers: Vec<(usize, f32)>,
    /// Of some samples, each with its place. They are empty for a runner without details.
    pub(super) embeddings: Vec<(usize, Vec<f32>)>,
    pub(super) attention: Vec<(usize, Vec<f32>)>,
    pub(super) attention_shape: [usize; 2],
    pub(super) duplicates: Duplicates,
}

/// Keeps the `row` of sample `at` if that belongs to an even spread of `most` of all `count` samples.
fn keep(kept: &mut Vec<(usize, Vec<f32>)>, row: &[f32], at: usize, [most, count]: [usize; 2]) {
    if !row.is_empty() && at * most % count < most {
        kept.push((at, row.to_vec()));
    }
}

impl<'a> Findings<'a> {
    /// Files are named by their paths from `root`.
    pub fn gather(
        model: &'a Classifier,
        runner: &mut Runner,
        reader: SampleReader,
        samples: &[Sample],
        root: &'a Path,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let architecture = model.architecture();
        let temperature = if runner.averages_views() { 1.0 } else { architecture.temperature() };
        let mut answers = Vec::new();
        let mut embeddings = Vec::new();
        let mut attention = Vec::new();
        let mut shares = vec![0.0; architecture.classes.len()];
        let origins = runner.run_samples(samples, &reader, "scoring", progress, |outputs| {
            keep(&mut embeddings, outputs.embedding, answers.len(), [MOST_MAPPED, samples.len()]);
            keep(&mut attention, outputs.attention, answers.len(), [MOST_ATTENDED, samples.len()]);
            softmax(outputs.logits, temperature, &mut shares);
            let class = best(outputs.logits);
            answers.push((class, shares[class]));
        })?;
        let is_skipped: Vec<bool> = origins.iter().map(|&origin| reader.skips(origin)).collect();
        let samples = unseen(samples, &is_skipped);
        let mut scores =
            Scores::new(architecture, &samples, &answers.iter().map(|answer| answer.0).collect::<Vec<_>>());
        let learnt = origins.iter().filter(|&&origin| origin == Origin::Training).count();
        scores.training_images_left_out = origins.len() - samples.len();
        scores.training_images_scored = reader.record.is_some().then_some(learnt - scores.training_images_left_out);
        let attention_shape = model.attention_shape();
        let duplicates = Duplicates::Unknown("no training split was given".into());
        Ok(Self {
            scores,
            model: architecture,
            samples,
            root,
            origins: HashMap::new(),
            readings: reader.readings,
            answers,
            embeddings,
            attention,
            attention_shape,
            duplicates,
        })
    }

    /// Takes the samples that the model `learnt` from out of the scores.
    pub fn leave_out(&mut self, learnt: &[bool]) {
        let predictions: Vec<usize> = self.answers.iter().map(|answer| answer.0).collect();
        self.scores = Scores::of_unseen(self.model, &self.samples, &predictions, learnt);
    }

    /// What keeps it from looking is told in the report, which is worth having without them.
    pub fn look_for_duplicates(&mut self, training: &[Sample], progress: &dyn Progress) {
        if !training.is_empty() {
            let survey =
                |samples| Ok(Survey::of(samples, &self.readings, "looking for duplicates", progress)?.thumbnails);
            let found: Result<_> =
                survey(&self.samples).and_then(|queries| Ok(near_duplicates(&queries, &survey(training)?)));
            let named =
                |found: Option<Duplicate>| found.map(|duplicate| (duplicate, training[duplicate.of].path.clone()));
            self.duplicates = match found {
                Ok(found) => Duplicates::Found(found.into_iter().map(named).collect()),
                Err(error) => Duplicates::Unknown(error.to_string()),
            };
        }
    }

    pub(super) fn name(&self, path: &Path) -> String {
        let path = path.strip_prefix(self.root).unwrap_or(path);
        self.origins.get(path).cloned().unwrap_or_else(|| path_text(path))
    }

    pub(super) fn is_right(&self, sample: usize) -> bool {
        self.answers[sample].0 == self.samples[sample].label
    }

    /// Whether [`Findings::write_predictions`] wrote this text.
    pub fn are_predictions(text: &str) -> bool {
        // Earlier releases wrote all but the last column.
        [4, 5].iter().any(|&columns| text.lines().next() == Some(&PREDICTION_TITLES[..columns].join(",")))
    }

    /// A row for each image: its path, the folder's name of its predicted class, the training image that it nearly duplicates,
    /// and its true class.
    pub fn write_predictions(&self, path: &Path) -> Result<()> {
        write_atomically(path, |file| {
            let mut csv = csv::Writer::from_writer(file);
            csv.write_record(PREDICTION_TITLES)?;
            for (at, (sample, &(class, probability))) in self.samples.iter().zip(&self.answers).enumerate() {
                let twin = if let Duplicates::Found(found) = &self.duplicates { found[at].as_ref() } else { None };
                let twin = twin.map(|(_, path)| self.name(path)).unwrap_or_default();
                let cells = [
                    &self.name(&sample.path),
                    &self.model.classes[class],
                    &format!("{probability:.4}"),
                    &twin,
                    &self.model.classes[sample.label],
                ];
                csv.write_record(cells.map(|cell| csv_text(cell).into_owned()))?;
            }
            csv.flush()
        })
    }
}
