//! `c2net-bench check`: runs the cases in a child process, and starts another whenever one crashes or hangs.

mod list;
mod worker;

use crate::cli::bench::Common;
use crate::cli::shared::{say, table, usage};
use crate::engine::device::cuda::libraries;
use crate::inference::{DeviceChoice, Kernels};
use anyhow::{Result, bail};
use list::{Group, Item};
use serde::Serialize;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use worker::{Card, Event, Outcome, Status};

/// Tells a child process that it is the worker, and which case to start at.
const WORKER_VARIABLE: &str = "C2NET_CHECK_FROM";
/// An emulator to start workers under, where this machine cannot run them itself.
const RUNNER_VARIABLE: &str = "C2NET_RUNNER";
const FAILURES_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// Only the cases whose names contain this
    filter: Option<String>,
    /// Only these groups
    #[arg(long, value_delimiter = ',', default_value = "ops,tiles,tiny,shapes,models,backbones,synth")]
    groups: Vec<Group>,
    /// Where to write every result, with the card's cuDNN description
    #[arg(long, value_name = "FILE.json", default_value = "c2net-check.json")]
    out: PathBuf,
    /// The seconds after which a case counts as hung
    #[arg(long, value_name = "S", default_value = "60")]
    timeout: u32,
    /// Check the tiles and cuDNN engines that win their timings, instead of the likeliest; slower
    #[arg(long)]
    tune: bool,
}

#[derive(Serialize)]
struct Row {
    group: String,
    name: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Default, Serialize)]
struct Results {
    #[serde(flatten)]
    card: Option<Box<Card>>,
    seconds: f64,
    cases: Vec<Row>,
}

impl Results {
    fn add(&mut self, items: &[(Group, Item)], outcome: Outcome) {
        let (group, item) = &items[self.cases.len()];
        if outcome.status.is_failure() {
            say(&format!("FAILED {}: {}", item.name(), outcome.detail));
        }
        self.cases.push(Row { group: group.name(), name: item.name(), outcome });
    }

    /// Runs one worker for as long as it lasts.
    fn supervise(&mut self, items: &[(Group, Item)], timeout: Duration, common: &Common) -> Result<()> {
        let runner = std::env::var_os(RUNNER_VARIABLE);
        let program = common.interpreter.clone().map_or_else(std::env::current_exe, Ok)?;
        let mut command = Command::new(runner.as_deref().unwrap_or(program.as_os_str()));
        command.args(runner.map(|_| &program));
        command.args(std::env::args_os().skip(1)).env(WORKER_VARIABLE, self.cases.len().to_string());
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let (sender, events) = channel();
        let lines = child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).lines().map_while(Result::ok));
        std::thread::spawn(move || {
            for line in lines {
                // Libraries and sanitizers may print lines of their own.
                serde_json::from_str(&line).map_or_else(|_| say(&line), |event| drop(sender.send(event)));
            }
        });

        let mut ready = false;
        let mut stopping = false;
        let mut since = Instant::now();
        let hung = loop {
            match events.recv_timeout(timeout) {
                Ok(Event::Ready(card)) => (self.card, ready) = (Some(card), true),
                Ok(Event::Checked(outcome)) => {
                    stopping = outcome.status == Status::Crashed;
                    self.add(items, outcome);
                }
                Err(cause) => break cause == RecvTimeoutError::Timeout,
            }
            since = Instant::now();
        };
        if hung {
            child.kill()?;
        }
        let status = child.wait()?;
        let detail = if hung {
            format!("no answer in {} s", timeout.as_secs())
        } else {
            format!("the process ended with {status}")
        };
        if !ready {
            bail!("the device could not be opened: {detail}");
        } else if !stopping && self.cases.len() < items.len() {
            self.add(
                items,
                Outcome { status: Status::Crashed, error: None, detail, seconds: since.elapsed().as_secs_f64() },
            );
        } else if !stopping && !status.success() {
            bail!("closing the device failed: {detail}");
        }
        Ok(())
    }

    fn summary(&self, groups: &[Group]) -> String {
        let mut rows = vec![
            ["group", "passed", "failed", "crashed", "skipped", "worst error/tolerance", "seconds"]
                .map(String::from)
                .into(),
        ];
        for group in groups.iter().map(|group| group.name()) {
            let outcomes = || self.cases.iter().filter(|row| row.group == group).map(|row| &row.outcome);
            let counts = [Status::Passed, Status::Failed, Status::Crashed, Status::Skipped]
                .map(|status| outcomes().filter(|outcome| outcome.status == status).count().to_string());
            let ran = outcomes().filter(|outcome| outcome.status != Status::Skipped);
            let worst = ran.map(|outcome| outcome.error.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
            let seconds = outcomes().fold(0.0, |total, outcome| total + outcome.seconds);
            rows.push(
                [std::slice::from_ref(&group), &counts, &[format!("{worst:.2}"), format!("{seconds:.1}")]].concat(),
            );
        }
        let failures: Vec<&Row> = self.cases.iter().filter(|row| row.outcome.status.is_failure()).collect();
        let named: String = failures.iter().take(FAILURES_SHOWN).map(|row| format!("failed: {}\n", row.name)).collect();
        let device = self.card.as_ref().map_or("", |card| &card.device);
        let skipped: Vec<&Row> = self.cases.iter().filter(|row| row.outcome.status == Status::Skipped).collect();
        let why = skipped.first().map(|row| format!("{} were skipped: {}\n", skipped.len(), row.outcome.detail));
        let failed = failures.len();
        let passed = self.cases.len() - failed - skipped.len();
        let total = format!("{passed} passed and {failed} failed on {device} in {:.0} s\n", self.seconds);
        [named, table(&rows, 1), why.unwrap_or_default(), total].concat()
    }
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode> {
    // A card that would fail `auto`'s self-test is the one that most needs checking.
    let choice = match common.device.device {
        DeviceChoice::Auto => {
            if libraries::has_driver() {
                DeviceChoice::Cuda(0)
            } else {
                DeviceChoice::Cpu
            }
        }
        other => other,
    };
    let mut options = common.cuda_options()?;
    options.cache.take_if(|_| !args.tune);
    common.require_card_for_kernels(choice != DeviceChoice::Cpu)?;
    // The supervisor must list the same tiles as its workers, but leaves it to them to open the card.
    let card = match choice {
        DeviceChoice::Cuda(ordinal) => Some(crate::engine::device::cuda::Card::at(ordinal)?.limits),
        _ => None,
    };
    let mut items = Vec::new();
    for &group in &args.groups {
        let wanted =
            |item: &Item| item.name().to_lowercase().contains(&args.filter.as_deref().unwrap_or("").to_lowercase());
        items.extend(group.items(card)?.into_iter().filter(wanted).map(|item| (group, item)));
    }
    if items.is_empty() {
        return Err(usage("no case has such a name"));
    }
    if let Ok(first) = std::env::var(WORKER_VARIABLE) {
        let cpu = || common.device.cpu(common.device.threads());
        let device = choice.open(cpu()?, options, Kernels::Own)?.device;
        return worker::run(items.iter().skip(first.parse()?).map(|(_, item)| item), &device, &cpu()?)
            .map(|()| ExitCode::SUCCESS);
    }

    say(&format!("checking {} cases", items.len()));
    let mut results = Results::default();
    let started = Instant::now();
    let mut supervised = Ok(());
    while supervised.is_ok() && results.cases.len() < items.len() {
        supervised = results.supervise(&items, Duration::from_secs(args.timeout.into()), common);
    }
    results.seconds = started.elapsed().as_secs_f64();
    if results.card.is_some() {
        let written = crate::files::write_text(&args.out, &serde_json::to_string_pretty(&results)?);
        std::io::stdout().write_all(results.summary(&args.groups).as_bytes())?;
        written?;
    }
    supervised?;
    let has_failed = results.cases.iter().any(|row| row.outcome.status.is_failure());
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
