//! `c2net-bench run`: throughput and latency over sweeps.

mod baseline;
mod sweep;
mod timing;

use crate::PixelFormat;
use crate::cli::bench::Common;
use crate::cli::bench::machine::Machine;
use crate::cli::bench::output::{cells, without_empty_columns};
use crate::cli::bench::work::{Subject, WorkArgs};
use crate::cli::shared::table;
use anyhow::Result;
use baseline::Baseline;
use serde::Serialize;
use std::path::PathBuf;
use std::process::ExitCode;
use timing::{Figures, Latency};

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
    /// Time the library on a raw frame of this size, in host memory and, on a GPU, in device memory
    #[arg(long, value_name = "WxH", value_parser = sides, conflicts_with_all = ["images", "no_transfers", "head_only", "train", "batch"])]
    frames: Option<[usize; 2]>,
    /// The boxes in each frame
    #[arg(long, value_name = "N", default_value = "1", value_delimiter = ',', requires = "frames", value_parser = clap::value_parser!(u16).range(1..=1024))]
    boxes: Vec<u16>,
    /// The size of each box [default: a quarter of the frame's sides]
    #[arg(long, value_name = "WxH", value_parser = sides, requires = "frames")]
    box_size: Option<[usize; 2]>,
    /// How the frame stores its pixels
    #[arg(long, value_name = "FORMAT", default_value = "rgb8", requires = "frames", hide_possible_values = true)]
    pixel_format: PixelFormat,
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

fn sides(text: &str) -> Result<[usize; 2]> {
    let parse = |side: &str| side.parse().ok().filter(|side| (4..=32_768).contains(side));
    let sides = text.split_once(['x', 'X', '×']).and_then(|(width, height)| Some([parse(width)?, parse(height)?]));
    sides.ok_or_else(|| anyhow::anyhow!("expected a width and a height from 4 to 32768, such as 1920x1080"))
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    subject: Subject,
    sessions: usize,
    /// The CPU's threads, which all the sessions share.
    threads: usize,
    /// The CPU's micro-kernels. A card has none.
    isa: Option<String>,
    /// Where a batch starts: `files`, `host`, `device`, `host frame` or `device frame`.
    input: &'static str,
    /// The frame's size and format, and the size of its boxes.
    frame: Option<String>,
    arrival_rate: Option<f64>,
    #[serde(flatten)]
    figures: Figures,
    #[serde(flatten)]
    machine: Machine,
}

fn as_table(rows: &[Row]) -> String {
    let names = ["model", "precision", "input", "isa", "threads", "batch", "sessions", "images/s"];
    let times = ["p50", "p90", "p99", "max", "network", "decode", "upload", "enqueue", "compute", "download"];
    let mut lines = vec![cells(&[&names[..], &times, &["MiB"]].concat())];
    // What every row has in common stands above the table.
    let unless_common = |row: &Row, text: fn(&Row) -> String| {
        if rows.iter().all(|other| text(other) == text(row)) { String::new() } else { text(row) }
    };
    for row @ Row { subject, figures, .. } in rows {
        let mark = if figures.warning.is_some() { "?" } else { "" };
        let mut line = vec![
            format!("{} at {}", subject.backbone, subject.size),
            subject.precision.clone(),
            unless_common(row, |row| row.input.into()),
            unless_common(row, |row| row.isa.clone().unwrap_or_default()),
            unless_common(row, |row| row.threads.to_string()),
            subject.batch.to_string(),
            row.sessions.to_string(),
            format!("{mark}{:.1}", figures.images_per_second),
        ];
        let Latency { p50, p90, p99, max } = figures.latency_ms;
        let parts = [
            figures.network_ms,
            figures.decode_ms,
            figures.upload_ms,
            figures.enqueue_ms,
            figures.compute_ms,
            figures.download_ms,
        ];
        let milliseconds = [p50, p90, p99, max].map(Some).into_iter().chain(parts);
        line.extend(milliseconds.map(|figure| figure.map_or(String::new(), |figure| format!("{figure:.3}"))));
        line.push((figures.peak_memory_bytes >> 20).to_string());
        lines.push(line);
    }
    let Row { subject, machine, input, frame, .. } = &rows[0];
    let source = frame.as_deref().unwrap_or(input);
    let heading = format!(
        "{:?} on {}, input from {source}. Times are ms for a batch; ? marks a warning.",
        subject.work, subject.device
    );
    format!("{machine}\n{heading}\n{}", table(&without_empty_columns(lines), 2))
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode> {
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let rows = sweep::rows(args, common)?;
    let printed = args.work.format.print(&rows, &rows, || as_table(&rows));
    // A closed pipe must not hide a regression.
    baseline.map_or(Ok(()), |baseline| baseline.judge(&rows, f64::from(args.tolerance) / 100.0))?;
    printed.map(|()| ExitCode::SUCCESS)
}
