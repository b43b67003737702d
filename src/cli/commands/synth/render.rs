use crate::cli::commands::bars::Bars;
use crate::cli::shared::{DeviceArgs, say, usage};
use crate::synth::{Class, Look, Renders, Up};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

#[derive(clap::Args)]
pub struct Args {
    /// A class each: a glTF, GLB or OBJ file, or a folder of them [default: the built-in fleet]
    #[arg(value_name = "MESH")]
    meshes: Vec<PathBuf>,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The chips in all, shared evenly among the classes
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// A chip's longer side
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(32..=1024))]
    size: u32,
    /// Images of empty sea, to use instead of the procedural one
    #[arg(long, value_name = "DIR")]
    backgrounds: Option<PathBuf>,
    /// The most that a view is from straight down
    #[arg(long, value_name = "DEGREES", default_value_t = 25, value_parser = clap::value_parser!(u8).range(0..=60))]
    off_nadir: u8,
    /// The share of the ships that lie at a quay
    #[arg(long, value_name = "F", default_value_t = 0.7, value_parser = super::share)]
    moored: f64,
    /// The axis of the meshes that points to the sky
    #[arg(long, default_value = "y")]
    up: Up,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    if device_args.device != crate::DeviceChoice::Auto && device_args.device != crate::DeviceChoice::Cpu {
        return Err(usage("synth render runs on the CPU; leave out --device"));
    }
    device_args.start_threads()?;
    let classes = if args.meshes.is_empty() { Class::fleet() } else { Class::from_paths(&args.meshes, args.up)? };
    let renders = Renders {
        classes: &classes,
        splits: &[("", args.count as usize)],
        look: Look { side: args.size, most_off_nadir: args.off_nadir.into(), moored: args.moored as f32 },
        seed: args.seed,
        backgrounds: args.backgrounds.as_deref(),
    };
    let started = Instant::now();
    renders.write(&args.out, &Bars::default())?;
    let rate = f64::from(args.count) / started.elapsed().as_secs_f64();
    let sheet = args.out.join("sheet.png");
    say(&format!("rendered {} synthetic chips at {rate:.0} a second; {} shows some", args.count, sheet.display()));
    Ok(ExitCode::SUCCESS)
}
