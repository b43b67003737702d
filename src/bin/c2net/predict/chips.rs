//! Reads each job's chips, a bounded number at a time.

use super::inputs::Job;
use c2net::Error;
use c2net::data::{BoxFrame, Boxes, Crs, ModelReadings, Placement, Ring, Scene, Window, letterbox};
use rayon::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

/// What one line of output is about.
pub struct Item {
    /// Of its image, among those of all shards.
    pub position: usize,
    /// Its place in the output. The boxes of a scene are read in another order.
    pub turn: usize,
    pub path: PathBuf,
    /// Its place in the boxes file.
    pub row: Option<usize>,
    pub chip: Result<Vec<u8>, String>,
    /// For GeoJSON. It is empty for an item that has no place.
    pub outline: Vec<Ring>,
    /// The name of the outline's coordinate system, unless that is GeoJSON's own.
    pub system: Option<String>,
}

#[derive(Clone)]
pub struct Reader {
    pub size: usize,
    pub readings: ModelReadings,
    pub boxes: Option<Arc<Boxes>>,
    pub box_frame: Option<BoxFrame>,
    /// For GeoJSON.
    pub crs: Option<Crs>,
    /// The most items in a batch.
    pub batch: usize,
    /// That of the next item.
    pub turn: usize,
}

struct Opened {
    position: usize,
    path: PathBuf,
    scene: Result<(Scene, Option<Placement>), String>,
}

fn path_and_cause(error: Error) -> (PathBuf, String) {
    match error {
        Error::File { path, cause } => (path, cause),
        other => (PathBuf::new(), other.to_string()),
    }
}

fn cause(error: Error) -> String {
    path_and_cause(error).1
}

impl Reader {
    fn open(&self, position: usize, image: c2net::Result<PathBuf>) -> Opened {
        let opened = image.and_then(|path| {
            let scene = Scene::open(&path)?;
            let placement = self.crs.map(|crs| scene.placement(crs)).transpose()?;
            Ok((path, Ok((scene, placement))))
        });
        let (path, scene) = opened.map_err(path_and_cause).unwrap_or_else(|(path, cause)| (path, Err(cause)));
        Opened { position, path, scene }
    }

    fn window(&self, opened: &Opened, row: Option<usize>) -> Result<Window, String> {
        let (scene, _) = opened.scene.as_ref()?;
        match self.boxes.as_ref().zip(row) {
            Some((boxes, row)) => scene.window(&boxes.rows[row].region.clone()?, self.box_frame).map_err(cause),
            None => Ok(scene.whole()),
        }
    }

    fn item(&self, opened: &Opened, turn: usize, row: Option<usize>) -> Item {
        let mut outline = Vec::new();
        let mut system = None;
        let chip = self.window(opened, row).and_then(|window| {
            let (scene, placement) = opened.scene.as_ref()?;
            if let Some(placement) = placement {
                outline = placement.outline(window)?;
                system = placement.system().map(String::from);
            }
            Ok(letterbox(&scene.read(window, &self.readings).map_err(cause)?, self.size))
        });
        Item { position: opened.position, turn, path: opened.path.clone(), row, chip, outline, system }
    }

    /// From the top of the file down, so that each strip or tile is decoded once.
    fn boxes_of(
        self,
        position: usize,
        image: c2net::Result<PathBuf>,
        mut rows: Vec<(usize, Option<usize>)>,
    ) -> impl Iterator<Item = Vec<Item>> {
        let opened = self.open(position, image);
        rows.sort_by_cached_key(|&(_, row)| self.window(&opened, row).ok().map(|window| window.y));
        let is_sequential = opened.scene.as_ref().is_ok_and(|(scene, _)| scene.is_sequential());
        let least_for_a_thread = if is_sequential { self.batch } else { 1 };
        (0..rows.len()).step_by(self.batch).map(move |first| {
            let batch = rows[first..].par_iter().take(self.batch).with_min_len(least_for_a_thread);
            batch.map(|&(turn, row)| self.item(&opened, turn, row)).collect()
        })
    }

    /// Whole images are decoded side by side. With boxes, one image is open at a time, and its boxes are.
    pub fn batches(&mut self, jobs: Vec<(usize, Job)>) -> Box<dyn Iterator<Item = Vec<Item>> + Send> {
        let reader = self.clone();
        let mut turns = self.turn..;
        let with_turns = |(position, Job { image, rows }): (usize, Job)| {
            let is_alone = rows.is_empty() && (reader.boxes.is_none() || image.is_err());
            let rows = rows.into_iter().map(Some).chain(is_alone.then_some(None));
            (position, image, rows.zip(&mut turns).map(|(row, turn)| (turn, row)).collect::<Vec<_>>())
        };
        let jobs: Vec<_> = jobs.into_iter().map(with_turns).collect();
        self.turn = turns.start;
        if self.boxes.is_none() {
            let items = jobs
                .into_par_iter()
                .map(|(position, image, rows)| self.item(&self.open(position, image), rows[0].0, None));
            return Box::new(std::iter::once(items.collect()));
        }
        Box::new(
            jobs.into_iter().flat_map(move |(position, image, rows)| reader.clone().boxes_of(position, image, rows)),
        )
    }
}
