//! Groups the jobs into batches, and reads each batch's chips.

use crate::Error;
use crate::data::{BoxFrame, Crs, Georeference, ModelReadings, Position, Ring, Scene};
use crate::inference::Batch;
use crate::labels::{Job, Label, Located};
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
    pub label: Option<Arc<Label>>,
    /// Where it lies in its image, once that is known.
    pub located: Option<Located>,
    /// Where it lies on the Earth, if its image says.
    pub on_earth: Option<Position>,
    /// Why it has no answer.
    pub error: Option<String>,
    /// It is only for GeoJSON, and is empty for an item that has no place.
    pub rings: Vec<Ring>,
    /// The name of the rings' coordinate system, unless that is GeoJSON's own.
    pub system: Option<String>,
}

/// The chips of one batch, before they are read.
pub enum Order {
    /// Whole images, each with its position and its turn.
    Images(Vec<(usize, usize, crate::Result<PathBuf>)>),
    /// Boxes, each of an image that is open.
    Boxes(Vec<(Arc<Opened>, Wanted)>),
}

/// One box of an image, or with no label the whole of it.
#[derive(Clone)]
pub struct Wanted {
    turn: usize,
    label: Option<Arc<Label>>,
    located: Result<Located, String>,
}

/// An image that is ready to be read, or the reason why it is not.
pub struct Opened {
    position: usize,
    path: PathBuf,
    scene: Result<(Scene, Result<Georeference, String>), String>,
}

/// Knows how every chip of a run is to be read.
pub struct Reader {
    pub size: usize,
    pub readings: ModelReadings,
    pub has_boxes: bool,
    pub margin: f64,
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
                let items = job.labels.len().max(1);
                numbered.push((position, next_turn, job));
                next_turn += items;
            }
            if !self.has_boxes {
                let images = numbered.into_iter().map(|(position, turn, job)| (position, turn, job.image));
                return Box::new(std::iter::once(Order::Images(images.collect())));
            }
            let reader = self.clone();
            // No more images are open than there are threads to decode them.
            let runs = runs_to_open(numbered, rayon::current_num_threads());
            Box::new(runs.into_iter().flat_map(move |run| reader.orders_of_boxes(run)))
        })
    }

    fn orders_of_boxes(&self, jobs: Vec<Numbered>) -> Vec<Order> {
        let boxes_of = |(position, first_turn, job): Numbered| {
            let opened = Arc::new(self.open(position, job.image));
            // A job without boxes is an error, which has an item too.
            let labels = if job.labels.is_empty() { vec![None] } else { job.labels.into_iter().map(Some).collect() };
            let mut wanted: Vec<Wanted> =
                labels.into_iter().zip(first_turn..).map(|(label, turn)| self.want(&opened, turn, label)).collect();
            // From the top of the file down, each strip or tile is decoded once.
            wanted.sort_by_key(|wanted| wanted.located.as_ref().ok().map(|located| located.window.y));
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
                    let opened = self.open(position, image);
                    self.read(&opened, self.want(&opened, turn, None), chip)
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
                pairs.map(|((opened, wanted), chip)| self.read(opened, wanted.clone(), chip)).collect()
            }
        };
        batch.retain_chips(items.iter().map(|item| item.error.is_none()));
        items
    }

    fn open(&self, position: usize, image: crate::Result<PathBuf>) -> Opened {
        let open = |path: PathBuf| {
            let scene = Scene::open(&path)?;
            let georeference = scene.georeference().map_err(cause);
            Ok(Opened { position, path, scene: Ok((scene, georeference)) })
        };
        image.and_then(open).unwrap_or_else(|error| {
            let (path, cause) = path_and_cause(error);
            Opened { position, path, scene: Err(cause) }
        })
    }

    fn want(&self, opened: &Opened, turn: usize, label: Option<Arc<Label>>) -> Wanted {
        let located = opened.scene.as_ref().map_err(String::clone).and_then(|(scene, _)| match &label {
            Some(label) => label.locate(scene, self.box_frame, self.margin),
            None => Ok(Located::whole(scene)),
        });
        Wanted { turn, label, located }
    }

    fn read(&self, opened: &Opened, Wanted { turn, label, located }: Wanted, chip: &mut [u8]) -> Item {
        let path = opened.path.clone();
        let position = opened.position;
        let mut item = Item {
            position,
            turn,
            path,
            label,
            located: None,
            on_earth: None,
            error: None,
            rings: Vec::new(),
            system: None,
        };
        let outcome = located.and_then(|located| {
            let (scene, georeference) = opened.scene.as_ref()?;
            let Located { stored_outline, window, .. } = item.located.insert(located);
            item.on_earth = georeference.as_ref().ok().and_then(|placed| placed.position(stored_outline).ok());
            if let Some(crs) = self.crs {
                let unplaced = |cause: &String| format!("{cause}, so its results cannot be placed");
                let georeference = georeference.as_ref().map_err(unplaced)?;
                item.rings = georeference.rings(stored_outline, crs).map_err(|cause| unplaced(&cause))?;
                item.system = (crs == Crs::Source).then(|| georeference.system().into());
            }
            scene.read_chip(*window, &self.readings, self.size, chip).map_err(cause)
        });
        Item { error: outcome.err(), ..item }
    }
}
