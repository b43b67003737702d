//! Progress on standard error: a bar on a terminal, and a line now and then in a log.

use crate::cli::shared::say;
use crate::progress::{Progress, Unit};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Shows progress on standard error.
#[derive(Default)]
pub struct Bars(Mutex<Option<Task>>);

struct Task {
    bar: ProgressBar,
    unit: &'static str,
    logged: Instant,
}

impl Bars {
    fn task(&self) -> MutexGuard<'_, Option<Task>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Bars {
    fn begin(&self, task: &str, unit: Unit, done: u64, total: u64) {
        let (template, unit) = match unit {
            Unit::Images => ("{msg} {wide_bar} {pos}/{len} images  {per_sec:1}  {eta} left", "images"),
            Unit::Bytes => ("{msg} {wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left", "bytes"),
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::new(total).with_style(style).with_message(task.to_owned()).with_position(done);
        bar.reset_eta();
        *self.task() = Some(Task { bar: bar.with_finish(ProgressFinish::AndClear), unit, logged: Instant::now() });
    }

    fn advance(&self, amount: u64) {
        let Some(Task { bar, unit, logged }) = &mut *self.task() else { return };
        bar.inc(amount);
        if bar.is_hidden() && logged.elapsed() > LOG_INTERVAL {
            *logged = Instant::now();
            let done = bar.position();
            let total = bar.length().unwrap_or(0);
            let left = HumanDuration(bar.eta());
            say(&format!("{}: {done}/{total} {unit}, {:.1}/s, {left} left", bar.message(), bar.per_sec()));
        }
    }

    fn end(&self) {
        *self.task() = None;
    }

    fn note(&self, message: &str) {
        match &*self.task() {
            Some(task) => task.bar.suspend(|| say(message)),
            None => say(message),
        }
    }
}
