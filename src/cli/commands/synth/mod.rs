mod apply;
mod build;
mod render;
mod train;

use crate::cli::shared::DeviceArgs;
use crate::synth::{Change, Stage};
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Top up the rare classes of a data set with synthetic chips, training the stages that are not given
    Build(Box<build::Args>),
    /// Render ships from overhead, with their masks and poses
    Render(render::Args),
    /// Give images masks
    Segment(apply::SegmentArgs),
    /// Make a render's background, and then its ship, look like those of real chips
    Align(apply::AlignArgs),
    /// Fit a ship's colour and light to its background
    Harmonize(apply::RetouchArgs),
    /// Train the U-Net on a folder of images/ and masks/, such as `synth render` writes
    TrainSegmenter(train::Args),
    /// Train LA-CycleGAN between renders and the real chips in DATA
    TrainAligner(train::AlignerArgs),
    /// Train the harmonizer on iHarmony4, or on real chips whose ships it disturbs
    TrainHarmonizer(train::MaskedArgs),
}

/// Parses a number from 0 to 1.
fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

pub fn run(command: &Command, device: &DeviceArgs) -> Result<ExitCode> {
    match command {
        Command::Build(args) => build::run(args, device),
        Command::Render(args) => render::run(args, device),
        Command::Segment(args) => apply::segment(args, device),
        Command::Align(args) => apply::retouch(&args.files, Stage::Aligner, args.changes(), device),
        Command::Harmonize(args) => apply::retouch(args, Stage::Harmonizer, &[Change::Harmonize], device),
        Command::TrainSegmenter(args) => train::run(args, Stage::Segmenter, Default::default(), device),
        Command::TrainAligner(args) => train::run(&args.masked.run, Stage::Aligner, args.sources(), device),
        Command::TrainHarmonizer(args) => train::run(&args.run, Stage::Harmonizer, args.sources(), device),
    }
}
