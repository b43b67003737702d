//! Boxes on scenes, from any of the formats that people and detectors write. The format is told by content.

mod chips;
mod coco;
mod geojson;
mod json;
mod lines;
mod matching;
mod names;
mod scene_column;
mod shape;
mod table;
mod xml;

pub use chips::{Cut, Cutter};
pub use matching::{Job, Jobs, Paths};
pub use shape::{Located, Shape};

use crate::data::naturally;
use crate::error::{AtPath, Error, Result};
use crate::files::decode_within;
use rayon::prelude::*;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use walkdir::WalkDir;

const MAX_MEBIBYTES: u64 = 256;
const MAX_COLUMNS: usize = 256;
const EXTENSIONS: [&str; 6] = ["txt", "csv", "tsv", "xml", "json", "geojson"];
/// Labelling tools leave these among the labels.
const NOT_LABELS: [&str; 3] = ["classes.txt", "labels.txt", "notes.json"];
/// The titles that a class's column may have, best first.
const CLASS_TITLES: [&str; 4] = ["label", "class", "category", "name"];

/// One box, with all that its file says of it.
#[derive(Clone, Debug)]
pub struct Label {
    pub file: Arc<Path>,
    pub line: u64,
    /// Its place among the boxes of its file.
    pub number: usize,
    /// Or what is wrong with it, which does not stop the others.
    pub shape: std::result::Result<Shape, String>,
    pub class: Option<String>,
    /// A cell for each of [`Labels::columns`].
    pub others: Vec<String>,
    /// What its file calls its scene, if it names one.
    scene: String,
    /// The width and height that its file gives the scene.
    scene_sides: Option<[usize; 2]>,
}

impl Label {
    fn new(file: &Arc<Path>, line: u64, shape: std::result::Result<Shape, String>) -> Self {
        let file = file.clone();
        Self { file, line, number: 0, shape, class: None, others: Vec::new(), scene: String::new(), scene_sides: None }
    }

    /// Its line and its file, for messages.
    pub fn origin(&self) -> String {
        format!("line {} of {}", self.line, self.file.display())
    }
}

/// How a file says which scene each box is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    /// The file is of one scene, and has its name.
    Stem,
    /// Each box names its own.
    Row,
    /// It is a table without a `path` column, and one of the others may name them.
    UnknownColumn,
    /// The boxes are on a map.
    Place,
}

/// One file's boxes.
struct LabelFile {
    path: Arc<Path>,
    naming: Naming,
    /// The titles of its boxes' other cells.
    columns: Vec<String>,
    rows: Vec<Label>,
}

/// Where the labels are, and what helps to read them.
#[derive(Clone, Default)]
pub struct Source {
    /// Files, folders of them, or `-` for standard input.
    pub paths: Vec<PathBuf>,
    /// Gives names to classes that the labels number.
    pub class_names: Option<PathBuf>,
    /// The COCO file that lists the images of a detector's results.
    pub coco_images: Option<PathBuf>,
}

/// All the boxes of a command.
pub struct Labels {
    /// The titles of what passes through to the results.
    pub columns: Vec<String>,
    files: Vec<LabelFile>,
    /// The folders that they were found in. There are none for a file that was named itself.
    folders: Vec<PathBuf>,
}

fn read_text(path: &Path) -> Result<String> {
    let (text, is_malformed) = match path.as_os_str() == "-" {
        true => decode_within(std::io::stdin().lock(), path, MAX_MEBIBYTES)?,
        false => decode_within(File::open(path).at(path)?, path, MAX_MEBIBYTES)?,
    };
    if is_malformed { Err(Error::file(path, "is not UTF-8 text; save it as UTF-8")) } else { Ok(text) }
}

/// A text's lines, trimmed, however they end.
fn trimmed_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r')).map(str::trim)
}

/// A column's title in lower case, and without what stands between its words.
fn plain_title(title: &str) -> String {
    title.to_lowercase().replace([' ', '_', '-', '(', ')', '\u{a0}'], "")
}

fn class_column(titles: &[String]) -> Option<usize> {
    CLASS_TITLES.iter().find_map(|wanted| titles.iter().position(|title| plain_title(title) == *wanted))
}

impl LabelFile {
    fn read(path: &Path, source: &Source) -> Result<Self> {
        let text = read_text(path)?;
        let path: Arc<Path> = path.into();
        let mut file = match text.trim_start().chars().next() {
            Some('{' | '[') => json::read(&path, &text, source)?,
            Some('<') => xml::read(&path, &text)?,
            _ => table::read(&path, &text)?.map_or_else(|| lines::read(&path, &text), Ok)?,
        };
        file.rows.iter_mut().enumerate().for_each(|(number, row)| row.number = number);
        Ok(file)
    }

    /// Stands for a file of a folder that cannot be read, so that only its own scene fails.
    fn unreadable(path: &Path, error: Error) -> Self {
        let path: Arc<Path> = path.into();
        let cause = if let Error::File { cause, .. } = error { cause } else { error.to_string() };
        let rows = vec![Label::new(&path, 1, Err(format!("the file {cause}")))];
        Self { path, naming: Naming::Stem, columns: Vec::new(), rows }
    }
}

fn label_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "__MACOSX")
    };
    let tree = WalkDir::new(folder).follow_links(true).sort_by(|a, b| naturally(a.file_name(), b.file_name()));
    let mut files = Vec::new();
    for entry in tree.into_iter().filter_entry(is_shown) {
        let entry = entry.at(folder)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_other = NOT_LABELS.contains(&&*name) || name.starts_with("readme") || name.ends_with(".aux.xml");
        let has_extension = name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
        if entry.file_type().is_file() && has_extension && !is_other {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Of a YOLO data set, each folder of images with the folder of labels beside it. Empty for any other folder.
pub fn yolo_folders(root: &Path) -> Vec<[PathBuf; 2]> {
    let parents = ["", "train", "val", "valid", "test"].map(|split| root.join(split));
    let pairs = parents.into_iter().map(|parent| ["images", "labels"].map(|name| parent.join(name)));
    pairs.filter(|pair| pair.iter().all(|folder| folder.is_dir())).collect()
}

impl Labels {
    pub fn read(source: &Source) -> Result<Self> {
        let mut labels = Self { columns: Vec::new(), files: Vec::new(), folders: Vec::new() };
        for path in &source.paths {
            if !path.is_dir() {
                labels.files.push(LabelFile::read(path, source)?);
                continue;
            }
            let read = |path: &PathBuf| {
                LabelFile::read(path, source).unwrap_or_else(|error| LabelFile::unreadable(path, error))
            };
            labels.files.par_extend(label_files(path)?.par_iter().map(read));
            labels.folders.push(path.clone());
        }
        if labels.files.is_empty() {
            return Err(Error::file(
                &source.paths[0],
                format!("holds no label files, which end in {}", EXTENSIONS.join(", ")),
            ));
        }
        names::apply(&mut labels.files, source.class_names.as_deref())?;
        labels.share_columns()?;
        Ok(labels)
    }

    /// Gives every file the columns of them all.
    fn share_columns(&mut self) -> Result<()> {
        let mut places = HashMap::new();
        for file in &self.files {
            for title in &file.columns {
                if *places.entry(title.clone()).or_insert(self.columns.len()) == self.columns.len() {
                    self.columns.push(title.clone());
                }
            }
            if self.columns.len() > MAX_COLUMNS {
                return Err(Error::file(&file.path, format!("is over the limit of {MAX_COLUMNS} columns")));
            }
        }
        for file in &mut self.files {
            for row in &mut file.rows {
                let own = std::mem::replace(&mut row.others, vec![String::new(); self.columns.len()]);
                file.columns.iter().zip(own).for_each(|(title, cell)| row.others[places[title]] = cell);
            }
            file.columns = self.columns.clone();
        }
        Ok(())
    }

    pub fn rows(&self) -> impl Iterator<Item = &Label> {
        self.files.iter().flat_map(|file| &file.rows)
    }
}
