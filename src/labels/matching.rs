//! Giving each box to the scene that it is in.

use super::geojson::Atlas;
use super::scene_column::{Found, Inputs, NOT_AN_INPUT, SceneColumn};
use super::{Label, LabelFile, Labels, Naming, Shape};
use crate::progress::Progress;
use crate::{Error, Result};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Image files, or why an input gave none.
pub type Paths = Box<dyn Iterator<Item = Result<PathBuf>> + Send>;
pub type Jobs = Box<dyn Iterator<Item = Job> + Send>;

/// One image with its boxes, or why there is none.
pub struct Job {
    pub image: Result<PathBuf>,
    pub labels: Vec<Arc<Label>>,
}

/// The boxes of each image, and those of none.
struct Matches<'a> {
    inputs: Inputs<'a>,
    images: &'a [Result<PathBuf>],
    by_image: Vec<Vec<Arc<Label>>>,
    strays: Vec<Job>,
    /// The files of a folder whose scenes are not among the inputs.
    unmatched_files: usize,
}

impl Matches<'_> {
    fn add(&mut self, row: Label, found: Found) {
        match found {
            Ok(image) => self.by_image[image].push(row.into()),
            Err(cause) => {
                let cause = row.checked_shape().map_or_else(|own| own, |_| format!("{cause} ({})", row.origin()));
                let scene = if row.scene.is_empty() { &row.file } else { Path::new(&row.scene) };
                self.strays.push(Job { image: Err(Error::file(scene, cause)), labels: vec![row.into()] });
            }
        }
    }

    fn add_by_row(&mut self, file: LabelFile) {
        let mut known = HashMap::new();
        for row in file.rows {
            let found = *known.entry(row.scene.clone()).or_insert_with_key(|scene| self.inputs.find(scene, &file.path));
            self.add(row, found);
        }
    }

    /// The scene of a file that is named after it.
    fn scene_of(&self, file: &LabelFile, folders: &[PathBuf]) -> Found {
        let bare = file.path.with_extension("");
        // In a YOLO data set, the scene has the same path under `images`.
        let mut parts: Vec<_> = bare.iter().collect();
        if let Some(labels) = parts.iter_mut().rfind(|part| **part == "labels") {
            *labels = "images".as_ref();
        }
        let mirrored: PathBuf = parts.into_iter().collect();
        let below = folders.iter().find_map(|folder| bare.strip_prefix(folder).ok());
        let names = [
            Some(&*mirrored),
            below,
            bare.file_name().map(Path::new),
            file.rows.first().map(|row| Path::new(&row.scene)),
        ];
        let mut found =
            names.into_iter().flatten().map(|name| self.inputs.find(&name.to_string_lossy(), Path::new("")));
        let is_lone_pair = folders.is_empty() && matches!(self.images, [Ok(_)]);
        found.find(|&found| found != Err(NOT_AN_INPUT)).unwrap_or(if is_lone_pair { Ok(0) } else { Err(NOT_AN_INPUT) })
    }

    fn add_by_stem(&mut self, file: LabelFile, folders: &[PathBuf]) -> Result<()> {
        match self.scene_of(&file, folders) {
            Err(NOT_AN_INPUT) if folders.is_empty() => {
                return Err(Error::file(
                    &file.path,
                    "is of one scene, and no input has its name; give that scene alone",
                ));
            }
            Err(NOT_AN_INPUT) => self.unmatched_files += 1,
            found => file.rows.into_iter().for_each(|row| self.add(row, found)),
        }
        Ok(())
    }

    /// An outline goes to every scene that it lies in.
    fn add_by_place(&mut self, rows: Vec<Label>) {
        let atlas = Atlas::new(&rows);
        let mut is_placed = vec![false; rows.len()];
        for (labels, image) in self.by_image.iter_mut().zip(self.images) {
            match image.as_ref().map(|image| atlas.within(image)) {
                Ok(Ok(found)) => {
                    for (place, outline) in found {
                        is_placed[place] = true;
                        labels.push(Label { shape: Ok(Shape::Placed(outline)), ..rows[place].clone() }.into());
                    }
                }
                Ok(Err(error)) => self.strays.push(Job { image: Err(error), labels: Vec::new() }),
                Err(_) => {}
            }
        }
        for (row, _) in rows.into_iter().zip(is_placed).filter(|(_, is_placed)| !is_placed) {
            self.add(row, Err("has an outline that lies in none of the inputs"));
        }
    }
}

impl LabelFile {
    fn shared_rows(self) -> Result<Vec<Arc<Label>>> {
        if self.rows.iter().any(|row| row.shape == Ok(Shape::Whole)) {
            return Err(Error::file(
                &self.path,
                "has no columns of a box, and none that names the inputs; call that one path",
            ));
        }
        Ok(self.rows.into_iter().map(Arc::new).collect())
    }
}

impl Labels {
    /// A job for each image that has boxes, in order, and then one for each box whose scene is none of them.
    /// `is_streamed` images are not waited for unless a column looks as if it names them.
    pub fn jobs(mut self, images: Paths, is_streamed: bool, progress: &dyn Progress) -> Result<Jobs> {
        let is_lone_table =
            matches!(&self.files[..], [file] if file.naming == Naming::UnknownColumn) && self.folders.is_empty();
        let for_every_image = |images: Paths, file: LabelFile| -> Result<Jobs> {
            let labels = file.shared_rows()?;
            Ok(Box::new(
                images.map(move |image| Job { labels: if image.is_ok() { labels.clone() } else { Vec::new() }, image }),
            ))
        };
        if is_lone_table && is_streamed && SceneColumn::by_looks(&self.files[0]).is_none() {
            return for_every_image(images, self.files.remove(0));
        }

        let images: Vec<_> = images.collect();
        let by_image = vec![Vec::new(); images.len()];
        let mut matches =
            Matches { inputs: Inputs::new(&images), images: &images, by_image, strays: Vec::new(), unmatched_files: 0 };
        let file_count = self.files.len();
        let mut on_the_map = Vec::new();
        for mut file in self.files {
            if file.naming == Naming::UnknownColumn
                && let Some(column) = SceneColumn::find(&file, &matches.inputs)?
            {
                file.rows.iter_mut().for_each(|row| row.scene = column.cell(row).into());
                file.naming = Naming::Row;
            }
            match file.naming {
                Naming::UnknownColumn if is_lone_table => return for_every_image(Box::new(images.into_iter()), file),
                Naming::UnknownColumn | Naming::Stem => matches.add_by_stem(file, &self.folders)?,
                Naming::Row => matches.add_by_row(file),
                Naming::Place => on_the_map.extend(file.rows),
            }
        }
        if !on_the_map.is_empty() {
            matches.add_by_place(on_the_map);
        }
        let Matches { by_image, strays, unmatched_files, .. } = matches;
        if unmatched_files == file_count && images.iter().any(Result::is_ok) {
            return Err(Error::file(&self.folders[0], "holds no label file that has the name of an input"));
        } else if unmatched_files > 0 {
            progress.note(&format!(
                "{unmatched_files} of the {file_count} label files have the name of no input, and are passed over"
            ));
        }
        let jobs = images.into_iter().zip(by_image).map(|(image, labels)| Job { image, labels });
        Ok(Box::new(jobs.filter(|job| job.image.is_err() || !job.labels.is_empty()).chain(strays)))
    }
}
