use super::scenes::{Cutting, LabelArgs};
use crate::cli::commands::bars::Bars;
use crate::cli::commands::interrupt;
use crate::cli::shared::{DeviceArgs, say};
use crate::engine::Device;
use crate::inference::Kernels;
use crate::models::{Architecture, Backbone, HeadKind, TensorFile};
use crate::train::folder::{CONFIG, RunFolder};
use crate::train::{OptimizerKind, Preset, Request, Settings, Training};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of class folders, of train/, val/ and test/ folders of those, or with --boxes of scenes
    data: PathBuf,
    /// The folder for the model, its checkpoint and its report
    #[arg(long, value_name = "RUN")]
    out: PathBuf,
    /// Go on with the run in RUN, from its last checkpoint
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    labels: LabelArgs,
}

#[derive(clap::Args)]
pub struct Options {
    /// Settings in TOML, such as another run's config.toml; options override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    reading: crate::Reading,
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
    /// The side that images are scaled to fit, 32 to 1024 [default: 224, or 64 for the backbones for small images]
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
    /// The backbone's peak learning rate [default: the backbone's own]
    #[arg(long, value_name = "RATE")]
    lr: Option<f64>,
    /// Blend pairs of images, by a share from Beta(ALPHA, ALPHA) [default: 0]
    #[arg(long, value_name = "ALPHA")]
    mixup: Option<f64>,
    /// Stochastic depth: how often the last block is left out [default: the backbone's own]
    #[arg(long, value_name = "RATE")]
    drop_path: Option<f64>,
    /// The share of each class held out for validation where DATA has no val/ [default: 0.1]
    #[arg(long, value_name = "F")]
    val_fraction: Option<f64>,
    /// Start from this model instead of ImageNet weights; its classes may differ
    #[arg(long, value_name = "MODEL", conflicts_with = "pretrained")]
    init: Option<PathBuf>,
    /// Weights such as tv_in1k, a timm or torchvision safetensors file, or none [default: the backbone's own]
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
    let mut given = args.options.given()?;
    if let Some(margin) = args.labels.margin {
        given.insert("margin".into(), margin.into());
    }
    let device = device_args.open(device_args.cuda_options(), Kernels::Cudnn)?;
    let train_on = |data: &Path, given| {
        let request = Request {
            data,
            data_name: &args.data,
            out: &args.out,
            given,
            resume: args.resume,
            offline: device_args.offline,
        };
        train(request, device_args, &device, "the same command with --resume")
    };
    let Some(scenes) = args.labels.read(std::slice::from_ref(&args.data))? else {
        return train_on(&args.data, with_class_names(given, args.labels.class_names.as_deref()));
    };
    let cutting = cutting(args, &given)?;
    scenes.with_chips(cutting, |chips, _| train_on(chips, given))
}

/// Scenes are cut as the run's settings say, which a resumed run has in its folder, and `--init` in its model.
fn cutting(args: &Args, given: &toml::Table) -> Result<Cutting> {
    RunFolder::check(&args.out, args.resume)?;
    let config = args.out.join(CONFIG);
    let mut table = if config.exists() { Settings::read_config(&config)? } else { toml::Table::new() };
    table.extend(given.clone());
    if config.exists() {
        // The config holds all that it took from that model, which may be gone.
        table.remove("init");
    }
    let settings = Settings::resolve(&table)?;
    let parent = settings.init.as_deref().map(|init| Architecture::of(&TensorFile::open(init)?)).transpose()?;
    let readings = parent.unwrap_or_default().readings(settings.reading())?;
    Ok(Cutting { readings, margin: settings.margin.unwrap_or(0.0), is_for_scoring: false, skips_training_split: false })
}

pub fn with_class_names(mut given: toml::Table, file: Option<&Path>) -> toml::Table {
    let named = file.map(|file| ("class_names".into(), file.to_string_lossy().as_ref().into()));
    given.extend(Settings::anchor_paths(named.into_iter().collect(), Path::new("")));
    given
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
