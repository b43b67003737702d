use crate::cli::commands::bars::Bars;
use crate::cli::commands::interrupt;
use crate::cli::shared::DeviceArgs;
use crate::inference::Kernels;
use crate::synth::{Preset, Sources, Stage, StageTrainer};
use crate::train::Ending;
use crate::{Precision, Reading};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of images. Where it has train/, val/ and test/, only train/ is learnt from
    data: PathBuf,
    /// The folder for the model, its checkpoint and its sample sheet
    #[arg(long, value_name = "RUN")]
    out: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct MaskedArgs {
    /// Gives the masks, where DATA is not a folder of images/ and masks/ [default: one is trained]
    #[arg(long, value_name = "MODEL")]
    segmenter: Option<PathBuf>,
    #[command(flatten)]
    pub run: Args,
}

#[derive(clap::Args)]
pub struct AlignerArgs {
    /// A folder from `synth render` [default: the built-in fleet]
    #[arg(long, value_name = "DIR")]
    renders: Option<PathBuf>,
    /// Images of real sea with no ships [default: the backgrounds of the real chips]
    #[arg(long, value_name = "DIR")]
    sea: Option<PathBuf>,
    #[command(flatten)]
    pub masked: MaskedArgs,
}

impl MaskedArgs {
    pub fn sources(&self) -> Sources<'_> {
        Sources { segmenter: self.segmenter.as_deref(), ..Sources::default() }
    }
}

impl AlignerArgs {
    pub fn sources(&self) -> Sources<'_> {
        Sources { renders: self.renders.as_deref(), sea: self.sea.as_deref(), ..self.masked.sources() }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Go on with what is in --out, from its last checkpoint
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    reading: Reading,
}

/// Named as in [`crate::synth::Settings`].
#[derive(clap::Args, serde::Serialize)]
#[command(next_help_heading = "Training (the defaults are the preset's)")]
struct Given {
    /// [default: small]
    #[arg(long)]
    preset: Option<Preset>,
    /// The side of the square that the network works on, a multiple of 32
    #[arg(long, value_name = "N")]
    size: Option<u32>,
    /// The filters of the first layer
    #[arg(long, value_name = "N")]
    width: Option<u32>,
    #[arg(long, value_name = "N")]
    epochs: Option<u32>,
    /// The images in an epoch, however many the data has
    #[arg(long, value_name = "N")]
    epoch_images: Option<u32>,
    /// The images in a step
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// The learning rate of the first half of the run
    #[arg(long, value_name = "RATE")]
    lr: Option<f64>,
    /// The multiple of it for the aligner's discriminators
    #[arg(long, value_name = "S")]
    critic_lr_scale: Option<f64>,
    /// Of the aligner's cycle loss
    #[arg(long, value_name = "W")]
    cycle_weight: Option<f64>,
    /// Of the aligner's identity loss
    #[arg(long, value_name = "W")]
    identity_weight: Option<f64>,
    /// [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
}

impl Options {
    pub fn work(
        &self,
        device_args: &DeviceArgs,
        work: impl FnOnce(&StageTrainer<'_>) -> crate::Result<Ending>,
    ) -> Result<ExitCode> {
        self.reading.validate().map_err(crate::Error::Setting)?;
        let mut given = toml::Table::try_from(&self.given)?;
        let precision = device_args.precision()?;
        if precision != Precision::Auto {
            given.insert("precision".into(), toml::Value::try_from(precision)?);
        }
        let device = &device_args.open(device_args.cuda_options(), Kernels::Cudnn)?;
        let given = &given;
        let progress = &Bars::default();
        let trainer = StageTrainer {
            device,
            given,
            reading: self.reading,
            resume: self.resume,
            stop: interrupt::watch()?,
            progress,
        };
        Ok(interrupt::status(work(&trainer)?, "the same command with --resume"))
    }
}

pub fn run(args: &Args, stage: Stage, sources: Sources<'_>, device_args: &DeviceArgs) -> Result<ExitCode> {
    args.options.work(device_args, |trainer| trainer.train(stage, &args.data, sources, &args.out))
}
