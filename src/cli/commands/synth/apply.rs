use crate::Reading;
use crate::cli::commands::bars::Bars;
use crate::cli::shared::{DeviceArgs, say};
use crate::inference::Kernels;
use crate::synth::{Change, Stage, StageRunner, retouch_files, segment_files};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct SegmentArgs {
    model: PathBuf,
    /// Files, and folders to search
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
pub struct RetouchArgs {
    model: PathBuf,
    /// A file, or a folder of them
    image: PathBuf,
    /// A file, or a folder whose files are named as the images are
    mask: PathBuf,
    /// A PNG file, or a new or empty folder
    #[arg(long, value_name = "FILE|DIR")]
    out: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Region {
    Background,
    Foreground,
}

#[derive(clap::Args)]
pub struct AlignArgs {
    /// Change this region alone [default: both]
    #[arg(long)]
    only: Option<Region>,
    #[command(flatten)]
    pub files: RetouchArgs,
}

impl AlignArgs {
    pub fn changes(&self) -> &[Change] {
        match self.only {
            Some(Region::Background) => &[Change::AlignBackground],
            Some(Region::Foreground) => &[Change::AlignForeground],
            None => &[Change::AlignBackground, Change::AlignForeground],
        }
    }
}

fn load(model: &Path, stage: Stage, device_args: &DeviceArgs) -> Result<StageRunner> {
    Ok(StageRunner::load(
        model,
        stage,
        &device_args.open(device_args.cuda_options(), Kernels::Cudnn)?,
        device_args.precision()?,
    )?)
}

fn report(failures: &[crate::Error]) -> ExitCode {
    failures.iter().for_each(|failure| say(&format!("error: {failure}")));
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn segment(args: &SegmentArgs, device_args: &DeviceArgs) -> Result<ExitCode> {
    args.reading.validate().map_err(crate::Error::Setting)?;
    let runner = load(&args.model, Stage::Segmenter, device_args)?;
    Ok(report(&segment_files(&runner, &args.inputs, args.reading, &args.out, &Bars::default())?))
}

pub fn retouch(args: &RetouchArgs, stage: Stage, changes: &[Change], device_args: &DeviceArgs) -> Result<ExitCode> {
    args.reading.validate().map_err(crate::Error::Setting)?;
    let runner = load(&args.model, stage, device_args)?;
    let paths = [&*args.image, &*args.mask, &*args.out];
    Ok(report(&retouch_files(&runner, changes, paths, args.reading, &Bars::default())?))
}
