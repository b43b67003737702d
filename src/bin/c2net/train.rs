use crate::bars::Bars;
use crate::interrupt;
use crate::shared::{DeviceArgs, say};
use anyhow::Result;
use c2net::engine::Device;
use c2net::inference::Kernels;
use c2net::models::{Backbone, HeadKind};
use c2net::train::{OptimizerKind, Preset, Request, Settings, Training};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of class folders, or of train/, val/ and test/ folders of those
    data: PathBuf,
    /// The folder for the model, its checkpoint and its report
    #[arg(long, value_name = "RUN")]
    out: PathBuf,
    /// Go on with the run in RUN, from its last checkpoint
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// Settings in TOML, such as another run's config.toml; options override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    reading: c2net::Reading,
}

/// Named as in [`Settings`].
#[derive(clap::Args, serde::Serialize)]
struct Given {
    /// The settings to start from [default: default]
    #[arg(long)]
    preset: Option<Preset>,
    /// [default: resnet50]
    #[arg(long)]
    backbone: Option<Backbone>,
    /// The side that images are scaled to fit, 32 to 1024 [default: 224]
    #[arg(long, value_name = "N")]
    size: Option<u32>,
    /// [default: c2net]
    #[arg(long)]
    head: Option<HeadKind>,
    /// [default: 30]
    #[arg(long, value_name = "N")]
    epochs: Option<u32>,
    /// The images in a step, each seen in two views [default: 16]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// [default: adamw]
    #[arg(long)]
    optimizer: Option<OptimizerKind>,
    /// The backbone's peak learning rate [default: 0.0003]
    #[arg(long, value_name = "RATE")]
    lr: Option<f64>,
    /// The share of each class held out for validation where DATA has no val/ [default: 0.1]
    #[arg(long, value_name = "F")]
    val_fraction: Option<f64>,
    /// A CSV file with rows of `folder,display name`
    #[arg(long, value_name = "FILE")]
    class_names: Option<PathBuf>,
    /// Start from this model instead of ImageNet weights; its classes may differ
    #[arg(long, value_name = "MODEL", conflicts_with = "pretrained")]
    init: Option<PathBuf>,
    /// tv_in1k, a1_in1k, a timm or torchvision safetensors file, or none [default: tv_in1k]
    #[arg(long, value_name = "NAME|FILE|none")]
    pretrained: Option<String>,
}

impl Options {
    pub fn given(&self) -> Result<toml::Table> {
        let mut given = self.config.as_deref().map(Settings::read_config).transpose()?.unwrap_or_default();
        given.extend(Settings::anchor_paths(toml::Table::try_from(&self.given)?, Path::new("")));
        given.extend(toml::Table::try_from(self.reading)?);
        Ok(given)
    }
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let given = args.options.given()?;
    let request =
        Request { data: &args.data, out: &args.out, given, resume: args.resume, offline: device_args.offline };
    train(
        request,
        device_args,
        &device_args.open(device_args.cuda_options(), Kernels::Cudnn)?,
        "the same command with --resume",
    )
}

pub fn with_precision(mut given: toml::Table, device_args: &DeviceArgs) -> Result<toml::Table> {
    if !device_args.precision.is_empty() {
        given.insert("precision".into(), toml::Value::try_from(device_args.precision()?)?);
    }
    Ok(given)
}

/// `resumer` is what goes on with the run after Ctrl-C.
pub fn train(mut request: Request<'_>, device_args: &DeviceArgs, device: &Device, resumer: &str) -> Result<ExitCode> {
    request.given = with_precision(request.given, device_args)?;
    let bars = Bars::default();
    let Some(training) = Training::prepare(&request, device, &bars)? else {
        say(&format!("the run in {} is finished, and stays as it is", request.out.display()));
        return Ok(ExitCode::SUCCESS);
    };
    let settings = training.settings();
    say(&format!(
        "training {} at {} in {}",
        settings.backbone,
        settings.size,
        settings.precision.for_training(device)?
    ));
    Ok(interrupt::status(training.run(interrupt::watch()?, &bars)?, resumer))
}
