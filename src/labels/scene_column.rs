//! Finding the input that a label names, and the column of a table that names them.

use super::{Label, LabelFile, plain_title};
use crate::{Error, Result};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

/// A title of such a column is one of these, alone or with one of the endings.
const SUBJECTS: [&str; 4] = ["file", "image", "img", "scene"];
const ENDINGS: [&str; 6] = ["", "name", "path", "id", "file", "filename"];
/// A class may well have the name of an input.
const CLASS_TITLES: [&str; 3] = ["label", "class", "category"];
pub const NOT_AN_INPUT: &str = "is not among the inputs";

pub type Found = std::result::Result<usize, &'static str>;

/// The input images, indexed by the names that a boxes file may call them.
pub struct Inputs<'a> {
    by_file: HashMap<PathBuf, usize>,
    /// Each is under its name, and under that less its extension.
    by_name: HashMap<&'a OsStr, Vec<(usize, &'a Path)>>,
}

/// The same for every way to one folder's entry. Two links to one file stay two scenes, as each has labels of its own.
fn entry_of(path: &Path) -> Option<PathBuf> {
    Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

impl<'a> Inputs<'a> {
    pub fn new(images: &'a [Result<PathBuf>]) -> Self {
        let mut by_file = HashMap::new();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        let paths = images.iter().enumerate().filter_map(|(index, image)| Some((index, image.as_ref().ok()?)));
        for (index, path) in paths.clone() {
            if *by_file.entry(entry_of(path).unwrap_or(path.clone())).or_insert(index) == index {
                for name in path.file_name().into_iter().chain(path.extension().and(path.file_stem())) {
                    by_name.entry(name).or_default().push((index, path.as_path()));
                }
            }
        }
        // A label may also name the file that an input links to.
        for (index, target) in paths.filter_map(|(index, path)| Some((index, path.canonicalize().ok()?))) {
            by_file.entry(target).or_insert(index);
        }
        Self { by_file, by_name }
    }

    /// A path is taken from the working folder or from the boxes file's own, or else as the end of one image's path, with
    /// or without its extension.
    pub fn find(&self, text: &str, labels: &Path) -> Found {
        let path: PathBuf =
            Path::new(&text.replace('\\', "/")).components().filter(|part| *part != Component::CurDir).collect();
        let places = [path.clone(), labels.with_file_name(&path)];
        let input_at = |place: &PathBuf| {
            self.by_file.get(&entry_of(place)?).or_else(|| self.by_file.get(&place.canonicalize().ok()?)).copied()
        };
        let mut found: Vec<usize> = places.iter().filter_map(input_at).collect();
        found.dedup();
        if found.is_empty() {
            let named = path.file_name().and_then(|name| self.by_name.get(name)).into_iter().flatten();
            let fits = |image: &Path| image.ends_with(&path) || image.with_extension("").ends_with(&path);
            found.extend(named.filter(|(_, image)| fits(image)).map(|&(index, _)| index));
        }
        match found[..] {
            [index] => Ok(index),
            [] => Err(NOT_AN_INPUT),
            _ => Err("fits several of the inputs; give more of its path"),
        }
    }
}

/// The column of a table that names each box's scene, by its place among the other cells.
#[derive(Clone, Copy)]
pub struct SceneColumn(usize);

impl SceneColumn {
    pub fn cell(self, row: &Label) -> &str {
        &row.others[self.0]
    }

    /// The input that each row names.
    fn images(self, boxes: &LabelFile, inputs: &Inputs<'_>) -> Vec<Found> {
        let mut known = HashMap::new();
        let find = |row| *known.entry(self.cell(row)).or_insert_with_key(|cell| inputs.find(cell, &boxes.path));
        boxes.rows.iter().map(find).collect()
    }

    fn title(self, boxes: &LabelFile) -> &str {
        &boxes.columns[self.0]
    }

    fn all(boxes: &LabelFile) -> Vec<Self> {
        (0..boxes.columns.len()).map(Self).collect()
    }

    /// Whether its title or its cells say that it holds images.
    fn looks_right(self, boxes: &LabelFile) -> bool {
        let title = plain_title(self.title(boxes));
        let is_usual =
            SUBJECTS.iter().any(|subject| title.strip_prefix(subject).is_some_and(|rest| ENDINGS.contains(&rest)));
        is_usual || boxes.rows.iter().any(|row| image::ImageFormat::from_path(self.cell(row)).is_ok())
    }

    pub fn by_looks(boxes: &LabelFile) -> Option<Self> {
        Self::all(boxes).into_iter().find(|column| column.looks_right(boxes))
    }

    /// The column that names the most inputs, or else one that looks as if it names other images.
    pub fn find(boxes: &LabelFile, inputs: &Inputs<'_>) -> Result<Option<Self>> {
        let ambiguous = |cause: String| Error::file(&boxes.path, format!("{cause}; call the scenes' column path"));
        let is_class = |column: &Self| CLASS_TITLES.contains(&&*plain_title(column.title(boxes)));
        let has_looks = Self::by_looks(boxes).is_some();
        let mut naming = Vec::new();
        for column in Self::all(boxes).into_iter().filter(|column| !is_class(column)) {
            let is_numeric = boxes.rows.iter().all(|row| column.cell(row).parse::<f64>().is_ok());
            let images = column.images(boxes, inputs);
            let is_doubtful = is_numeric && !column.looks_right(boxes);
            let named = images.iter().filter(|&&found| found != Err(NOT_AN_INPUT)).count();
            if is_doubtful && !has_looks && named == images.len() && named > 0 && inputs.by_file.len() > 1 {
                return Err(ambiguous(format!(
                    "the numbers under {} may or may not name the inputs",
                    column.title(boxes)
                )));
            }
            naming.extend((named > 0 && !is_doubtful).then_some((named, column, images)));
        }
        naming.sort_by_key(|(named, ..)| std::cmp::Reverse(*named));
        let Some(((_, best, images), others)) = naming.split_first() else { return Ok(Self::by_looks(boxes)) };
        let contradicts = |other: &[Found]| images.iter().zip(other).any(|(a, b)| a.is_ok() && b.is_ok() && a != b);
        match others.iter().find(|(.., other)| contradicts(other)) {
            Some((_, other, _)) => {
                Err(ambiguous(format!("{} and {} name different inputs", best.title(boxes), other.title(boxes))))
            }
            None => Ok(Some(*best)),
        }
    }
}
