use super::share;
use super::train::Options;
use crate::cli::shared::DeviceArgs;
use crate::synth::{Build, Finish, Up};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of class folders, or of train/, val/ and test/ folders of those
    data: PathBuf,
    /// It has a sub-folder of meshes for each class to top up, named as in DATA
    #[arg(long, value_name = "DIR")]
    meshes: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The synthetic chips for each real training chip of those classes
    #[arg(long, value_name = "R", default_value_t = 7.0, value_parser = ratio)]
    ratio: f64,
    /// How often each of those real chips stands in train/. With 1, as in the paper, the synthetic ones swamp them
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=100))]
    copies: u16,
    /// The last stage of the pipeline
    #[arg(long, default_value = "harmonized")]
    until: Finish,
    /// The share of each class's real chips held out for validation where DATA has no val/
    #[arg(long, value_name = "F", default_value_t = 0.1, value_parser = share)]
    val_fraction: f64,
    /// The share of the synthetic ships that lie at a quay
    #[arg(long, value_name = "F", default_value_t = 0.7, value_parser = share)]
    moored: f64,
    /// The axis of the meshes that points to the sky
    #[arg(long, default_value = "y")]
    up: Up,
    /// [default: one is trained]
    #[arg(long, value_name = "MODEL")]
    segmenter: Option<PathBuf>,
    /// [default: one is trained]
    #[arg(long, value_name = "MODEL")]
    aligner: Option<PathBuf>,
    /// [default: one is trained]
    #[arg(long, value_name = "MODEL")]
    harmonizer: Option<PathBuf>,
    /// Images of real sea with no ships, for the aligner [default: the backgrounds of the real chips]
    #[arg(long, value_name = "DIR")]
    sea: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| *ratio > 0.0 && *ratio <= 1e6).ok_or("expected a number above 0, such as 7")
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let Args { ratio, until, val_fraction, moored, up, .. } = *args;
    let [segmenter, aligner, harmonizer, sea] =
        [&args.segmenter, &args.aligner, &args.harmonizer, &args.sea].map(Option::as_deref);
    let data = &*args.data;
    let meshes = &*args.meshes;
    let copies = args.copies.into();
    let build =
        Build { data, meshes, up, ratio, copies, until, val_fraction, moored, segmenter, aligner, harmonizer, sea };
    args.options.work(device_args, |trainer| build.run(trainer, &args.out))
}
