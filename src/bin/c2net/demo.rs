use crate::bars::Bars;
use crate::shared::{DeviceArgs, say};
use anyhow::Result;
use c2net::inference::Kernels;
use c2net::synth::{Class, Look, POSES, Renders};
use c2net::train::Request;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the renders and the run
    #[arg(long, value_name = "DIR", default_value = "runs/demo")]
    out: PathBuf,
    /// The chips to train on; a sixth as many more are the test
    #[arg(long, value_name = "N", default_value_t = 3000, value_parser = clap::value_parser!(u32).range(60..=1_000_000))]
    count: u32,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let device = device_args.open(device_args.cuda_options(), Kernels::Cudnn)?;
    let folder = args.out.join("renders");
    let run = args.out.join("run");
    say("every ship in this demo is synthetic, so its accuracy says nothing about real imagery");
    if !folder.join(POSES).exists() {
        let classes = &Class::fleet();
        let count = args.count as usize;
        let splits = &[("train", count), ("test", count / 6)];
        Renders {
            classes,
            splits,
            look: Look { side: 128, moored: 0.0, ..Look::default() },
            seed: 0,
            backgrounds: None,
        }
        .write(&folder, &Bars::default())?;
    }
    // Small enough for a few minutes on two cores, and with no weights to download.
    let given = toml::toml! {
        backbone = "resnet18"
        size = 64
        pretrained = "none"
        epochs = 2
        lr = 0.001
        grey = 0.0
        val_fraction = 0.05
    };
    let request = Request { data: &folder.join("images"), out: &run, given, resume: true, offline: true };
    let status = crate::train::train(request, device_args, &device, "the same command")?;
    say(&format!("{} shows the synthetic ships", folder.join("sheet.png").display()));
    Ok(status)
}
