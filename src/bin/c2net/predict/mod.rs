mod chips;
mod explain;
mod inputs;
mod output;
mod scenes;
mod shard;

use crate::shared::{DeviceArgs, say, usage};
use anyhow::Result;
use c2net::classifier::{Judge, Session, SessionOptions};
use c2net::data::{BoxFrame, Boxes, Crs, Prefetch, Reading};
use c2net::models::{Model, Precision};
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
        item.chip = Err(format!(
            "is in {own}, and the earlier results are in {first}; run it apart, or leave out --crs source"
        ));
        item.outline.clear();
    }
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    args.validate()?;
    let boxes = args.boxes.as_deref().map(Boxes::read).transpose()?.map(Arc::new);
    let model =
        Model::open(&args.model, &device_args.open(device_args.cuda_options(), device_args.inference_kernels())?)?;
    let size = model.architecture().size;
    let classes = model.architecture().classes.len();
    let [side, maps] = model.attention_shape();
    let mut options = SessionOptions {
        precision: device_args.precision()?,
        tta: args.tta,
        details: true,
        reading: args.reading,
        ..SessionOptions::default()
    };
    if args.input.iter().all(|input| input.is_file()) {
        // Larger batches would never run, and would only delay the first answer.
        options.max_batch =
            options.max_batch.min(boxes.as_ref().map_or(args.input.len(), |boxes| boxes.rows.len().max(1)));
    }
    let settled = Precision::from(options.precision.for_model(&model)?);
    if options.precision == Precision::Auto {
        say(&format!("precision: {settled}"));
    }
    let mut session = Session::new(&model, options)?;
    let judge = Judge::of(&model)?;
    let judge = if args.tta { judge.untempered() } else { judge };
    let explainer = args.explain.as_deref().map(|folder| Explainer::new(folder, size, [side, maps])).transpose()?;

    let appetite = session.appetite();
    let shard = args.shard.unwrap_or(Shard::WHOLE);
    if shard.from_launcher {
        say(&format!("shard: {}/{}", shard.index, shard.count));
    }
    let mut reader = Reader {
        size,
        readings: session.readings().clone(),
        boxes: boxes.clone(),
        box_frame: args.box_frame,
        crs: (args.format == Format::Geojson).then_some(args.crs),
        batch: appetite,
        turn: 0,
    };
    let own_jobs = inputs::jobs(args.input.clone(), boxes.as_deref())?
        .enumerate()
        .filter(move |(position, _)| shard.takes(*position));
    let mut jobs = Prefetch::new(own_jobs, 4 * appetite);
    // A batch is whatever has arrived, so a lone path on standard input is answered at once.
    let arrived = std::iter::from_fn(move || Some(jobs.next_ready(appetite)).filter(|jobs| !jobs.is_empty()));
    let batches = Prefetch::new(arrived.flat_map(move |jobs| reader.batches(jobs)), 2);

    let mut printer =
        Printer::new(args.format, model.architecture(), args.top_k.into(), args.logits, boxes.as_deref())?;
    let mut status = ExitCode::SUCCESS;
    let mut system = None;
    for mut batch in batches {
        batch.iter_mut().for_each(|item| require_one_system(item, &mut system));
        let chips: Vec<&[u8]> = batch.iter().filter_map(|item| item.chip.as_deref().ok()).collect();
        let described = session.describe(&chips.concat())?;
        let mut logits = &described.logits[..];
        let mut embeddings = &described.embeddings[..];
        let mut attention = &described.attention[..];
        for item in batch {
            let Ok(chip) = &item.chip else {
                printer.print(item, None)?;
                status = ExitCode::FAILURE;
                continue;
            };
            let rows = [
                (&mut logits, classes),
                (&mut embeddings, model.embedding_length()),
                (&mut attention, side * side * maps),
            ];
            let [logits, embedding, attention] =
                rows.map(|(rows, length)| rows.split_off(..length).unwrap_or_default());
            let mut probabilities = vec![0.0; classes];
            let verdict = judge.judge(logits, embedding, &mut probabilities);
            let explanations =
                explainer.as_ref().map_or(Ok(Vec::new()), |explainer| explainer.write(&item, chip, attention))?;
            printer.print(item, Some(Outcome { logits: logits.to_vec(), probabilities, verdict, explanations }))?;
        }
    }
    printer.finish(system)?;
    Ok(status)
}
