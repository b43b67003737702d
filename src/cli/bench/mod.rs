//! The `c2net-bench` command: checks, times and profiles the engine on the device at hand.

mod check;
mod kernels;
mod machine;
mod output;
mod profile;
mod run;
mod work;

use super::shared::{self, usage};
use crate::engine::Device;
use crate::engine::device::cuda::CudaOptions;
use crate::engine::device::cuda::images::SOURCES;
use crate::inference::Kernels;
use anyhow::Result;
use clap::Parser;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Checks, times and profiles c2net's engine on this machine
#[derive(Parser)]
#[command(name = "c2net-bench", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Time inference or a training step, over sweeps
    Run(run::Args),
    /// Time every step of one program against the machine's ceilings
    Profile(profile::Args),
    /// Check, then time, each kernel with a cold cache
    Kernels(kernels::Args),
    /// Hold every op and whole models against their references
    Check(check::Args),
}

#[derive(clap::Args)]
pub struct Common {
    /// What starts a worker, in place of this executable.
    #[arg(skip)]
    interpreter: Option<PathBuf>,
    #[command(flatten)]
    device: shared::DeviceArgs,
    /// Compile the CUDA kernels from this folder, an edited copy of kernels/ or of some of its files
    #[arg(long, global = true, value_name = "DIR")]
    kernels: Option<PathBuf>,
}

impl Common {
    fn cuda_options(&self) -> Result<CudaOptions> {
        let mut edited_sources = Vec::new();
        if let Some(folder) = &self.kernels {
            for entry in folder.read_dir().map_err(|cause| crate::Error::file(folder, cause))? {
                let (path, name) =
                    entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
                if name.starts_with('.') || !(name.ends_with(".cu") || name.ends_with(".cuh")) {
                    continue;
                } else if name.ends_with(".cu") && SOURCES.iter().all(|source| source.0 != name) {
                    // Measuring the built-in kernel in its place would mislead.
                    return Err(crate::Error::file(&path, "replaces no file of kernels/").into());
                }
                edited_sources.push((name, crate::files::read_text(&path)?));
            }
            if edited_sources.is_empty() {
                return Err(crate::Error::file(folder, "holds no .cu or .cuh file").into());
            }
        }
        Ok(CudaOptions { edited_sources, name_layers: true, ..self.device.cuda_options() })
    }

    fn require_card_for_kernels(&self, on_cuda: bool) -> Result<()> {
        if self.kernels.is_some() && !on_cuda { Err(usage("--kernels needs a CUDA device")) } else { Ok(()) }
    }

    fn open(&self, options: CudaOptions, kernels: Kernels) -> Result<Device> {
        let device = self.device.open(options, kernels)?;
        self.require_card_for_kernels(device.is_cuda()).map(|()| device)
    }
}

/// `interpreter` is the program that this process was started by, if that is not `c2net-bench` itself.
pub fn main(arguments: Vec<OsString>, interpreter: Option<PathBuf>) -> ExitCode {
    let Cli { command, mut common } = Cli::parse_from(arguments);
    common.interpreter = interpreter;
    let sweeps = matches!(command, Command::Run(_));
    let checked = if sweeps { Ok(()) } else { common.device.require_one_cpu() };
    shared::exit_status(checked.and_then(|()| match command {
        Command::Run(args) => run::run(&args, &common),
        Command::Profile(args) => profile::run(&args, &common),
        Command::Kernels(args) => kernels::run(&args, &common),
        Command::Check(args) => check::run(&args, &common),
    }))
}
