use super::scenes::{Cutting, LabelArgs};
use crate::cli::shared::{DeviceArgs, say, usage};
use crate::data::{ModelReadings, Reading};
use crate::files::require_empty;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Files, or folders of them. Those under train/, val/ and test/ keep their split
    #[arg(required = true)]
    scenes: Vec<PathBuf>,
    /// A new or empty folder for the class folders and their manifest
    #[arg(long, value_name = "DATA")]
    out: PathBuf,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    args.reading.validate().map_err(crate::Error::Setting)?;
    require_empty(&args.out)?;
    device_args.start_threads()?;
    let scenes = args.labels.read(&args.scenes)?.ok_or_else(|| usage("name the labels with --boxes"))?;
    let readings = ModelReadings { given: args.reading, ..ModelReadings::default() };
    let cutting = Cutting {
        readings,
        margin: args.labels.margin.unwrap_or(0.0),
        is_for_scoring: false,
        skips_training_split: false,
    };
    let chips = scenes.cut(cutting, &args.out)?;
    say(&format!("wrote {}, where chips.csv says what each chip was cut from", args.out.display()));
    Ok(chips.status)
}
