//! What the two programs have in common: the options that choose a device, messages, and the exit status.

use crate::engine::Device;
use crate::engine::device::cpu::{Isa, cores};
use crate::engine::device::cuda::{Convolutions, CudaOptions, Notices};
use crate::files::printable;
use crate::inference::{Chosen, DeviceChoice, Kernels, TuningFile};
use crate::models::Precision;
use anyhow::Result;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    /// auto takes the first GPU if it passes a self-test; cuda never falls back to the CPU
    #[arg(long, global = true, default_value = "auto", value_name = "auto|cpu|cuda[:N]")]
    pub device: DeviceChoice,
    /// The type that the backbone computes in [default: auto]
    #[arg(long, global = true, value_delimiter = ',')]
    pub precision: Vec<Precision>,
    /// Whose convolutions a GPU runs
    #[arg(long, global = true, default_value = "auto")]
    pub convolutions: Convolutions,
    /// CPU threads [default: all cores]
    #[arg(long, global = true, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Vec<u16>,
    /// Force the CPU's micro-kernels: avx512-bf16, avx512-vnni, avx512, avx2-vnni, avx2 or portable [default: the best]
    #[arg(long, global = true, env = "C2NET_ISA", value_delimiter = ',')]
    pub isa: Vec<Isa>,
    /// Never use the network
    #[arg(long, global = true)]
    pub offline: bool,
}

impl DeviceArgs {
    /// The most threads that were asked for.
    pub fn threads(&self) -> usize {
        self.threads.iter().copied().max().map_or_else(cores, usize::from)
    }

    /// Refuses a list of threads or of instruction sets, which only `c2net-bench run` sweeps.
    pub fn require_one_cpu(&self) -> Result<()> {
        if self.threads.len() > 1 || self.isa.len() > 1 {
            return Err(usage("this command takes one --threads and one --isa"));
        }
        Ok(())
    }

    /// The one precision of a command that does not sweep.
    pub fn precision(&self) -> Result<Precision> {
        match self.precision[..] {
            [] => Ok(Precision::Auto),
            [one] => Ok(one),
            _ => Err(usage("this command takes one --precision")),
        }
    }

    pub fn cpu(&self, threads: usize) -> Result<Device> {
        Ok(Device::cpu_with(threads, self.isa.first().copied().unwrap_or_else(Isa::best))?)
    }

    /// Those that read and write images. Call this or [`Self::open`], once.
    pub fn start_threads(&self) -> Result<()> {
        Ok(rayon::ThreadPoolBuilder::new().num_threads(self.threads()).build_global()?)
    }

    /// A card checks and times its kernels, remembers the results, and says what it passes over.
    pub fn cuda_options(&self) -> CudaOptions {
        CudaOptions {
            convolutions: self.convolutions,
            notices: Arc::new(Notices::told_to(say)),
            ..TuningFile::options()
        }
    }

    /// What a classifier's inference needs, at every precision that was asked for.
    pub fn inference_kernels(&self) -> Kernels {
        let needs_cudnn = self.precision.iter().any(|&precision| Kernels::for_inference(precision) == Kernels::Cudnn);
        if needs_cudnn { Kernels::Cudnn } else { Kernels::Own }
    }

    /// Says what `auto` chose.
    pub fn open(&self, options: CudaOptions, kernels: Kernels) -> Result<Device> {
        self.start_threads()?;
        let Chosen { device, passed_over } = self.device.open(self.cpu(self.threads())?, options, kernels)?;
        if self.device == DeviceChoice::Auto {
            let why = passed_over.map(|cause| format!("; the GPU was passed over: {cause}")).unwrap_or_default();
            say(&format!("device: {device}{why}"));
        }
        Ok(device)
    }
}

/// An error that ends with status 2.
pub fn usage(message: &str) -> anyhow::Error {
    crate::Error::Setting(message.into()).into()
}

/// A line on standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(message: &str) {
    let lines: Vec<String> = message.split('\n').map(printable).collect();
    writeln!(std::io::stderr(), "{}", lines.join("\n")).ok();
}

/// 0 when done, 1 on failure and 2 for wrong usage. A closed pipe ends quietly.
pub fn exit_status(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        say(&format!("error: {error:#}"));
        ExitCode::from(if matches!(error.downcast_ref(), Some(crate::Error::Setting(_))) { 2 } else { 1 })
    })
}

/// Aligns rows in columns. The first `text_columns` stand on the left, and the rest on the right.
pub fn table(rows: &[Vec<String>], text_columns: usize) -> String {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
        if column < text_columns { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") }
    };
    rows.iter()
        .map(|row| row.iter().zip(&widths).enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n")
        .collect()
}
