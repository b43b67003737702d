//! The `c2net` command: arguments and printing, a file for each subcommand.

mod ablate;
mod bars;
mod demo;
mod doctor;
mod eval;
mod export;
mod interrupt;
mod predict;
mod quantize;
#[path = "../shared/mod.rs"]
mod shared;
mod synth;
mod train;

use clap::Parser;
use std::process::ExitCode;

/// Trains and runs fine-grained ship classifiers on overhead imagery
#[derive(Parser)]
#[command(name = "c2net", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    device: shared::DeviceArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Render a synthetic fleet, train on it, and score unseen renders
    Demo(demo::Args),
    /// Train a classifier on a folder with a sub-folder for each class
    Train(Box<train::Args>),
    /// Score a model on labelled images
    Eval(eval::Args),
    /// Classify images
    Predict(predict::Args),
    /// Make an int8 model, for faster inference on the CPU
    Quantize(quantize::Args),
    /// Write a model as ONNX
    Export(export::Args),
    /// Run the paper's ablations, and print them beside its figures
    Ablate(Box<ablate::Args>),
    /// Make synthetic training images
    #[command(subcommand)]
    Synth(synth::Command),
    /// Show what this machine offers, and test it
    Doctor,
}

fn main() -> ExitCode {
    let Cli { command, device } = Cli::parse();
    shared::exit_status(device.require_one_cpu().and_then(|()| match command {
        Command::Demo(args) => demo::run(&args, &device),
        Command::Train(args) => train::run(&args, &device),
        Command::Eval(args) => eval::run(&args, &device),
        Command::Predict(args) => predict::run(&args, &device),
        Command::Quantize(args) => quantize::run(&args, &device),
        Command::Export(args) => export::run(&args, &device),
        Command::Ablate(args) => ablate::run(&args, &device),
        Command::Synth(command) => synth::run(&command, &device),
        Command::Doctor => doctor::run(&device),
    }))
}
