//! Reads each job's chips, a bounded number at a time.

use super::inputs::Job;
use c2net::Error;
use c2net::data::{BoxFrame, Boxes, Reading, Scene, letterbox};
use rayon::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

/// What one line of output is about.
pub struct Item {
    /// Of its image, among those of all shards.
    pub position: usize,
    pub path: PathBuf,
    /// Its place in the boxes file.
    pub row: Option<usize>,
    pub chip: Result<Vec<u8>, String>,
    /// For GeoJSON: its outline, and the coordinate system's name.
    pub place: Option<([[f64; 2]; 5], String)>,
}

#[derive(Clone)]
pub struct Reader {
    pub size: usize,
    pub reading: Reading,
    pub boxes: Option<Arc<Boxes>>,
    pub box_frame: Option<BoxFrame>,
    pub placed: bool,
    /// The most items in a batch.
    pub batch: usize,
}

fn path_and_cause(error: Error) -> (PathBuf, String) {
    match error {
        Error::File { path, cause } => (path, cause),
        other => (PathBuf::new(), other.to_string()),
    }
}

fn open(image: c2net::Result<PathBuf>) -> (PathBuf, Result<Scene, String>) {
    let opened = image.and_then(|path| Ok((Scene::open(&path)?, path))).map_err(path_and_cause);
    opened.map_or_else(|(path, cause)| (path, Err(cause)), |(scene, path)| (path, Ok(scene)))
}

impl Reader {
    fn item(&self, position: usize, (path, scene): &(PathBuf, Result<Scene, String>), row: Option<usize>) -> Item {
        let (mut place, cause) = (None, |error| path_and_cause(error).1);
        let chip = scene.as_ref().map_err(String::clone).and_then(|scene| {
            let window = match self.boxes.as_ref().zip(row) {
                Some((boxes, row)) => scene.window(&boxes.rows[row].region.clone()?, self.box_frame).map_err(cause)?,
                None => scene.whole(),
            };
            if self.placed {
                place =
                    Some(scene.placement().map(|placement| (placement.ring(window), placement.system)).map_err(cause)?);
            }
            Ok(letterbox(&scene.read(window, &self.reading).map_err(cause)?, self.size))
        });
        Item { position, path: path.clone(), row, chip, place }
    }

    /// Whole images are decoded side by side. With boxes, one image is open at a time, and its boxes are.
    pub fn batches(&self, jobs: Vec<(usize, Job)>) -> Box<dyn Iterator<Item = Vec<Item>> + Send> {
        if self.boxes.is_none() {
            return Box::new(std::iter::once(
                jobs.into_par_iter().map(|(position, job)| self.item(position, &open(job.image), None)).collect(),
            ));
        }
        let reader = self.clone();
        Box::new(jobs.into_iter().flat_map(move |(position, Job { image, rows })| {
            let failed_alone = (image.is_err() && rows.is_empty()).then_some(None);
            let (reader, opened, rows) =
                (reader.clone(), open(image), rows.into_iter().map(Some).chain(failed_alone).collect::<Vec<_>>());
            (0..rows.len()).step_by(reader.batch).map(move |first| {
                rows[first..].par_iter().take(reader.batch).map(|&row| reader.item(position, &opened, row)).collect()
            })
        }))
    }
}
