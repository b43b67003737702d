//! `c2net-bench run`: throughput and latency over sweeps.

mod baseline;
mod timing;

use crate::Common;
use crate::machine::Machine;
use crate::output::cells;
use crate::shared::{say, table};
use crate::work::{Subject, WorkArgs};
use anyhow::Result;
use baseline::Baseline;
use c2net::bench::{Work, Workload};
use c2net::engine::Device;
use c2net::models::Precision;
use serde::Serialize;
use std::path::PathBuf;
use std::process::ExitCode;
use timing::{Feed, Figures};

/// How many files `--images` takes at most; they are used in rotation.
const MAX_IMAGES: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: WorkArgs,
    /// Sessions that run at once, each with its own weights, and its own stream or share of the threads
    #[arg(long, value_name = "N", default_value = "1", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=64))]
    sessions: Vec<u16>,
    /// Time from JPEG or other image files: a file, or a folder of them
    #[arg(long, value_name = "PATH", conflicts_with_all = ["no_transfers", "head_only"])]
    images: Option<PathBuf>,
    /// Batches arrive at this rate a second in each session, and latency counts from the scheduled time
    #[arg(long, value_name = "PER_SECOND", value_parser = rate)]
    rate: Option<f64>,
    /// Compare with an earlier run's JSON, and fail on a regression
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline is a regression, in percent
    #[arg(long, value_name = "PERCENT", default_value = "10", requires = "baseline")]
    tolerance: u16,
}

fn rate(text: &str) -> Result<f64> {
    let rate = text.parse()?;
    anyhow::ensure!((0.01..=1e6).contains(&rate), "expected 0.01 to 1000000");
    Ok(rate)
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    subject: Subject,
    sessions: usize,
    /// Where a batch starts: `files`, `host` or `device`.
    input: &'static str,
    arrival_rate: Option<f64>,
    #[serde(flatten)]
    figures: Figures,
    #[serde(flatten)]
    machine: Machine,
}

fn image_files(path: &std::path::Path) -> Result<Vec<PathBuf>> {
    let files = c2net::data::find_images(path).take(MAX_IMAGES).collect::<c2net::Result<Vec<_>>>()?;
    if files.is_empty() { Err(c2net::Error::file(path, "holds no images").into()) } else { Ok(files) }
}

fn sweep(args: &Args, common: &Common, feed: &Feed) -> Result<Vec<Row>> {
    let options = args.work.cuda_options(common)?;
    let first = common.open(options.clone(), args.work.kernels(common))?;
    let mut rows = Vec::new();
    let precisions = if common.device.precision.is_empty() { &[Precision::Auto][..] } else { &common.device.precision };
    // Before any time is spent.
    for precision in precisions {
        if args.work.work() == Work::Inference {
            precision.for_inference(&first)
        } else {
            precision.for_training(&first)
        }?;
    }
    for (form, &sessions) in
        args.work.forms().into_iter().flat_map(|form| args.sessions.iter().map(move |sessions| (form, sessions)))
    {
        let device = || match (sessions, first.as_cuda()) {
            (1, _) => Ok(first.clone()),
            (_, Some(cuda)) => Ok(Device::cuda(cuda.card.ordinal, options.clone())?),
            (_, None) => common.device.cpu((common.device.threads() / usize::from(sessions)).max(1)),
        };
        for (&precision, &batch) in
            precisions.iter().flat_map(|precision| args.work.batch.iter().map(move |batch| (precision, batch)))
        {
            let models =
                (0..sessions).map(|_| Ok(args.work.model(form, &device()?, precision)?)).collect::<Result<Vec<_>>>()?;
            let workload = |model| Workload::new(model, args.work.work(), precision, batch.into());
            let mut workloads = models.iter().map(workload).collect::<c2net::Result<Vec<_>>>()?;
            let subject = args.work.subject(&models[0], workloads[0].dtype, batch.into());
            let figures = timing::measure(&mut workloads, &subject, feed, args)?;
            figures.warning.iter().for_each(|warning| say(&format!("warning: {subject}: {warning}")));
            let sessions = sessions.into();
            let input = feed.name();
            let machine = Machine::of(&first);
            rows.push(Row { subject, sessions, input, arrival_rate: args.rate, figures, machine });
        }
    }
    Ok(rows)
}

fn as_table(rows: &[Row]) -> String {
    let titles = [
        "model",
        "precision",
        "batch",
        "sessions",
        "images/s",
        "p50",
        "p90",
        "p99",
        "max",
        "upload",
        "enqueue",
        "compute",
        "download",
        "MiB",
    ];
    let mut lines = vec![cells(&titles)];
    for Row { subject, sessions, figures, .. } in rows {
        let mark = if figures.warning.is_some() { "?" } else { "" };
        let mut line = vec![
            format!("{} at {}", subject.backbone, subject.size),
            subject.precision.clone(),
            subject.batch.to_string(),
        ];
        line.extend([sessions.to_string(), format!("{mark}{:.1}", figures.images_per_second)]);
        let latency = &figures.latency_ms;
        let phases = [figures.upload_ms, figures.enqueue_ms, figures.compute_ms, figures.download_ms];
        line.extend(
            [latency.p50, latency.p90, latency.p99, latency.max]
                .iter()
                .chain(&phases)
                .map(|figure| format!("{figure:.3}")),
        );
        line.push((figures.peak_memory_bytes >> 20).to_string());
        lines.push(line);
    }
    let Row { subject, machine, input, .. } = &rows[0];
    format!(
        "{machine}\n{:?} on {}, input from {input}. Times are ms for a batch; ? marks a warning.\n{}",
        subject.work,
        subject.device,
        table(&lines, 2)
    )
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode> {
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let feed = match &args.images {
        Some(path) => Feed::Files(image_files(path)?),
        None if args.work.no_transfers || args.work.work() == Work::Head => Feed::Device,
        None => Feed::Host,
    };
    let rows = sweep(args, common, &feed)?;
    let printed = args.work.format.print(&rows, &rows, || as_table(&rows));
    // A closed pipe must not hide a regression.
    baseline.map_or(Ok(()), |baseline| baseline.judge(&rows, f64::from(args.tolerance) / 100.0))?;
    printed.map(|()| ExitCode::SUCCESS)
}
