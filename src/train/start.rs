//! The settings and the weights that a run starts with.

use super::folder::CONFIG;
use super::settings::to_table;
use super::{Request, Settings, Splits};
use crate::data::{ChipSet, Imagery, Reading, Scene, is_synthetic, read_class_names};
use crate::engine::Device;
use crate::error::{AtPath, Error, Result};
use crate::files::{printable, read_text, write_text};
use crate::models::{Architecture, Classifier, FRM_PREFIX, TensorFile};
use crate::progress::Progress;
use std::collections::HashSet;
use std::path::Path;
use toml::Table;

/// What was given, and how the data's chips were cut if `chips` made them. Their pixels cannot be read in another way now.
fn with_chip_settings(request: &Request<'_>) -> Result<Table> {
    let Some(set) = ChipSet::of(request.data)? else { return Ok(request.given.clone()) };
    let mut cut_with = to_table(&set.reading)?;
    cut_with.insert("margin".into(), set.margin.into());
    let given = Settings::default().with(&request.given)?;
    if given.reading().or(set.reading) != set.reading || given.margin.is_some_and(|margin| margin != set.margin) {
        let cause = "was cut with another --margin, --bands, --range or --nodata; leave those out, or cut it again";
        return Err(Error::file(request.data, cause));
    }
    Ok(request.given.clone().into_iter().chain(cut_with).collect())
}

/// `recorded` is a checkpoint's. What the folder's config says, neither that nor an option may contradict. The precision
/// is settled, so that it is recorded.
pub fn settings(request: &Request<'_>, recorded: Option<&Settings>, device: &Device) -> Result<Settings> {
    let config = request.out.join(CONFIG);
    let mut written = if config.exists() { Settings::read_config(&config)? } else { Table::new() };
    let mut given = with_chip_settings(request)?;
    for table in [&mut written, &mut given] {
        table.retain(|key, value| key != "precision" || value.as_str() != Some("auto"));
    }
    let settings = match recorded {
        Some(recorded) => recorded.clone(),
        None => Settings::resolve(&given.clone().into_iter().chain(written.clone()).collect())?,
    };
    for table in [&written, &given] {
        settings.with(table)?.require_unchanged(&settings)?;
    }
    Ok(Settings { precision: settings.precision.for_training(device)?.into(), ..settings })
}

/// Makes the config hold every setting. One that was written by hand keeps its text.
pub fn complete_config(path: &Path, settings: &Settings) -> Result<()> {
    let text = if path.exists() { read_text(path)? } else { String::new() };
    let written: Table = text.parse().at(path)?;
    let line = |(key, value): (&String, &toml::Value)| format!("{key} = {value}\n");
    let missing: String = to_table(settings)?.iter().filter(|(key, _)| !written.contains_key(*key)).map(line).collect();
    match (text.is_empty(), missing.is_empty()) {
        (true, _) => write_text(path, &toml::to_string(settings).at(path)?),
        (false, false) => write_text(path, &format!("{text}\n{missing}")),
        (false, true) => Ok(()),
    }
}

/// The model of `--init`.
pub struct Parent {
    file: TensorFile,
    architecture: Architecture,
}

impl Parent {
    pub fn open(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        Ok(Self { architecture: Architecture::of(&file)?, file })
    }

    /// Its way of reading images, if the new ones are like its own.
    pub fn reading_for(&self, splits: &Splits) -> Reading {
        if let Some(set) = &splits.chip_set {
            return set.reading;
        }
        let real = splits.train.iter().find(|sample| !is_synthetic(&sample.path));
        let first = real.and_then(|sample| Scene::open(&sample.path).ok());
        let is_alike = first.is_some_and(|scene| self.architecture.remembered().remembers(scene.imagery()));
        if is_alike { self.architecture.reading } else { Reading::default() }
    }

    /// A run has one way of reading, so what it would inherit must suit all of its images, or none.
    pub fn require_one_reading(&self, given: Reading, imagery: &[Imagery], data: &Path) -> Result<()> {
        let readings = self.architecture.remembered();
        let alike = imagery.iter().filter(|&&imagery| readings.remembers(imagery)).count();
        if given.or(readings.remembered) == given || alike == 0 || alike == imagery.len() {
            return Ok(());
        }
        let remedy = "give its --bands, --range and --nodata yourself if they suit them all";
        Err(Error::file(data, format!("holds files like those that --init was trained on, and others; {remedy}")))
    }

    /// A class that it lacks goes by its folder's name.
    fn class_names(&self, classes: &[String]) -> Result<Option<Vec<String>>> {
        let Some(theirs) = &self.architecture.class_names else { return Ok(None) };
        let found = self.architecture.find_classes(classes).into_iter().zip(classes);
        let names: Vec<String> =
            found.map(|(class, folder)| class.map_or(folder, |class| &theirs[class]).clone()).collect();
        let mut seen = HashSet::new();
        match names.iter().find(|name| !seen.insert(*name)) {
            Some(name) => {
                Err(self.file.error(format!("would name two folders \"{name}\"; merge them, or give --class-names")))
            }
            None => Ok(Some(names)),
        }
    }

    fn changes(&self, ours: &Architecture) -> String {
        let found = self.architecture.find_classes(&ours.classes);
        let list = |verb: &str, labels: &[String], wanted: &dyn Fn(usize) -> bool| {
            let names: Vec<String> =
                (0..labels.len()).filter(|&class| wanted(class)).map(|class| printable(&labels[class])).collect();
            format!("classes {verb}: {}", if names.is_empty() { "none".into() } else { names.join(", ") })
        };
        [
            list("kept", ours.labels(), &|class| found[class].is_some()),
            list("added", ours.labels(), &|class| found[class].is_none()),
            list("dropped", self.architecture.labels(), &|class| !found.contains(&Some(class))),
        ]
        .join("\n")
    }
}

pub fn model(
    settings: &Settings,
    splits: &Splits,
    parent: Option<&Parent>,
    device: &Device,
    offline: bool,
    progress: &dyn Progress,
) -> Result<Classifier> {
    let classes = &splits.classes;
    let own_names = splits.chip_set.as_ref().and_then(|set| set.class_names(classes));
    let class_names = match (&settings.class_names, parent) {
        (Some(path), _) => Some(read_class_names(path, classes)?),
        (None, Some(parent)) => parent.class_names(classes)?.or(own_names),
        (None, None) => own_names,
    };
    let mut model =
        Classifier::random(settings.architecture(classes.to_vec(), class_names), device, settings.seed.into())?;
    if let Some(parent) = parent {
        if !model.start_from(&parent.file)? {
            progress.note("the model of --init has another form of head, so only its backbone is used");
        }
        progress.note(&parent.changes(model.architecture()));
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
