//! `c2net-bench profile`: every step of one program.

use crate::Common;
use crate::machine::Machine;
use crate::output::{Both, cells, whole_percent};
use crate::shared::{table, usage};
use crate::work::{CeilingArgs, WorkArgs, for_profilers, repeat};
use anyhow::Result;
use c2net::bench::{Profile, Workload};
use c2net::files::write_text;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: WorkArgs,
    /// Write the median replay as a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Write an HTML page with a roofline plot
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    ceilings: CeilingArgs,
}

fn as_table(profile: &Profile, about: &[String]) -> String {
    let mut steps = vec![cells(&["layer", "op", "shape", "kernel", "µs", "MFLOP", "MB", "of compute", "of bandwidth"])];
    for step in &profile.steps {
        let mut line =
            vec![step.info.layer.clone(), step.info.op.clone(), step.info.shape.clone(), step.kernel_names()];
        line.extend(
            [step.microseconds, step.info.flops as f64 / 1e6, step.info.bytes as f64 / 1e6]
                .map(|figure| format!("{figure:.1}")),
        );
        line.extend([step.compute_share, step.bandwidth_share].map(whole_percent));
        steps.push(line);
    }
    let mut ops = vec![cells(&["op", "steps", "µs", "share"])];
    for (op, count, microseconds) in profile.by_op() {
        ops.push(vec![
            op.into(),
            count.to_string(),
            format!("{microseconds:.1}"),
            whole_percent(microseconds / profile.microseconds),
        ]);
    }
    let total = format!("The median of {} replays took {:.1} µs", profile.replays, profile.microseconds);
    format!("{}\n{}\n{}\n{total}\n", table(&steps, 4), table(&ops, 1), about.join("\n"))
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode> {
    let (&[form], &[batch], precision) = (&args.work.forms()[..], &args.work.batch[..], common.device.precision()?)
    else {
        return Err(usage("a profile is of one backbone, size and batch"));
    };
    let device = common.open(args.work.cuda_options(common)?, args.work.kernels(common))?;
    let model = args.work.model(form, &device, common.device.precision()?)?;
    let mut workload = Workload::new(&model, args.work.work(), precision, batch.into())?;
    let subject = args.work.subject(&model, workload.dtype, batch.into());
    let machine = Machine::of(&device);
    let (ceilings, ceilings_line) = args.ceilings.get(&device, workload.dtype)?;
    let program = workload.program()?;
    repeat(args.work.warmup, 2, || Ok(program.run_timed()?))?;
    let replays = for_profilers(&device, || repeat(args.work.duration, 3, || Ok(program.run_timed()?)))?;
    let profile = Profile::of_median(program.steps(), replays, ceilings);
    let about = [subject.to_string(), machine.to_string(), ceilings_line];

    let context = Both { first: &subject, second: &machine };
    let rows: Vec<_> = profile.steps.iter().map(|step| Both { first: step, second: &context }).collect();
    let printed =
        args.work.format.print(&Both { first: &context, second: &profile }, &rows, || as_table(&profile, &about));
    args.trace.iter().try_for_each(|path| write_text(path, &profile.trace(&about[0]).to_string()))?;
    args.report.iter().try_for_each(|path| write_text(path, &profile.page(&about)))?;
    printed.map(|()| ExitCode::SUCCESS)
}
