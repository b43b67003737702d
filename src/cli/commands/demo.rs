use crate::cli::commands::bars::Bars;
use crate::cli::shared::{DeviceArgs, say};
use crate::inference::Kernels;
use crate::synth::{Class, Look, POSES, Renders, write_harbour};
use crate::train::Request;
use anyhow::Result;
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
    let data = &folder.join("images");
    let request = Request { data, data_name: data, out: &run, given, resume: true, offline: true };
    let status = super::train::train(request, device_args, &device, "the same command")?;
    if status != ExitCode::SUCCESS {
        return Ok(status);
    }

    let model = run.join("model.safetensors");
    let [scene, boxes, annotated] = ["harbour.png", "harbour.csv", "annotated"].map(|name| args.out.join(name));
    write_harbour(&Class::fleet(), &scene, &boxes)?;
    let predict = super::predict::Args::annotating(model.clone(), scene.clone(), boxes.clone(), annotated.clone());
    let status = super::predict::classify(&predict, device_args, &device)?;
    say(&format!("{} shows the synthetic ships", folder.join("sheet.png").display()));
    say(&format!("{} shows the answers for a rendered harbour", annotated.join("000000-harbour.jpg").display()));
    say("next, give it a scene and boxes of your own in place of these:");
    let [model, scene, boxes] = [model, scene, boxes].map(|path| shell_word(&path));
    say(&format!("  c2net predict {model} {scene} --boxes {boxes} --format csv"));
    Ok(status)
}

/// A path as a shell would take it.
fn shell_word(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
