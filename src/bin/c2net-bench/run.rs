use crate::shared::{DeviceArgs, table};
use anyhow::Result;
use c2net::classifier::{Session, SessionOptions, probe};
use c2net::models::{Architecture, Backbone, Model};
use c2net::train::{Settings, TrainingStep};
use serde::Serialize;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// [default: C2Net with 23 classes and random weights]
    model: Option<PathBuf>,
    /// Time a training step, in which each image has two views
    #[arg(long)]
    train: bool,
    /// The images in a batch; several are timed in turn
    #[arg(long, default_value = "1", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=1024))]
    batch: Vec<u16>,
    #[arg(long, default_value = "resnet50", conflicts_with = "model")]
    backbone: Backbone,
    #[arg(long, default_value = "224", conflicts_with = "model")]
    size: usize,
    /// Seconds before timing starts; at least two batches run
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    warmup: Duration,
    /// Seconds of timing; at least three batches run
    #[arg(long, value_name = "S", default_value = "3", value_parser = seconds)]
    duration: Duration,
    #[arg(long, default_value = "table")]
    format: Format,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
struct Measurement {
    device: String,
    precision: String,
    batch: usize,
    images_per_second: f64,
    /// Host to host, for one batch.
    latency_ms: Latency,
    /// What the program holds on the device.
    peak_memory_bytes: usize,
    version: &'static str,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

/// The sorted milliseconds of each timed call.
fn time(args: &Args, mut work: impl FnMut() -> c2net::Result<()>) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for (least, duration) in [(2, args.warmup), (3, args.duration)] {
        times.clear();
        let phase = Instant::now();
        while times.len() < least || phase.elapsed() < duration {
            let call = Instant::now();
            work()?;
            times.push(1e3 * call.elapsed().as_secs_f64());
        }
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

fn measure(args: &Args, device_args: &DeviceArgs, model: &Model, batch: usize) -> Result<Measurement> {
    let (precision, classes) = (device_args.precision(), model.architecture().classes.len());
    let chips = probe::chips(batch, model.architecture().size, 0);
    let (times, peak_memory_bytes) = if args.train {
        let mut step = TrainingStep::new(model, &Settings { precision, ..Settings::default() }, batch)?;
        let (labels, mut number) = ((0..batch).map(|image| (image % classes) as u32).collect::<Vec<_>>(), 0);
        let work = || {
            number += 1;
            step.run(&chips, &labels, number - 1, 1e-5).map(drop)
        };
        (time(args, work)?, step.memory_bytes())
    } else {
        let mut session =
            Session::new(model, SessionOptions { precision, max_batch: batch, ..SessionOptions::default() })?;
        let mut logits = vec![0.0; batch * classes];
        (time(args, || session.classify(&chips, &mut logits))?, session.memory_bytes())
    };
    let [p50, p90, p99, max] = [50, 90, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    Ok(Measurement {
        device: model.device().to_string(),
        precision: precision.on(model.device()).to_string(),
        batch,
        images_per_second: 1e3 * (batch * times.len()) as f64 / times.iter().sum::<f64>(),
        latency_ms: Latency { p50, p90, p99, max },
        peak_memory_bytes,
        version: env!("CARGO_PKG_VERSION"),
    })
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let device = device_args.open()?;
    let model = match &args.model {
        Some(path) => Model::load(path, &device)?,
        None => Model::patterned(Architecture::numbered(23, args.backbone, args.size), &device, 0)?,
    };
    let measurements =
        args.batch.iter().map(|&batch| measure(args, device_args, &model, batch.into())).collect::<Result<Vec<_>>>()?;
    let text = match args.format {
        Format::Json => serde_json::to_string_pretty(&measurements)? + "\n",
        Format::Table => {
            let mut rows = vec![
                ["device", "precision", "batch", "images/s", "p50 ms", "p90 ms", "p99 ms", "max ms", "MiB"]
                    .map(String::from)
                    .into(),
            ];
            for row in measurements {
                let (Latency { p50, p90, p99, max }, mebibytes) = (row.latency_ms, row.peak_memory_bytes >> 20);
                let figures = [row.images_per_second, p50, p90, p99, max].map(|figure| format!("{figure:.2}"));
                rows.push(
                    [&[row.device, row.precision, row.batch.to_string()][..], &figures, &[mebibytes.to_string()]]
                        .concat(),
                );
            }
            table(&rows, 2)
        }
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
