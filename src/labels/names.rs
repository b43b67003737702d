//! Names for classes that the labels only number.

use super::{LabelFile, Shape, class_column};
use crate::data::read_class_names;
use crate::error::{AtPath, Result};
use crate::files::read_text;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use yaml_rust2::{Yaml, YamlLoader};

/// From a label file up to its data set's root, as in `labels/train/a.txt`.
const FOLDERS_SEARCHED: usize = 3;

type Names = HashMap<String, String>;

fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Ultralytics' `names` is a list, or a map from the numbers.
fn from_yaml(path: &Path, text: &str) -> Result<Names> {
    let documents = YamlLoader::load_from_str(text).at(path)?;
    let names: Option<Names> = match documents.first().map(|document| &document["names"]) {
        Some(Yaml::Array(list)) => {
            (0..).zip(list).map(|(class, name): (u32, _)| Some((class.to_string(), scalar(name)?))).collect()
        }
        Some(Yaml::Hash(map)) => map.iter().map(|(class, name)| scalar(class).zip(scalar(name))).collect(),
        _ => None,
    };
    names.ok_or("has no list or map of names").at(path)
}

fn read(path: &Path, classes: &BTreeSet<String>) -> Result<Names> {
    let text = read_text(path)?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if extension == "yaml" || extension == "yml" {
        return from_yaml(path, &text);
    }
    let is_row =
        |line: &str| line.split_once([',', ';', '\t']).is_some_and(|(first, _)| classes.contains(first.trim()));
    if extension == "csv" || text.lines().any(is_row) {
        let classes: Vec<String> = classes.iter().cloned().collect();
        return Ok(classes.iter().cloned().zip(read_class_names(path, &classes)?).collect());
    }
    let lines = (0..).zip(super::trimmed_lines(text.trim_end()));
    lines
        .map(|(class, name): (u32, _)| Some((class.to_string(), name.to_owned())).filter(|_| !name.is_empty()))
        .collect::<Option<_>>()
        .ok_or("has a blank line, so its names cannot be numbered")
        .at(path)
}

/// The file of names nearest to a file of YOLO labels.
fn beside(labels: &LabelFile) -> Option<PathBuf> {
    labels.rows.iter().find(|row| matches!(row.shape, Ok(Shape::Fractions(_))))?;
    let path = std::path::absolute(&labels.path).ok()?;
    let folders = path.ancestors().skip(1).take(FOLDERS_SEARCHED);
    let names = ["data.yaml", "data.yml", "dataset.yaml", "classes.txt"];
    folders.flat_map(|folder| names.map(|name| folder.join(name))).find(|path| path.is_file())
}

/// Renames the classes by the `given` file, or for YOLO by the one beside the labels.
pub fn apply(files: &mut [LabelFile], given: Option<&Path>) -> Result<()> {
    let classes = files.iter().flat_map(|file| &file.rows).filter_map(|row| row.class.clone()).collect();
    let mut known = HashMap::new();
    for file in files {
        let Some(source) = given.map(Path::to_owned).or_else(|| beside(file)) else { continue };
        if !known.contains_key(&source) {
            known.insert(source.clone(), read(&source, &classes)?);
        }
        let column = class_column(&file.columns);
        for row in &mut file.rows {
            let Some(class) = &row.class else { continue };
            let Some(name) = known[&source].get(class) else {
                row.shape = Err(format!("{} has no name for the class {class}", source.display()));
                continue;
            };
            if let Some(cell) = column.and_then(|column| row.others.get_mut(column)) {
                cell.clone_from(name);
            }
            row.class = Some(name.clone());
        }
    }
    Ok(())
}
