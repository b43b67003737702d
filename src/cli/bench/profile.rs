//! `c2net-bench profile`: every step of one program.

use crate::bench::{Feed, Profile, Task, TimedStep, Workload};
use crate::cli::bench::Common;
use crate::cli::bench::machine::Machine;
use crate::cli::bench::output::{Both, cells, fitted, whole_percent};
use crate::cli::bench::work::{CeilingArgs, WorkArgs, for_profilers, repeat};
use crate::cli::shared::{table, usage};
use crate::files::write_text;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// The table fits a terminal of so many columns.
const WIDTH: usize = 120;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: WorkArgs,
    /// List every step in the table, in the order that they run unless --sort is given
    #[arg(long)]
    all: bool,
    /// List so many steps
    #[arg(long, value_name = "N", default_value = "10", conflicts_with = "all")]
    top: usize,
    /// Which steps come first [default: time]
    #[arg(long)]
    sort: Option<Sort>,
    /// Write the median replay as a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Write an HTML page with a roofline plot
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    ceilings: CeilingArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    /// The slowest
    Time,
    /// The first to run
    Order,
    /// The most arithmetic
    Flops,
    /// The most memory traffic
    Bytes,
    /// The furthest below both ceilings
    Efficiency,
}

impl Sort {
    /// Lower keys come first.
    fn key(self, step: &TimedStep) -> f64 {
        match self {
            Self::Time => -step.microseconds,
            Self::Order => 0.0,
            Self::Flops => -(step.info.flops as f64),
            Self::Bytes => -(step.info.bytes as f64),
            Self::Efficiency => step.compute_share.max(step.bandwidth_share),
        }
    }
}

fn share_text(microseconds: f64, profile: &Profile) -> String {
    format!("{:.1}%", 100.0 * microseconds / profile.microseconds)
}

fn op_table(profile: &Profile) -> String {
    let mut rows = vec![cells(&["op", "steps", "µs", "share"])];
    for (op, count, microseconds) in profile.by_op() {
        rows.push(vec![op.into(), count.to_string(), format!("{microseconds:.1}"), share_text(microseconds, profile)]);
    }
    table(&rows, 1)
}

fn step_table(profile: &Profile, steps: &[&TimedStep]) -> String {
    let mut rows = vec![cells(&["layer", "op", "result", "method", "µs", "share", "compute", "memory"])];
    for step in steps {
        let result = step.info.shape.rsplit('[').next().unwrap_or_default().trim_end_matches(']');
        rows.push(vec![
            step.info.layer.trim_start_matches("backbone.").replace(" backward", "'"),
            step.op_and_detail().trim_start_matches("Packed").into(),
            result.into(),
            step.method(),
            format!("{:.1}", step.microseconds),
            share_text(step.microseconds, profile),
            whole_percent(step.compute_share),
            whole_percent(step.bandwidth_share),
        ]);
    }
    table(&fitted(rows, 4, WIDTH), 4)
}

fn as_table(profile: &Profile, about: &[String], args: &Args) -> String {
    let sort = args.sort.unwrap_or(if args.all { Sort::Order } else { Sort::Time });
    let mut steps: Vec<&TimedStep> = profile.steps.iter().collect();
    steps.sort_by(|a, b| sort.key(a).total_cmp(&sort.key(b)));
    if !args.all {
        steps.truncate(args.top);
    }
    let total = profile.steps.len();
    let mut notes = vec![format!(
        "These are {} of {total} steps. Compute and memory are shares of the ceilings, and ' marks a backward pass.",
        steps.len()
    )];
    if steps.iter().any(|step| step.kernel_names().contains("Winograd")) {
        notes.push("Winograd's method saves products that still count as compute, so it can pass 100%.".into());
    }
    let Profile { replays, microseconds, .. } = profile;
    let launches: usize = profile.steps.iter().map(|step| step.info.kernels.len()).sum();
    let gigabytes = profile.steps.iter().map(|step| step.info.bytes).sum::<usize>() as f64 / 1e9;
    notes.push(format!(
        "The median of {replays} replays took {microseconds:.1} µs, in {launches} launches that move {gigabytes:.2} GB."
    ));
    notes.extend_from_slice(about);
    format!("{}\n{}\n{}\n", op_table(profile), step_table(profile, &steps), notes.join("\n"))
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode> {
    let precision = common.device.precision()?;
    let (&[form], &[batch]) = (&args.work.forms()[..], &args.work.batch[..]) else {
        return Err(usage("a profile is of one backbone, size and batch"));
    };
    let device = common.open(args.work.cuda_options(common)?, args.work.kernels(common))?;
    let model = args.work.model(form, &device, precision)?;
    let task = Task { work: args.work.work(), feed: Feed::Device, precision, batch: batch.into(), threads: 1 };
    let architecture = model.architecture().clone();
    let mut workload = Workload::new(model, &task)?;
    let subject = args.work.subject(&architecture, &workload, task.batch);
    let machine = Machine::of(&device);
    let (ceilings, ceilings_line) = args.ceilings.get(&device, workload.dtype)?;
    let program = workload.program();
    repeat(args.work.warmup, 2, || Ok(program.run_timed()?))?;
    let replays = for_profilers(&device, || repeat(args.work.duration, 3, || Ok(program.run_timed()?)))?;
    let profile = Profile::of_median(program.steps(), replays, ceilings);
    let about = [subject.to_string(), machine.to_string(), ceilings_line];

    let context = Both { first: &subject, second: &machine };
    let rows: Vec<_> = profile.steps.iter().map(|step| Both { first: step, second: &context }).collect();
    let printed =
        args.work.format.print(&Both { first: &context, second: &profile }, &rows, || as_table(&profile, &about, args));
    args.trace.iter().try_for_each(|path| write_text(path, &profile.trace(&about[0]).to_string()))?;
    args.report.iter().try_for_each(|path| write_text(path, &profile.page(&about)))?;
    printed.map(|()| ExitCode::SUCCESS)
}
