mod annotate;
mod chips;
mod explain;
mod inputs;
mod output;
mod shard;

pub use inputs::images_of_inputs;

use super::bars::Bars;
use super::scenes::LabelArgs;
use crate::cli::shared::{DeviceArgs, say, usage};
use crate::data::{Crs, Prefetch, Reading};
use crate::engine::ops::crop::VIEWS;
use crate::inference::{Batch, Filling, Runner, RunnerOptions, Scorer};
use crate::labels::{Job, Jobs, Labels};
use crate::models::{Classifier, Precision};
use annotate::Annotator;
use anyhow::Result;
use chips::{Item, Reader};
use explain::Explainer;
use output::{Columns, Format, Outcome, Printer};
use shard::Shard;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

/// No chip of a ship has so many pixels on its shorter side.
const LEAST_SIDE_OF_A_SCENE: usize = 900;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// Files, folders (searched recursively), or - for paths on standard input, one a line
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[arg(long, default_value = "table")]
    format: Format,
    /// How many classes to list for each image
    #[arg(long, value_name = "K", default_value = "3", value_parser = clap::value_parser!(u16).range(1..))]
    top_k: u16,
    /// Add the logits, in class order
    #[arg(long)]
    logits: bool,
    /// Average over each image's eight flips and quarter turns
    #[arg(long)]
    tta: bool,
    /// Add each embedding, which is what the last layer classifies
    #[arg(long)]
    embeddings: bool,
    /// Draw the answers on a reduced copy of each image, in this folder
    #[arg(long, value_name = "DIR")]
    annotate: Option<PathBuf>,
    /// The coordinates of --format geojson
    #[arg(long, default_value = "wgs84")]
    crs: Crs,
    /// Write what the network saw, and its attention overlays, into this folder
    #[arg(long, value_name = "DIR")]
    explain: Option<PathBuf>,
    /// Answer only every Nth image, from the Ith (counted from 0); auto asks Slurm or mpirun
    #[arg(long, value_name = "I/N|auto")]
    shard: Option<Shard>,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    reading: Reading,
}

impl Args {
    /// `MODEL SCENE --boxes BOXES --annotate FOLDER`, with only the likeliest class.
    pub fn annotating(model: PathBuf, scene: PathBuf, boxes: PathBuf, folder: PathBuf) -> Self {
        Self {
            model,
            input: vec![scene],
            format: Format::Table,
            top_k: 1,
            logits: false,
            tta: false,
            embeddings: false,
            annotate: Some(folder),
            crs: Crs::Wgs84,
            explain: None,
            shard: None,
            labels: LabelArgs { boxes: Some(boxes), ..LabelArgs::default() },
            reading: Reading::default(),
        }
    }

    fn validate(&self) -> Result<()> {
        if self.shard.is_some_and(|shard| shard.from_launcher)
            && self.input.iter().any(|input| input.as_os_str() == "-")
        {
            return Err(usage(
                "--shard auto cannot read standard input, which only one rank may get; name files or folders",
            ));
        }
        // The nearest folder that exists, since this one may not yet.
        let real =
            |path: &Path| std::path::absolute(path).ok()?.ancestors().find_map(|folder| folder.canonicalize().ok());
        let is_input = |folder: PathBuf| {
            self.input.iter().filter_map(|input| input.canonicalize().ok()).any(|input| folder.starts_with(input))
        };
        for (option, folder) in [("--explain", &self.explain), ("--annotate", &self.annotate)] {
            if folder.as_deref().and_then(real).is_some_and(is_input) {
                return Err(usage(&format!(
                    "{option} is inside an input folder, where its pictures would be classified too"
                )));
            }
        }
        Ok(())
    }
}

/// One GeoJSON file has one coordinate system, which is that of its first feature.
fn require_one_system(item: &mut Item, system: &mut Option<String>) {
    let Some(own) = &item.system else { return };
    let first = system.get_or_insert_with(|| own.clone());
    if first != own {
        item.error = Some(format!(
            "is in {own}, and the earlier results are in {first}; run it apart, or leave out --crs source"
        ));
        item.rings.clear();
    }
}

impl Args {
    fn runner_options(
        &self,
        model: &Classifier,
        labels: Option<&Labels>,
        device_args: &DeviceArgs,
    ) -> Result<RunnerOptions> {
        let mut options = RunnerOptions {
            precision: device_args.precision()?,
            tta: self.tta,
            details: true,
            ..RunnerOptions::for_device(model.device())
        };
        if self.input.iter().all(|input| input.is_file()) {
            // Larger batches would never run, and would only delay the first answer.
            let chips = self.input.len() * labels.map_or(1, |labels| labels.rows().count().max(1));
            options.max_batch = options.max_batch.min(if self.tta { VIEWS * chips } else { chips });
        }
        Ok(options)
    }

    fn columns(&self, model: &Classifier, labels: Option<&Labels>) -> Columns {
        let mut shapes = labels.into_iter().flat_map(Labels::rows).flat_map(|label| &label.shape);
        Columns {
            top_k: model.architecture().classes.len().min(self.top_k.into()),
            has_logits: self.logits,
            embedding_length: if self.embeddings { model.embedding_length() } else { 0 },
            has_boxes: labels.is_some(),
            has_outlines: shapes.any(|shape| shape.has_outline()),
            others: labels.map(Columns::titles_of).unwrap_or_default(),
        }
    }
}

/// A classifier names one ship, so a picture of a whole harbour gets an answer that means nothing.
fn is_whole_scene(item: &Item) -> bool {
    let window = item.located.as_ref().filter(|_| item.label.is_none()).map(|located| located.window);
    window.is_some_and(|window| window.width.min(window.height) >= LEAST_SIDE_OF_A_SCENE)
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    args.validate()?;
    classify(args, device_args, &device_args.open(device_args.cuda_options(), device_args.inference_kernels())?)
}

/// The command, on a device that is open already.
pub fn classify(args: &Args, device_args: &DeviceArgs, device: &crate::engine::Device) -> Result<ExitCode> {
    let scenes = args.labels.read(&args.input)?;
    if scenes.is_none() {
        args.labels.require_unused()?;
    }
    let labels = scenes.as_ref().map(|scenes| &scenes.labels);
    let has_boxes = labels.is_some();
    let model = Classifier::open(&args.model, device)?;
    let columns = args.columns(&model, labels);
    let architecture = model.architecture();
    let options = args.runner_options(&model, labels, device_args)?;
    let precision = Precision::from(options.precision.for_model(&model)?);
    if options.precision == Precision::Auto {
        say(&format!("precision: {precision}"));
    }
    let readings = architecture.readings(args.reading)?;
    let mut runner = Runner::new(&model, options)?;
    let scorer = if args.tta { Scorer::of(&model)?.untempered() } else { Scorer::of(&model)? };
    let explainer =
        args.explain.as_deref().map(|folder| Explainer::new(folder, architecture.size, model.attention_shape()));
    let explainer = explainer.transpose()?;
    let annotator =
        args.annotate.as_deref().map(|folder| Annotator::new(folder, readings.clone(), architecture.labels()));

    let capacity = runner.capacity();
    let shard = args.shard.unwrap_or(Shard::WHOLE);
    if shard.from_launcher {
        say(&format!("shard: {}/{}", shard.index, shard.count));
    }
    let reader = Arc::new(Reader {
        size: architecture.size,
        readings,
        has_boxes,
        margin: args.labels.margin.unwrap_or(architecture.margin),
        box_frame: args.labels.box_frame,
        crs: (args.format == Format::Geojson).then_some(args.crs),
        batch: capacity,
    });
    let is_streamed = args.input.iter().any(|input| input.as_os_str() == "-");
    let all_jobs: Jobs = match scenes {
        Some(scenes) => scenes.labels.jobs(images_of_inputs(scenes.inputs), is_streamed, &Bars::default())?,
        None => Box::new(images_of_inputs(args.input.clone()).map(|image| Job { image, labels: Vec::new() })),
    };
    // A table with no rows leaves each image without a box.
    let all_jobs = all_jobs.filter(move |job| !has_boxes || job.image.is_err() || !job.labels.is_empty());
    let mut jobs =
        Prefetch::new(all_jobs.enumerate().filter(move |(position, _)| shard.takes(*position)), 4 * capacity);
    // A batch is whatever has arrived, so a lone path on standard input is answered at once.
    let arrivals = std::iter::from_fn(move || Some(jobs.next_ready(capacity)).filter(|jobs| !jobs.is_empty()));
    let orders = reader.clone().orders(arrivals);
    let filling = if has_boxes { Filling::InTurn } else { Filling::SideBySide };

    let mut printer = Printer::new(args.format, architecture, columns, annotator.transpose()?)?;
    let mut has_pointed_to_boxes = false;
    let mut status = ExitCode::SUCCESS;
    let mut system = None;
    let print = |batch: &Batch, items: Vec<Item>| {
        let mut rows = batch.finite_outputs()?.enumerate();
        for mut item in items {
            let row = if item.error.is_none() { rows.next() } else { None };
            require_one_system(&mut item, &mut system);
            if is_whole_scene(&item) && !std::mem::replace(&mut has_pointed_to_boxes, true) {
                let remedy = "give each ship's box with --boxes, since c2net does not find ships";
                say(&format!(
                    "{} looks like a whole scene, and is classified as one ship; {remedy}",
                    item.path.display()
                ));
            }
            let Some((row, outputs)) = row.filter(|_| item.error.is_none()) else {
                printer.print(item, None)?;
                status = ExitCode::FAILURE;
                continue;
            };
            let mut probabilities = vec![0.0; outputs.logits.len()];
            let prediction = scorer.score(outputs.logits, outputs.embedding, &mut probabilities);
            let explanations = match &explainer {
                Some(explainer) => explainer.write(&item, batch.chip(row), outputs.attention)?,
                None => Vec::new(),
            };
            let embedding = if args.embeddings { outputs.embedding.to_vec() } else { Vec::new() };
            let logits = outputs.logits.to_vec();
            printer.print(item, Some(Outcome { logits, embedding, probabilities, prediction, explanations }))?;
        }
        anyhow::Ok(printer.flush()?)
    };
    runner.stream(orders, filling, move |order, batch| reader.fill(order, batch), print)?;
    printer.finish(system)?;
    Ok(status)
}
