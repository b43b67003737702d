//! The images of a run, checked and divided.

use crate::data::{ChipSet, ClassFolders, DataSet, Digest, Imagery, Reading, Sample, Survey};
use crate::data::{hold_out, hold_out_scenes, is_cut_chip, is_synthetic};
use crate::error::{AtPath, Error, Result};
use crate::files::{csv_text, path_text, printable, write_atomically};
use crate::progress::Progress;
use std::path::{Path, PathBuf};

/// The classes, and the samples of each split.
pub struct Splits {
    pub root: PathBuf,
    /// Whether the root holds the splits' folders, and not the classes'.
    pub is_split: bool,
    /// Only a data set that was cut from scenes has it.
    pub chip_set: Option<ChipSet>,
    pub classes: Vec<String>,
    pub train: Vec<Sample>,
    pub validation: Vec<Sample>,
    pub test: Vec<Sample>,
}

/// What decoding the images showed.
pub struct Contents {
    /// It changes when the training or validation images do.
    pub fingerprint: String,
    /// The kinds of file among those.
    pub imagery: Vec<Imagery>,
    pub train: Vec<Digest>,
    pub validation: Vec<Digest>,
    pub test: Vec<Digest>,
}

/// Those that are not `held`, and those that are.
fn part<T>(items: Vec<T>, held: &[bool]) -> (Vec<T>, Vec<T>) {
    let mut held = held.iter();
    items.into_iter().partition(|_| held.next() != Some(&true))
}

/// Takes the empty folders that `out` lies in for no classes. A run's folder is never read, so it must hold no images.
fn make_room(split: &mut ClassFolders, root: &Path, out: &Path) -> Result<()> {
    let real = |path: &Path| path.canonicalize().ok();
    let existing = std::path::absolute(out).at(out)?.ancestors().find_map(real).unwrap_or_default();
    let holds_out = |name: &str| real(&split.folder.join(name)).is_some_and(|class| existing.starts_with(class));
    split.classes.retain(|(name, images)| !images.is_empty() || !holds_out(name));
    let inside =
        real(out).zip(real(root)).and_then(|(out, real_root)| Some(root.join(out.strip_prefix(real_root).ok()?)));
    let mut images = split.classes.iter().flat_map(|(_, images)| images);
    match inside.filter(|inside| inside != root).and_then(|inside| images.find(|image| image.starts_with(&inside))) {
        Some(image) => Err(Error::file(out, format!("holds {} of the data; choose another --out", image.display()))),
        None => Ok(()),
    }
}

impl Splits {
    /// Lists the images without opening any. `out` is the folder that will be written.
    pub fn list(root: &Path, out: &Path, progress: &dyn Progress) -> Result<Self> {
        let mut data = DataSet::read(root)?;
        data.unused
            .iter()
            .for_each(|folder| progress.note(&format!("{} is not a split, and is not used", folder.display())));
        for split in [&mut data.train, &mut data.validation, &mut data.test].into_iter().flatten() {
            make_room(split, root, out)?;
        }
        let train = data.train.ok_or("has no train folder").at(root)?;
        if let Some((name, _)) = train.classes.iter().find(|(_, images)| images.is_empty()) {
            return Err(Error::file(&train.folder.join(name), "holds no images; every class needs one to train on"));
        }
        let classes = train.names();
        if classes.len() < 2 {
            return Err(Error::file(&train.folder, "holds one class, and a classifier needs two"));
        }
        let samples = |split: Option<ClassFolders>| {
            let Some(split) = split else { return Ok(Vec::new()) };
            let labels = split.names().iter().map(|name| classes.iter().position(|class| class == name)).collect();
            split.samples(labels, "the training split")
        };
        let train = samples(Some(train))?;
        let validation = samples(data.validation)?;
        let test = samples(data.test)?;
        Ok(Self {
            root: root.to_owned(),
            is_split: data.is_split,
            chip_set: ChipSet::of(root)?,
            classes,
            train,
            validation,
            test,
        })
    }

    /// Decodes every image, and holds out a validation split if there is none.
    pub fn check_and_divide(
        &mut self,
        reading: &Reading,
        fraction: f64,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Contents> {
        let survey = Survey::of(
            &[&self.train[..], &self.validation, &self.test].concat(),
            reading,
            "checking images",
            progress,
        )?;
        let fingerprint = survey.fingerprint(&[&self.train[..], &self.validation].concat());
        let mut imagery = self.chip_set.as_ref().map_or(Vec::new(), |set| set.imagery.clone());
        for (sample, kind) in self.train.iter().chain(&self.validation).zip(&survey.imagery) {
            if !imagery.contains(kind) && !is_synthetic(&sample.path) && !is_cut_chip(&sample.path) {
                imagery.push(*kind);
            }
        }
        let mut train = survey.digests;
        let mut validation = train.split_off(self.train.len());
        let test = validation.split_off(self.validation.len());
        if self.validation.is_empty() {
            let is_from_scenes = self.train.iter().any(|sample| is_cut_chip(&sample.path));
            let held = match is_from_scenes {
                true => hold_out_scenes(&self.train, fraction, seed),
                false => hold_out(&self.train, &survey.thumbnails, fraction, seed, progress),
            };
            if is_from_scenes && fraction > 0.0 && !held.contains(&true) {
                progress.note("no whole scene can be held out, so there is no validation");
            }
            (self.train, self.validation) = part(std::mem::take(&mut self.train), &held);
            (train, validation) = part(train, &held);
        }
        Ok(Contents { fingerprint, imagery, train, validation, test })
    }

    pub fn named(&self) -> [(&'static str, &[Sample]); 3] {
        [("train", &self.train), ("val", &self.validation), ("test", &self.test)]
    }

    /// A table of the images in each class.
    pub fn counts(&self, labels: &[String]) -> String {
        let labels: Vec<String> = labels.iter().map(|label| printable(label)).collect();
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

    /// The text of `split.csv`.
    pub fn csv(&self) -> Vec<u8> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let mut write = |cells: [&str; 3]| csv.write_record(cells).expect("memory takes any row");
        write(["path", "label", "split"]);
        for (split, samples) in self.named() {
            for sample in samples {
                let path = path_text(sample.path.strip_prefix(&self.root).unwrap_or(&sample.path));
                write([&csv_text(&path), &csv_text(&self.classes[sample.label]), split]);
            }
        }
        csv.into_inner().expect("memory takes any row")
    }

    pub fn write_csv(&self, path: &Path) -> Result<()> {
        write_atomically(path, |file| file.write_all(&self.csv()))
    }
}
