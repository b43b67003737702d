mod chips;
mod explain;
mod inputs;
mod output;
mod scenes;
mod shard;

use crate::shared::{DeviceArgs, say, usage};
use anyhow::Result;
use c2net::data::{BoxFrame, Boxes, Crs, Prefetch, Reading};
use c2net::engine::ops::crop::VIEWS;
use c2net::inference::{Batch, Filling, Runner, RunnerOptions, Scorer};
use c2net::models::{Classifier, Precision};
use chips::{Item, Reader};
use explain::Explainer;
use output::{Format, Outcome, Printer};
use shard::Shard;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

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
    /// Classify boxes instead of whole images: x,y,width,height or xmin,ymin,xmax,ymax, and optionally each one's scene
    #[arg(long, value_name = "FILE.csv")]
    boxes: Option<PathBuf>,
    /// What the boxes were measured on, where an image has an orientation tag
    #[arg(long, requires = "boxes")]
    box_frame: Option<BoxFrame>,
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
    reading: Reading,
}

impl Args {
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
        if self.explain.as_deref().and_then(real).is_some_and(is_input) {
            return Err(usage("--explain is inside an input folder, where its pictures would be classified too"));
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
        item.outline.clear();
    }
}

impl Args {
    fn runner_options(
        &self,
        model: &Classifier,
        boxes: Option<&Boxes>,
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
            let chips = boxes.map_or(self.input.len(), |boxes| boxes.rows.len().max(1));
            options.max_batch = options.max_batch.min(if self.tta { VIEWS * chips } else { chips });
        }
        Ok(options)
    }
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    args.validate()?;
    let boxes = args.boxes.as_deref().map(Boxes::read).transpose()?.map(Arc::new);
    let device = device_args.open(device_args.cuda_options(), device_args.inference_kernels())?;
    let model = Classifier::open(&args.model, &device)?;
    let architecture = model.architecture();
    let options = args.runner_options(&model, boxes.as_deref(), device_args)?;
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

    let capacity = runner.capacity();
    let shard = args.shard.unwrap_or(Shard::WHOLE);
    if shard.from_launcher {
        say(&format!("shard: {}/{}", shard.index, shard.count));
    }
    let reader = Arc::new(Reader {
        size: architecture.size,
        readings,
        boxes: boxes.clone(),
        box_frame: args.box_frame,
        crs: (args.format == Format::Geojson).then_some(args.crs),
        batch: capacity,
    });
    let all_jobs = inputs::jobs(args.input.clone(), boxes.as_deref())?.enumerate();
    let mut jobs = Prefetch::new(all_jobs.filter(move |(position, _)| shard.takes(*position)), 4 * capacity);
    // A batch is whatever has arrived, so a lone path on standard input is answered at once.
    let arrivals = std::iter::from_fn(move || Some(jobs.next_ready(capacity)).filter(|jobs| !jobs.is_empty()));
    let orders = reader.clone().orders(arrivals);
    let filling = if boxes.is_some() { Filling::InTurn } else { Filling::SideBySide };

    let mut printer = Printer::new(args.format, architecture, args.top_k.into(), args.logits, boxes.as_deref())?;
    let mut status = ExitCode::SUCCESS;
    let mut system = None;
    let print = |batch: &Batch, items: Vec<Item>| {
        let mut rows = batch.finite_outputs()?.enumerate();
        for mut item in items {
            let row = if item.error.is_none() { rows.next() } else { None };
            require_one_system(&mut item, &mut system);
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
            printer.print(
                item,
                Some(Outcome { logits: outputs.logits.to_vec(), probabilities, prediction, explanations }),
            )?;
        }
        anyhow::Ok(printer.flush()?)
    };
    runner.stream(orders, filling, move |order, batch| reader.fill(order, batch), print)?;
    printer.finish(system)?;
    Ok(status)
}
