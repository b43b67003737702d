//! Many runs under one resumable command, as `ablate` and `compare` make them.

use super::folder::{CHECKPOINT, SCORES};
use super::settings::to_table;
use super::{Ending, Request, Settings, Training, require_same};
use crate::data::DataSet;
use crate::engine::Device;
use crate::error::AtPath;
use crate::files::{read_text, read_text_within, require_empty, write_text};
use crate::progress::Progress;
use crate::report::Scores;
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use toml::Table;

const MARK: &str = "ablation.toml";

/// A folder of runs that differ only in a few settings and in their seeds.
pub struct Series<'a> {
    request: Request<'a>,
    first_seed: u32,
}

impl<'a> Series<'a> {
    /// `request.out` is new, or holds runs on the same data with the same settings.
    pub fn open(request: Request<'a>) -> Result<Self> {
        let settings = Settings::resolve(&request.given)?;
        let mark = request.out.join(MARK);
        let data = DataSet::read(request.data)?;
        if data.test.is_none() && data.validation.is_none() && settings.val_fraction == 0.0 {
            return Err(Error::file(request.data, "has no test or val folder to score; give a --val-fraction above 0"));
        }
        let series = Self { request, first_seed: settings.seed };
        match mark.exists() {
            true => require_same(&series.description()?, &read_text(&mark)?.parse().at(&mark)?, "choose another --out"),
            false => require_empty(series.request.out),
        }?;
        Ok(series)
    }

    fn description(&self) -> Result<Table> {
        let data = self.request.data.canonicalize().at(self.request.data)?;
        let mut settings = self.request.given.clone();
        settings.insert("data".into(), data.to_string_lossy().as_ref().into());
        Ok(settings)
    }

    /// The scores of each split, by its name, after training the variant `name` with its `changes`, unless that is done.
    /// `None` if it was stopped.
    pub fn scores(
        &self,
        name: &str,
        changes: Table,
        repeat: u32,
        device: &Device,
        stop: &AtomicBool,
        progress: &dyn Progress,
    ) -> Result<Option<BTreeMap<String, Scores>>> {
        let seed = self.first_seed.wrapping_add(repeat);
        let folder = self.request.out;
        let out = &folder.join(name).join(format!("seed-{seed}"));
        let mut given = self.request.given.clone();
        given.extend(changes);
        given.insert("seed".into(), seed.into());
        // Every setting is named, so that a finished run with the defaults of another release is not taken for this one.
        let given = to_table(&Settings::resolve(&given)?)?;
        let scores = out.join(SCORES);
        let checkpoint = out.join(CHECKPOINT);
        if !scores.exists() {
            progress.note(&format!("training {name} with seed {seed}"));
        }
        if let Some(training) =
            Training::prepare(&Request { out, given, resume: true, ..self.request }, device, progress)?
        {
            write_text(&folder.join(MARK), &self.description()?.to_string())?;
            if training.run(stop, progress)? == Ending::Interrupted {
                return Ok(None);
            }
            // Dozens of them would fill a disk.
            std::fs::remove_file(&checkpoint).at(&checkpoint)?;
        }
        serde_json::from_str(&read_text_within(&scores, 64)?).map(Some).at(&scores)
    }
}
