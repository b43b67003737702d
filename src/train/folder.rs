//! The folder of a run.

use crate::error::{AtPath, Error, Result};
use crate::files::{PARTIAL_PREFIX, read_lossily};
use crate::report::{Findings, Scores};
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

pub const CONFIG: &str = "config.toml";
pub const CHECKPOINT: &str = "checkpoint.safetensors";
pub const METRICS: &str = "metrics.csv";
pub const MODEL: &str = "model.safetensors";
pub const PREDICTIONS: &str = "predictions.csv";
pub const REPORT: &str = "report.html";
pub const SCORES: &str = "scores.json";
pub const SHEET: &str = "sheet.png";
pub const SPLIT: &str = "split.csv";
/// What scoring a model writes. `scores.json` is written last, so a run that has it is complete.
pub const RESULTS: [&str; 3] = [SCORES, PREDICTIONS, REPORT];

/// A run replaces its results, so a file of the user's own must not stand under one of their names.
pub(super) fn require_own_results(folder: &Path) -> Result<()> {
    let are_scores = |text: &str| serde_json::from_str::<BTreeMap<String, Scores>>(text).is_ok();
    for (name, is_ours) in [(SCORES, &are_scores as &dyn Fn(&str) -> bool), (PREDICTIONS, &Findings::are_predictions)] {
        let path = folder.join(name);
        if path.exists() && !is_ours(&read_lossily(&path, 1024)?.0) {
            return Err(Error::file(&path, "was not written by this run, which needs its name; move it"));
        }
    }
    Ok(())
}

/// Held by one process at a time.
pub struct RunFolder {
    path: PathBuf,
    _lock: File,
}

impl RunFolder {
    /// Refuses a folder that holds a run, unless that is to be resumed.
    pub fn check(path: &Path, resume: bool) -> Result<()> {
        if path.exists() && !path.is_dir() {
            return Err(Error::file(path, "is not a folder"));
        }
        let taken = [CONFIG, CHECKPOINT, MODEL, METRICS, PREDICTIONS, REPORT, SCORES, SHEET, SPLIT]
            .into_iter()
            .find(|name| path.join(name).exists());
        match taken {
            // The config is written first, so any run has one.
            Some(CONFIG) if resume => Ok(()),
            Some(CONFIG) => {
                Err(Error::file(path, "already holds a run; go on with it by --resume, or choose another --out"))
            }
            Some(name) => {
                Err(Error::file(path, format!("already holds a {name} but no run to resume; choose another --out")))
            }
            None => Ok(()),
        }
    }

    /// Makes or locks the folder, and clears away what a killed process was writing.
    pub fn claim(path: &Path, resume: bool) -> Result<Self> {
        fs::create_dir_all(path).at(path)?;
        let lock = File::open(path).at(path)?;
        // Some network file systems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::file(path, "another process is training in it"));
        }
        Self::check(path, resume)?;
        for entry in fs::read_dir(path).at(path)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
                fs::remove_file(entry.path()).at(&entry.path())?;
            }
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Removes those of the files that are there.
    pub fn discard(&self, names: &[&str]) -> Result<()> {
        let mut paths = names.iter().map(|name| self.file(name)).filter(|path| path.exists());
        paths.try_for_each(|path| fs::remove_file(&path).at(&path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}
