//! How a data set's chips were cut from their scenes. A model that learns from them reads scenes in the same way.

use super::{Imagery, Reading};
use crate::error::{AtPath, Result};
use crate::files::{read_text, write_text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

const FILE: &str = "chips.json";

/// The contents of `chips.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChipSet {
    pub margin: f64,
    pub reading: Reading,
    /// The kinds of file that the scenes were.
    pub imagery: Vec<Imagery>,
    /// By its folder, each class whose own name cannot be a folder's.
    pub names: BTreeMap<String, String>,
}

impl ChipSet {
    /// `None` for a data set that `chips` did not write.
    pub fn of(root: &Path) -> Result<Option<Self>> {
        let path = root.join(FILE);
        path.is_file().then(|| serde_json::from_str(&read_text(&path)?).at(&path)).transpose()
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        let path = root.join(FILE);
        write_text(&path, &(serde_json::to_string_pretty(self).at(&path)? + "\n"))
    }

    /// The display names of these folders, if any has one.
    pub fn class_names(&self, folders: &[String]) -> Option<Vec<String>> {
        let name = |folder| self.names.get(folder).unwrap_or(folder).clone();
        (!self.names.is_empty()).then(|| folders.iter().map(name).collect())
    }
}
