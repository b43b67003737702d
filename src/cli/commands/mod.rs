//! The `c2net` command: arguments and printing, a file for each subcommand.

mod ablate;
mod bars;
mod chips;
mod compare;
mod demo;
mod doctor;
mod eval;
mod export;
mod extend;
mod info;
mod interrupt;
mod predict;
mod quantize;
mod scenes;
mod synth;
mod train;

use super::shared;
use clap::Parser;
use std::ffi::OsString;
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
    /// Render a synthetic fleet, train on it, and classify the ships of a rendered harbour
    Demo(demo::Args),
    /// Train a classifier on a folder of class folders, or on labelled scenes
    Train(Box<train::Args>),
    /// Score a model on labelled images
    Eval(eval::Args),
    /// Classify images, or boxes of scenes
    Predict(predict::Args),
    /// Cut labelled scenes into class folders
    Chips(chips::Args),
    /// Add classes to a model from a few chips of each, with no training
    Extend(extend::Args),
    /// Describe a model
    Info(info::Args),
    /// Make an int8 model, for faster inference on the CPU
    Quantize(quantize::Args),
    /// Write a model as ONNX
    Export(export::Args),
    /// Run the paper's ablations, and print them beside its figures
    Ablate(Box<ablate::Args>),
    /// Train backbones on a real data set and on its hybrid, and print their scores side by side
    Compare(Box<compare::Args>),
    /// Make synthetic training images
    #[command(subcommand)]
    Synth(synth::Command),
    /// Show what this machine offers, and test it
    Doctor,
}

/// The first of the `arguments` is the program's name.
pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Cli { command, device } = Cli::parse_from(arguments);
    shared::exit_status(device.require_one_cpu().and_then(|()| match command {
        Command::Demo(args) => demo::run(&args, &device),
        Command::Train(args) => train::run(&args, &device),
        Command::Eval(args) => eval::run(&args, &device),
        Command::Predict(args) => predict::run(&args, &device),
        Command::Compare(args) => compare::run(&args, &device),
        Command::Chips(args) => chips::run(&args, &device),
        Command::Extend(args) => extend::run(&args, &device),
        Command::Info(args) => info::run(&args, &device),
        Command::Quantize(args) => quantize::run(&args, &device),
        Command::Export(args) => export::run(&args, &device),
        Command::Ablate(args) => ablate::run(&args, &device),
        Command::Synth(command) => synth::run(&command, &device),
        Command::Doctor => doctor::run(&device),
    }))
}
