//! `c2net-bench kernels`: each distinct op of a model, checked and then timed alone with a cold cache.

use crate::bench::{CacheFlush, Ceilings, TimedStep, median};
use crate::check::{Case, fusions, model_cases, tape_cases};
use crate::cli::bench::Common;
use crate::cli::bench::machine::Machine;
use crate::cli::bench::output::{Both, Format, cells, whole_percent, without_empty_columns};
use crate::cli::bench::work::{CeilingArgs, for_profilers};
use crate::cli::shared::{say, table, usage};
use crate::engine::Device;
use crate::engine::device::KernelInfo;
use crate::inference::Kernels;
use crate::models::{Architecture, Backbone, Precision};
use crate::synth::{Preset, Stage, tapes};
use anyhow::Result;
use serde::Serialize;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Only the cases whose op or fusion has this in its name, such as conv, norm or frm
    filter: Option<String>,
    /// The images in a batch; a classifier trains on twice as many views [default: 16, or the preset's]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    batch: Option<u16>,
    /// A network of the synthetic pipeline, instead of the classifier
    #[arg(long, conflicts_with_all = ["backbone", "size"])]
    stage: Option<Stage>,
    /// The size of that network
    #[arg(long, default_value = "small", requires = "stage")]
    preset: Preset,
    #[arg(long, default_value = "resnet50")]
    backbone: Backbone,
    #[arg(long, default_value = "224")]
    size: usize,
    /// The timed runs of each case, whose median is shown
    #[arg(long, value_name = "N", default_value = "7", value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// The memory to go through before each run, which should be several times the caches
    #[arg(long, value_name = "MIB", default_value = "256", value_parser = clap::value_parser!(u16).range(1..=4096))]
    flush: u16,
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    ceilings: CeilingArgs,
}

#[derive(Serialize)]
struct Comparison {
    name: &'static str,
    fused_microseconds: f64,
    unfused_microseconds: f64,
}

#[derive(Default, Serialize)]
struct Results {
    kernels: Vec<TimedStep>,
    fusions: Vec<Comparison>,
    /// The cases that were wrong, and so were not timed.
    failures: Vec<String>,
}

struct Timer<'a> {
    device: &'a Device,
    flush: CacheFlush,
    ceilings: Ceilings,
    repeats: u16,
}

impl Timer<'_> {
    /// `None`, and an entry in `failures`, for a case that is wrong.
    fn time(&mut self, case: &Case, failures: &mut Vec<String>) -> Result<Option<Vec<TimedStep>>> {
        let verdict = case.check(self.device)?;
        if !verdict.passed() {
            say(&format!("FAILED {}: {}", case.name, verdict.detail));
            failures.push(case.name.clone());
            return Ok(None);
        }
        let mut program = case.program(self.device)?;
        program.run_timed()?;
        let cold = |_| Ok(self.flush.run().and_then(|()| program.run_timed())?);
        let runs: Vec<Vec<f64>> = for_profilers(self.device, || (0..self.repeats).map(cold).collect())?;
        let timed = |(index, info)| {
            TimedStep::new(
                Clone::clone(info),
                median(runs.iter().map(|run: &Vec<f64>| run[index]).collect()),
                &self.ceilings,
            )
        };
        Ok(Some(program.steps().iter().enumerate().map(timed).collect()))
    }
}

impl Results {
    fn as_table(&self) -> String {
        let titles = [
            "op",
            "shape",
            "kernel",
            "µs",
            "GFLOP/s",
            "GB/s",
            "of compute",
            "of bandwidth",
            "threads",
            "registers",
            "shared",
            "spills",
        ];
        let mut kernels = vec![cells(&titles)];
        for step in &self.kernels {
            let each = |pick: fn(&KernelInfo) -> Option<usize>| {
                let figures = step.info.kernels.iter().filter_map(pick);
                figures.map(|figure| figure.to_string()).collect::<Vec<_>>().join("/")
            };
            let mut line = vec![step.op_and_detail(), step.info.shape.clone(), step.kernel_names()];
            line.extend(
                [step.microseconds, step.gflops, step.gigabytes_per_second].map(|figure| format!("{figure:.1}")),
            );
            line.extend([step.compute_share, step.bandwidth_share].map(whole_percent));
            line.extend([
                each(|k| k.threads),
                each(|k| k.registers),
                each(|k| k.shared_bytes),
                each(|k| k.spill_bytes),
            ]);
            kernels.push(line);
        }
        let mut fusions = vec![cells(&["fusion", "fused µs", "unfused µs", "gain"])];
        for &Comparison { name, fused_microseconds: fused, unfused_microseconds: unfused } in &self.fusions {
            fusions.push(vec![
                name.into(),
                format!("{fused:.1}"),
                format!("{unfused:.1}"),
                format!("{:.2}×", unfused / fused),
            ]);
        }
        [(without_empty_columns(kernels), 3), (fusions, 1)]
            .iter()
            .filter(|(rows, _)| rows.len() > 1)
            .map(|(rows, text)| table(rows, *text) + "\n")
            .collect()
    }
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode> {
    // In bf16 and f32 the cases are also those of a training step.
    let only_infers = args.stage.is_none() && matches!(common.device.precision()?, Precision::F16 | Precision::Int8);
    let kernels = if only_infers { Kernels::Own } else { Kernels::Cudnn };
    let device = common.open(common.cuda_options()?, kernels)?;
    let dtype = common.device.precision()?.for_inference(&device)?;
    let batch = args.batch.map_or(16, usize::from);
    let wanted = |name: &str| name.to_lowercase().contains(&args.filter.as_deref().unwrap_or("").to_lowercase());
    let mut cases = match args.stage {
        Some(stage) => tape_cases(stage.name(), tapes(stage, args.preset, dtype, args.batch.map(usize::from))?),
        None => model_cases(&Architecture::numbered(23, args.backbone, args.size), dtype, batch, device.is_cuda())?,
    };
    // Past the op's name come its fields, and a convolution's mention its norm.
    cases.retain(|case| wanted(case.name.split(['(', '{']).next().unwrap_or("")));
    let fusions: Vec<_> = fusions(dtype, batch)
        .into_iter()
        .filter(|fusion| args.stage.is_none() && dtype.is_float() && wanted(fusion.name))
        .collect();
    if cases.is_empty() && fusions.is_empty() {
        return Err(usage("no op or fusion has such a name"));
    }
    say(&format!("checking and timing {} cases and {} fusions", cases.len(), fusions.len()));
    let (ceilings, ceilings_line) = args.ceilings.get(&device, dtype)?;
    let mut timer = Timer {
        device: &device,
        flush: CacheFlush::new(&device, usize::from(args.flush) << 20)?,
        ceilings,
        repeats: args.repeats,
    };
    let mut results = Results::default();
    for case in &cases {
        for step in timer.time(case, &mut results.failures)?.into_iter().flatten() {
            let identity =
                |step: &TimedStep| (step.op_and_detail(), step.info.shape.clone(), step.info.flops, step.info.bytes);
            if results.kernels.iter().all(|other| identity(other) != identity(&step)) {
                results.kernels.push(step);
            }
        }
    }
    for fusion in &fusions {
        let mut total = |case| {
            timer
                .time(case, &mut results.failures)
                .map(|steps| steps.map(|steps| steps.iter().map(|step| step.microseconds).sum()))
        };
        if let (Some(fused_microseconds), Some(unfused_microseconds)) = (total(&fusion.fused)?, total(&fusion.unfused)?)
        {
            results.fusions.push(Comparison { name: fusion.name, fused_microseconds, unfused_microseconds });
        }
    }

    // A tile that was passed over is a wrong kernel too, though what took its place has been timed.
    results.failures.extend(device.as_cuda().map_or(Vec::new(), |cuda| cuda.options.notices.all()));

    let machine = Machine::of(&device);
    let rows: Vec<_> = results.kernels.iter().map(|step| Both { first: step, second: &machine }).collect();
    let whole = Both {
        first: serde_json::json!({"device": device.to_string(), "ceilings": ceilings}),
        second: Both { first: &machine, second: &results },
    };
    args.format.print(&whole, &rows, || format!("{}{machine}\n{ceilings_line}\n", results.as_table()))?;
    Ok(if results.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
