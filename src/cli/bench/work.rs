//! The options that `run` and `profile` share: what to time, and for how long.

use crate::bench::{Ceilings, Work, Workload};
use crate::cli::bench::Common;
use crate::cli::bench::output::Format;
use crate::engine::device::cuda::CudaOptions;
use crate::engine::{DType, Device};
use crate::inference::{Kernels, probe};
use crate::models::{Architecture, Backbone, Classifier, Precision};
use anyhow::{Context, Result};
use serde::Serialize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct WorkArgs {
    /// [default: C2Net with 23 classes and random weights]
    model: Option<PathBuf>,
    /// Time a training step, in which each image has two views
    #[arg(long)]
    train: bool,
    /// Time only the head and its losses, forward and backward
    #[arg(long, conflicts_with = "train")]
    head_only: bool,
    /// The images in a batch
    #[arg(long, default_value = "1", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub batch: Vec<u16>,
    #[arg(long, default_value = "resnet50", value_delimiter = ',', conflicts_with = "model")]
    backbone: Vec<Backbone>,
    #[arg(long, default_value = "224", value_delimiter = ',', conflicts_with = "model", value_parser = clap::value_parser!(u16).range(32..=1024))]
    size: Vec<u16>,
    /// Seconds before timing starts; at least two batches run
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    pub warmup: Duration,
    /// Seconds of timing; at least three batches run
    #[arg(long, value_name = "S", default_value = "3", value_parser = seconds)]
    pub duration: Duration,
    /// On CUDA, launch kernels one by one, inside an NVTX range for each layer
    #[arg(long)]
    pub no_graph: bool,
    /// Leave the inputs and results on the device, as a profile always does
    #[arg(long)]
    pub no_transfers: bool,
    #[arg(long, default_value = "table")]
    pub format: Format,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    anyhow::ensure!((0.0..=86_400.0).contains(&seconds), "expected 0 to 86400 seconds");
    Ok(Duration::from_secs_f64(seconds))
}

/// What one figure is of.
#[derive(Clone, Serialize)]
pub struct Subject {
    pub device: String,
    pub work: Work,
    pub backbone: Backbone,
    pub head: crate::models::HeadKind,
    pub size: usize,
    pub precision: String,
    pub batch: usize,
    pub graph: bool,
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { device, work, backbone, size, precision, batch, .. } = self;
        write!(f, "{work:?}, {backbone} at {size}, {precision}, batch {batch}, on {device}")
    }
}

impl WorkArgs {
    pub fn work(&self) -> Work {
        match (self.train, self.head_only) {
            (true, _) => Work::Training,
            (_, true) => Work::Head,
            _ => Work::Inference,
        }
    }

    pub fn cuda_options(&self, common: &Common) -> Result<CudaOptions> {
        Ok(CudaOptions { graphs: !self.no_graph, ..common.cuda_options()? })
    }

    pub fn kernels(&self, common: &Common) -> Kernels {
        if self.work() == Work::Inference { common.device.inference_kernels() } else { Kernels::Cudnn }
    }

    /// The backbones and sizes to sweep. With a model file there is one, which [`WorkArgs::model`] ignores.
    pub fn forms(&self) -> Vec<(Backbone, u16)> {
        self.backbone.iter().flat_map(|&backbone| self.size.iter().map(move |&size| (backbone, size))).collect()
    }

    pub fn model(
        &self,
        (backbone, size): (Backbone, u16),
        device: &Device,
        precision: Precision,
    ) -> crate::Result<Classifier> {
        match &self.model {
            Some(path) => Classifier::open(path, device),
            None => probe::model(Architecture::numbered(23, backbone, size.into()), device, precision),
        }
    }

    pub fn subject(&self, architecture: &Architecture, workload: &Workload, batch: usize) -> Subject {
        let Architecture { backbone, head, size, .. } = *architecture;
        let device = workload.device();
        let graph = device.is_cuda() && !self.no_graph;
        Subject {
            device: device.to_string(),
            work: self.work(),
            backbone,
            head,
            size,
            precision: Precision::from(workload.dtype).to_string(),
            batch,
            graph,
        }
    }
}

/// The results of calling `work` for `duration`, and at least `least` times.
pub fn repeat<T>(
    duration: Duration,
    least: usize,
    mut work: impl FnMut() -> crate::Result<T>,
) -> crate::Result<Vec<T>> {
    let started = Instant::now();
    let mut results = Vec::new();
    while results.len() < least || started.elapsed() < duration {
        results.push(work()?);
    }
    Ok(results)
}

/// Runs `timed` between the calls that switch a profiler's capture on and off.
pub fn for_profilers<T>(device: &Device, timed: impl FnOnce() -> crate::Result<T>) -> Result<T> {
    device.as_cuda().map_or(Ok(()), |cuda| cuda.set_profiling(true))?;
    let result = timed();
    device.as_cuda().map_or(Ok(()), |cuda| cuda.set_profiling(false))?;
    Ok(result?)
}

#[derive(clap::Args)]
pub struct CeilingArgs {
    /// Take these instead of measuring them: f32 GFLOP/s, the convolutions' GFLOP/s, and GB/s
    #[arg(long, value_name = "F32,CONV,GB/S", value_parser = ceilings)]
    ceilings: Option<Ceilings>,
}

fn ceilings(text: &str) -> Result<Ceilings> {
    let figures = text.split(',').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    match figures[..] {
        [f32_gflops, convolution_gflops, gigabytes_per_second]
            if figures.iter().all(|figure| figure.is_normal() && *figure > 0.0) =>
        {
            Ok(Ceilings { f32_gflops, convolution_gflops, gigabytes_per_second })
        }
        _ => anyhow::bail!("expected three numbers above zero"),
    }
}

impl CeilingArgs {
    pub fn get(&self, device: &Device, dtype: DType) -> Result<(Ceilings, String)> {
        let measure =
            || Ceilings::measure(device, dtype).context("measuring the ceilings, which --ceilings can give instead");
        let ceilings = self.ceilings.map_or_else(measure, Ok)?;
        let is_derived = self.ceilings.is_none() && device.is_cuda() && dtype == DType::U8;
        let remark = if is_derived { " (twice f16's)" } else { "" };
        let Ceilings { f32_gflops, convolution_gflops, gigabytes_per_second } = ceilings;
        let precision = Precision::from(dtype);
        let how = if self.ceilings.is_some() { "Given" } else { "Measured" };
        let line = format!(
            "{how} ceilings: {f32_gflops:.0} GFLOP/s in f32, {convolution_gflops:.0} in {precision} convolutions{remark}, {gigabytes_per_second:.1} GB/s"
        );
        Ok((ceilings, line))
    }
}
