//! Groups the jobs into batches, and reads each batch's chips.

use super::inputs::Job;
use c2net::Error;
use c2net::data::{BoxFrame, Boxes, Crs, Georeference, ModelReadings, Ring, Scene, Window};
use c2net::inference::Batch;
use rayon::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

/// What one line of output is about.
pub struct Item {
    /// The place of its image among those of all shards.
    pub position: usize,
    /// Its place in the output. The boxes of a scene are read in another order.
    pub turn: usize,
    pub path: PathBuf,
    /// Its place in the boxes file.
    pub row: Option<usize>,
    /// Why it has no answer.
    pub error: Option<String>,
    /// It is only for GeoJSON, and is empty for an item that has no place.
    pub outline: Vec<Ring>,
    /// The name of the outline's coordinate system, unless that is GeoJSON's own.
    pub system: Option<String>,
}

/// The chips of one batch, before they are read.
pub enum Order {
    /// Whole images, each with its position and its turn.
    Images(Vec<(usize, usize, c2net::Result<PathBuf>)>),
    /// Boxes, each of an image that is open.
    Boxes(Vec<(Arc<Opened>, Wanted)>),
}

/// One box of an image, or with no row the whole of it.
#[derive(Clone, Copy)]
pub struct Wanted {
    turn: usize,
    row: Option<usize>,
}

/// An image that is ready to be read, or the reason why it is not.
pub struct Opened {
    position: usize,
    path: PathBuf,
    scene: Result<(Scene, Option<Georeference>), String>,
}

/// Knows how every chip of a run is to be read.
pub struct Reader {
    pub size: usize,
    pub readings: ModelReadings,
    pub boxes: Option<Arc<Boxes>>,
    pub box_frame: Option<BoxFrame>,
    /// It is set only for GeoJSON.
    pub crs: Option<Crs>,
    /// The most items in a batch.
    pub batch: usize,
}

/// Small images are opened side by side and share a batch, until their files total so many bytes.
const MOST_OPEN_BYTES: u64 = 4 << 20;

fn path_and_cause(error: Error) -> (PathBuf, String) {
    match error {
        Error::File { path, cause } => (path, cause),
        other => (PathBuf::new(), other.to_string()),
    }
}

fn cause(error: Error) -> String {
    path_and_cause(error).1
}

/// A job with its position, and the turn of its first item.
type Numbered = (usize, usize, Job);

/// Splits jobs into runs whose images may be open together. A large image is alone in its run.
fn runs_to_open(jobs: Vec<Numbered>, most: usize) -> Vec<Vec<Numbered>> {
    let mut runs: Vec<Vec<Numbered>> = Vec::new();
    let mut open_bytes = 0;
    for numbered in jobs {
        let file = numbered.2.image.as_ref().ok().and_then(|path| path.metadata().ok());
        let bytes = file.map_or(0, |file| file.len());
        open_bytes += bytes;
        match runs.last_mut() {
            Some(run) if open_bytes <= MOST_OPEN_BYTES && run.len() < most => run.push(numbered),
            _ => {
                open_bytes = bytes;
                runs.push(vec![numbered]);
            }
        }
    }
    runs
}

impl Reader {
    /// Turns groups of jobs that arrived together into batches. An image with boxes is opened when its turn comes.
    pub fn orders(
        self: Arc<Self>,
        arrivals: impl Iterator<Item = Vec<(usize, Job)>> + Send,
    ) -> impl Iterator<Item = Order> + Send {
        let mut next_turn = 0;
        arrivals.flat_map(move |jobs| -> Box<dyn Iterator<Item = Order> + Send> {
            let mut numbered = Vec::new();
            for (position, job) in jobs {
                let items = self.rows_of(&job).len();
                numbered.push((position, next_turn, job));
                next_turn += items;
            }
            if self.boxes.is_none() {
                let images = numbered.into_iter().map(|(position, turn, job)| (position, turn, job.image));
                return Box::new(std::iter::once(Order::Images(images.collect())));
            }
            let reader = self.clone();
            // No more images are open than there are threads to decode them.
            let runs = runs_to_open(numbered, rayon::current_num_threads());
            Box::new(runs.into_iter().flat_map(move |run| reader.orders_of_boxes(run)))
        })
    }

    /// A job has an item for each of its boxes. Without any it has one for the whole image, or for its error.
    fn rows_of(&self, job: &Job) -> Vec<Option<usize>> {
        if job.rows.is_empty() && (self.boxes.is_none() || job.image.is_err()) {
            return vec![None];
        }
        job.rows.iter().copied().map(Some).collect()
    }

    fn orders_of_boxes(&self, jobs: Vec<Numbered>) -> Vec<Order> {
        let boxes_of = |(position, first_turn, job): Numbered| {
            let mut wanted: Vec<Wanted> =
                self.rows_of(&job).into_iter().zip(first_turn..).map(|(row, turn)| Wanted { turn, row }).collect();
            let opened = Arc::new(self.open(position, job.image));
            // From the top of the file down, each strip or tile is decoded once.
            wanted.sort_by_cached_key(|wanted| self.window(&opened, wanted.row).ok().map(|window| window.y));
            wanted.into_iter().map(move |wanted| (opened.clone(), wanted))
        };
        let all: Vec<_> = jobs.into_par_iter().flat_map_iter(boxes_of).collect();
        all.chunks(self.batch).map(|boxes| Order::Boxes(boxes.to_vec())).collect()
    }

    /// Fills the batch with a chip for each item that has no error.
    pub fn fill(&self, order: Order, batch: &mut Batch) -> Vec<Item> {
        let chip_bytes = batch.chip_bytes();
        let items: Vec<Item> = match order {
            Order::Images(images) => {
                let chips = batch.set_chips(images.len()).par_chunks_exact_mut(chip_bytes);
                let read = |((position, turn, image), chip)| {
                    self.read(&self.open(position, image), Wanted { turn, row: None }, chip)
                };
                images.into_par_iter().zip(chips).with_max_len(1).map(read).collect()
            }
            Order::Boxes(boxes) => {
                let is_sequential = |(opened, _): &(Arc<Opened>, Wanted)| {
                    opened.scene.as_ref().is_ok_and(|(scene, _)| scene.is_sequential())
                };
                let least_for_a_thread = if boxes.iter().any(is_sequential) { boxes.len() } else { 1 };
                let chips = batch.set_chips(boxes.len()).par_chunks_exact_mut(chip_bytes);
                let pairs = boxes.par_iter().zip(chips).with_min_len(least_for_a_thread);
                pairs.map(|((opened, wanted), chip)| self.read(opened, *wanted, chip)).collect()
            }
        };
        batch.retain_chips(items.iter().map(|item| item.error.is_none()));
        items
    }

    fn open(&self, position: usize, image: c2net::Result<PathBuf>) -> Opened {
        let open = |path: PathBuf| {
            let scene = Scene::open(&path)?;
            let georeference = self.crs.map(|crs| scene.georeference(crs)).transpose()?;
            Ok(Opened { position, path, scene: Ok((scene, georeference)) })
        };
        image.and_then(open).unwrap_or_else(|error| {
            let (path, cause) = path_and_cause(error);
            Opened { position, path, scene: Err(cause) }
        })
    }

    fn window(&self, opened: &Opened, row: Option<usize>) -> Result<Window, String> {
        let (scene, _) = opened.scene.as_ref()?;
        match self.boxes.as_ref().zip(row) {
            Some((boxes, row)) => scene.window(&boxes.rows[row].region.clone()?, self.box_frame).map_err(cause),
            None => Ok(scene.whole()),
        }
    }

    fn read(&self, opened: &Opened, Wanted { turn, row }: Wanted, chip: &mut [u8]) -> Item {
        let mut outline = Vec::new();
        let mut system = None;
        let outcome = self.window(opened, row).and_then(|window| {
            let (scene, georeference) = opened.scene.as_ref()?;
            if let Some(georeference) = georeference {
                outline = georeference.outline(window)?;
                system = georeference.system().map(String::from);
            }
            scene.read_chip(window, &self.readings, self.size, chip).map_err(cause)
        });
        Item { position: opened.position, turn, path: opened.path.clone(), row, error: outcome.err(), outline, system }
    }
}
