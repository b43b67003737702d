//! The images of a run, checked and divided.

use crate::data::{ClassFolders, DataSet, Reading, Sample, Survey, hold_out};
use crate::error::{AtPath, Error, Result};
use crate::files::{csv_text, write_atomically};
use crate::progress::Progress;
use std::path::{Path, PathBuf};

pub struct Splits {
    pub root: PathBuf,
    /// Whether the root holds the splits' folders, and not the classes'.
    pub is_split: bool,
    pub classes: Vec<String>,
    pub train: Vec<Sample>,
    pub validation: Vec<Sample>,
    pub test: Vec<Sample>,
}

impl Splits {
    /// Lists the images without opening any.
    pub fn list(root: &Path, progress: &dyn Progress) -> Result<Self> {
        let data = DataSet::read(root)?;
        data.unused
            .iter()
            .for_each(|folder| progress.note(&format!("{} is not a split, and is not used", folder.display())));
        let train = data.train.ok_or("has no train folder").at(root)?;
        if let Some((name, _)) = train.classes.iter().find(|(_, images)| images.is_empty()) {
            return Err(Error::file(&train.folder.join(name), "holds no images; every class needs one to train on"));
        }
        let classes: Vec<String> = train.classes.iter().map(|(name, _)| name.clone()).collect();
        if classes.len() < 2 {
            return Err(Error::file(&train.folder, "holds one class, and a classifier needs two"));
        }
        let samples = |split: Option<ClassFolders>| {
            split.map_or(Ok(Vec::new()), |split| split.samples(&classes, "the training split"))
        };
        let (train, validation, test) = (samples(Some(train))?, samples(data.validation)?, samples(data.test)?);
        Ok(Self { root: root.to_owned(), is_split: data.is_split, classes, train, validation, test })
    }

    /// Decodes every image, and holds out a validation split if there is none. Returns the training data's fingerprint.
    pub fn check_and_divide(
        &mut self,
        reading: &Reading,
        fraction: f64,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<String> {
        let survey = Survey::of(
            &[&self.train[..], &self.validation, &self.test].concat(),
            reading,
            "checking images",
            progress,
        )?;
        let fingerprint = survey.fingerprint(&[&self.train[..], &self.validation].concat());
        if self.validation.is_empty() {
            let mut held = hold_out(&self.train, &survey, fraction, seed).into_iter();
            (self.validation, self.train) = self.train.drain(..).partition(|_| held.next() == Some(true));
        }
        Ok(fingerprint)
    }

    pub fn named(&self) -> [(&'static str, &[Sample]); 3] {
        [("train", &self.train), ("val", &self.validation), ("test", &self.test)]
    }

    /// A table of the images in each class.
    pub fn counts(&self, labels: &[String]) -> String {
        let width = labels.iter().map(|label| label.chars().count()).fold(5, usize::max);
        let line = |label: &str, cells: [String; 3]| {
            format!("{label:<width$}{}", cells.map(|cell| format!("{cell:>7}")).concat())
        };
        let count = |class| {
            self.named().map(|(_, samples)| samples.iter().filter(|sample| sample.label == class).count().to_string())
        };
        let mut lines = vec![line("class", self.named().map(|(name, _)| name.into()))];
        lines.extend(labels.iter().enumerate().map(|(class, label)| line(label, count(class))));
        lines.push(line("all", self.named().map(|(_, samples)| samples.len().to_string())));
        lines.join("\n")
    }

    pub fn write_csv(&self, path: &Path) -> Result<()> {
        write_atomically(path, |file| {
            let mut csv = csv::Writer::from_writer(file);
            csv.write_record(["path", "label", "split"])?;
            for (split, samples) in self.named() {
                for sample in samples {
                    let path = sample.path.strip_prefix(&self.root).unwrap_or(&sample.path).to_string_lossy();
                    csv.write_record([&*csv_text(&path), &*csv_text(&self.classes[sample.label]), split])?;
                }
            }
            csv.flush()
        })
    }
}
