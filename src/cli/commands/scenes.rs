//! The options of the commands that take labelled scenes, and cutting those into chips.

use super::bars::Bars;
use super::predict::images_of_inputs;
use crate::Error;
use crate::cli::shared::{say, usage};
use crate::data::{BoxFrame, ModelReadings, Split};
use crate::files::path_text;
use crate::labels::{Cutter, Labels, Source, yolo_folders};
use crate::models::MOST_MARGIN;
use anyhow::Result;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Scenes")]
pub struct LabelArgs {
    /// Boxes as CSV, DOTA, YOLO, COCO, VOC, HRSC2016 or GeoJSON: a file, a folder of files named as the scenes, or -
    #[arg(long, value_name = "LABELS")]
    pub boxes: Option<PathBuf>,
    /// Add this share of a box's sides on every side [default: the model's, or 0]
    #[arg(long, value_name = "F", value_parser = parse_margin)]
    pub margin: Option<f64>,
    /// What the boxes were measured on, where an image has an orientation tag
    #[arg(long)]
    pub box_frame: Option<BoxFrame>,
    /// The COCO file that lists the images of a detector's results
    #[arg(long, value_name = "FILE", requires = "boxes")]
    pub coco_images: Option<PathBuf>,
    /// Names for the classes: rows of `folder,display name`, or for labels also data.yaml or classes.txt
    #[arg(long, value_name = "FILE")]
    pub class_names: Option<PathBuf>,
}

fn parse_margin(text: &str) -> std::result::Result<f64, String> {
    text.parse()
        .ok()
        .filter(|margin| (0.0..=MOST_MARGIN).contains(margin))
        .ok_or(format!("expected a share from 0 to {MOST_MARGIN}"))
}

/// Scenes, with their labels.
pub struct LabelledScenes {
    /// Files, folders, or `-`.
    pub inputs: Vec<PathBuf>,
    pub labels: Labels,
    /// The inputs as they were given, below which folders name the splits.
    roots: Vec<PathBuf>,
    source: PathBuf,
    frame: Option<BoxFrame>,
}

impl LabelArgs {
    /// `None` without `--boxes`, unless the one input is a YOLO data set.
    pub fn read(&self, given: &[PathBuf]) -> Result<Option<LabelledScenes>> {
        let is_piped = |path: &PathBuf| path.as_os_str() == "-";
        if self.boxes.as_ref().is_some_and(is_piped) && given.iter().any(is_piped) {
            return Err(usage("standard input cannot hold both the paths and the boxes"));
        }
        let (inputs, paths): (Vec<PathBuf>, Vec<PathBuf>) = match (&self.boxes, given) {
            (Some(boxes), _) => (given.to_vec(), vec![boxes.clone()]),
            (None, [root]) => yolo_folders(root).into_iter().map(<(_, _)>::from).unzip(),
            (None, _) => Default::default(),
        };
        let Some(source) = paths.first().cloned() else {
            return if self.box_frame.is_some() { Err(usage("--box-frame needs --boxes")) } else { Ok(None) };
        };
        let labels = Labels::read(&Source {
            paths,
            class_names: self.class_names.clone(),
            coco_images: self.coco_images.clone(),
        })?;
        if labels.rows().next().is_none() {
            say(&format!("{} holds no boxes", source.display()));
        }
        Ok(Some(LabelledScenes { inputs, labels, roots: given.to_vec(), source, frame: self.box_frame }))
    }

    /// For a command that has no use for these options without boxes.
    pub fn require_unused(&self) -> Result<()> {
        if self.margin.is_some() || self.class_names.is_some() {
            Err(usage("--margin and --class-names need --boxes"))
        } else {
            Ok(())
        }
    }
}

/// What cutting left.
pub struct Chips {
    /// By each chip's path from the data set's root, its scene and its box.
    pub origins: HashMap<PathBuf, String>,
    /// It is a failure if some boxes gave no chip.
    pub status: ExitCode,
}

/// How scenes are cut, and what for.
pub struct Cutting {
    pub readings: ModelReadings,
    pub margin: f64,
    /// The chips are only scored, so they need no manifest.
    pub is_for_scoring: bool,
    pub skips_training_split: bool,
}

impl LabelledScenes {
    /// Writes class folders into `out`, and names every box that it leaves out.
    pub fn cut(self, cutting: Cutting, out: &Path) -> Result<Chips> {
        let bars = Bars::default();
        let columns = self.labels.columns.clone();
        if self.labels.rows().all(|label| label.shape.is_ok() && label.class.is_none()) {
            return Err(Error::file(
                &self.source,
                "gives no box a class; its column is label, class, category or name",
            )
            .into());
        }
        let cutter =
            Cutter { roots: &self.roots, readings: cutting.readings, frame: self.frame, margin: cutting.margin };
        let mut jobs: Vec<_> = self.labels.jobs(images_of_inputs(self.inputs), false, &bars)?.collect();
        let split = |job: &crate::labels::Job| cutter.split_of(job.image.as_ref().ok()?);
        if cutting.skips_training_split
            && jobs.iter().any(|job| matches!(split(job), Some(Split::Validation | Split::Test)))
        {
            jobs.retain(|job| split(job) != Some(Split::Train));
        }
        let cut = cutter.cut(jobs, out, &bars)?;
        cut.errors.iter().for_each(|error| say(&format!("error: {error}")));
        if cut.chips.is_empty() {
            return Err(Error::file(&self.source, "has no box that could be cut").into());
        }
        if !cutting.is_for_scoring {
            cutter.describe(&cut.chips, &columns, out)?;
        }
        let left_out = if cut.errors.is_empty() {
            String::new()
        } else {
            format!(", and left out the {} named above", cut.errors.len())
        };
        say(&format!("cut {} chips{left_out}", cut.chips.len()));
        let origins = cut.chips.into_iter().map(|chip| {
            let region = chip
                .located
                .region
                .map(|region| format!(" [{:.0},{:.0},{:.0},{:.0}]", region.x, region.y, region.width, region.height));
            (chip.path, path_text(&chip.scene) + &region.unwrap_or_default())
        });
        Ok(Chips {
            origins: origins.collect(),
            status: if cut.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE },
        })
    }

    /// Runs `work` on chips in a temporary folder. Its errors then name the labels, since that folder is gone.
    pub fn with_chips(self, cutting: Cutting, work: impl FnOnce(&Path, Chips) -> Result<ExitCode>) -> Result<ExitCode> {
        let source = self.source.clone();
        let folder = tempfile::Builder::new()
            .prefix("c2net-chips-")
            .tempdir()
            .map_err(|cause| Error::file(&std::env::temp_dir(), cause))?;
        let chips = self.cut(cutting, folder.path())?;
        let cutting_status = chips.status;
        let status = work(folder.path(), chips).map_err(|error| match error.downcast_ref() {
            Some(Error::File { path, cause }) => match path.strip_prefix(folder.path()) {
                Ok(part) if part.as_os_str().is_empty() => Error::file(&source, cause).into(),
                Ok(part) => Error::file(&source, format!("{}: {cause}", part.display())).into(),
                Err(_) => error,
            },
            _ => error,
        })?;
        Ok(if status == ExitCode::SUCCESS { cutting_status } else { status })
    }
}
