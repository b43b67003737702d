use crate::cli::shared::{DeviceArgs, say, usage};
use crate::models::Classifier;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// The file to write, which takes a batch of normalised f32 NCHW images and gives logits
    #[arg(long, value_name = "FILE")]
    onnx: PathBuf,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    // An earlier export may be replaced, but never a model or anything else by mistake.
    if args.onnx.exists() && args.onnx.extension().is_none_or(|ending| ending != "onnx") {
        return Err(usage(&format!(
            "--onnx {} would overwrite a file that does not end in .onnx",
            args.onnx.display()
        )));
    }
    let model = Classifier::load(&args.model, &device_args.cpu(device_args.threads())?)?;
    let bytes = model.to_onnx()?;
    crate::files::write_atomically(&args.onnx, |file| file.write_all(&bytes))?;
    say(&format!(
        "wrote {}{}",
        args.onnx.display(),
        if model.is_int8() { ", with the int8 weights as f32" } else { "" }
    ));
    Ok(ExitCode::SUCCESS)
}
