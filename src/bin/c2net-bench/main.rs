//! The `c2net-bench` command: checks and times the engine on the device at hand.

mod check;
mod run;
#[path = "../shared/mod.rs"]
mod shared;

use clap::Parser;
use std::process::ExitCode;

/// Checks and times c2net's engine on this machine
#[derive(Parser)]
#[command(name = "c2net-bench", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    device: shared::DeviceArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Time inference or a training step
    Run(run::Args),
    /// Hold every op and whole models against their references
    Check(check::Args),
}

fn main() -> ExitCode {
    let Cli { command, device } = Cli::parse();
    shared::exit_status(match command {
        Command::Run(args) => run::run(&args, &device),
        Command::Check(args) => check::run(&args, &device),
    })
}
