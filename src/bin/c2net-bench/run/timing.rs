//! One row of `run`: warm up, time for a fixed duration, then take a batch apart.

use super::Args;
use crate::work::{Subject, for_profilers, repeat};
use anyhow::Result;
use c2net::bench::{Phases, Workload, median};
use c2net::data::read_chips;
use rayon::prelude::*;
use serde::Serialize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Where each batch starts.
pub enum Feed {
    Files(Vec<PathBuf>),
    Host,
    Device,
}

impl Feed {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Files(_) => "files",
            Self::Host => "host",
            Self::Device => "device",
        }
    }

    /// Takes batch `number` to its result.
    fn serve(&self, workload: &mut Workload, subject: &Subject, number: usize) -> c2net::Result<()> {
        if let Self::Files(files) = self {
            let paths = (0..subject.batch)
                .into_par_iter()
                .map(|image| files[(number * subject.batch + image) % files.len()].as_path());
            for (chip, slot) in read_chips(paths, subject.size, &subject.readings)
                .into_iter()
                .zip(workload.chips_mut().chunks_exact_mut(3 * subject.size.pow(2)))
            {
                slot.copy_from_slice(&chip?);
            }
        }
        if matches!(self, Self::Device) { workload.compute() } else { workload.run() }
    }
}

#[derive(Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl Latency {
    /// By nearest rank.
    fn of(mut milliseconds: Vec<f64>) -> Self {
        milliseconds.sort_by(f64::total_cmp);
        let [p50, p90, p99, max] =
            [50, 90, 99, 100].map(|percent| milliseconds[(milliseconds.len() * percent).div_ceil(100) - 1]);
        Self { p50, p90, p99, max }
    }
}

#[derive(Serialize)]
pub struct Figures {
    pub images_per_second: f64,
    pub latency_ms: Latency,
    pub upload_ms: f64,
    pub enqueue_ms: f64,
    pub compute_ms: f64,
    pub download_ms: f64,
    /// For one session on CUDA, when each upload overlaps the batch before it.
    overlapped_images_per_second: Option<f64>,
    /// What the programs hold on the device.
    pub peak_memory_bytes: usize,
    batches: usize,
    pub warning: Option<String>,
}

/// Sleeping alone would wake late, and that would count as latency.
fn wait_until(moment: Instant) {
    std::thread::sleep(moment.saturating_duration_since(Instant::now()).saturating_sub(Duration::from_micros(300)));
    while Instant::now() < moment {
        std::hint::spin_loop();
    }
}

/// Each batch's milliseconds. With a `rate`, a batch that starts late is charged for its wait.
fn latencies(
    duration: Duration,
    least: usize,
    rate: Option<f64>,
    mut serve: impl FnMut(usize) -> c2net::Result<()>,
) -> c2net::Result<Vec<f64>> {
    let started = Instant::now();
    let mut numbers = 0..;
    let due =
        |number: usize| rate.map_or_else(Instant::now, |rate| started + Duration::from_secs_f64(number as f64 / rate));
    let times = repeat(duration, least, || {
        let number = numbers.next().unwrap_or(0);
        let scheduled = due(number);
        wait_until(scheduled);
        serve(number).map(|()| 1e3 * scheduled.elapsed().as_secs_f64())
    })?;
    // The last batch has its whole period, like the others, or the throughput would exceed the rate.
    wait_until(due(times.len()));
    Ok(times)
}

/// Why the figures of these latencies, which are in the order of each session's batches, should not be trusted.
fn doubt(by_session: &[Vec<f64>], rate: Option<f64>) -> Option<String> {
    let Latency { p50, p90, .. } = Latency::of(by_session.concat());
    let [early, late] = [0, 1].map(|half| {
        median(
            by_session
                .iter()
                .flat_map(|times| <[_; 2]>::from(times.split_at(times.len() / 2))[half].to_vec())
                .collect(),
        )
    });
    let batches: usize = by_session.iter().map(Vec::len).sum();
    if rate.is_some_and(|rate| late > early + 1e3 / rate) {
        Some("batches arrive faster than they are served, so latency grows with --duration".into())
    } else if batches < 10 {
        Some(format!("only {batches} batches were timed; raise --duration"))
    } else if p90 > 1.2 * p50 {
        Some(format!("p90 is {:.2} times p50; is the machine busy?", p90 / p50))
    } else if (late / early - 1.0).abs() > 0.1 {
        Some(format!("the median drifted from {early:.3} to {late:.3} ms; raise --warmup, or is the machine busy?"))
    } else {
        None
    }
}

pub fn measure(workloads: &mut [Workload], subject: &Subject, feed: &Feed, args: &Args) -> Result<Figures> {
    let device = workloads[0].device().clone();
    // Each session's latencies, and its batches in a second.
    let mut together = |duration, least, rate| {
        let session = move |workload: &mut Workload| {
            let started = Instant::now();
            let times = latencies(duration, least, rate, |number| feed.serve(workload, subject, number))?;
            let pace = times.len() as f64 / started.elapsed().as_secs_f64();
            Ok((times, pace))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = workloads.iter_mut().map(|workload| scope.spawn(move || session(workload))).collect();
            let results = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            results.collect::<c2net::Result<(Vec<Vec<f64>>, Vec<f64>)>>()
        })
    };
    together(args.work.warmup, 2, None)?;
    let (by_session, paces) = for_profilers(&device, || together(args.work.duration, 3, args.rate))?;

    // These run alone, after the timed region, because their waits would disturb it.
    let phases = repeat(args.work.duration / 10, 1, || workloads[0].phases())?;
    let phase = |pick: fn(&Phases) -> f64| 1e3 * median(phases.iter().map(pick).collect());
    let overlaps = device.is_cuda() && matches!(feed, Feed::Host) && workloads.len() == 1;
    let overlapped = overlaps.then(|| workloads[0].overlapped(phases.len().max(3))).transpose()?;
    Ok(Figures {
        images_per_second: subject.batch as f64 * paces.iter().sum::<f64>(),
        latency_ms: Latency::of(by_session.concat()),
        upload_ms: phase(|phases| phases.upload),
        enqueue_ms: phase(|phases| phases.enqueue),
        compute_ms: phase(|phases| phases.compute),
        download_ms: phase(|phases| phases.download),
        overlapped_images_per_second: overlapped.map(|seconds| subject.batch as f64 / seconds),
        peak_memory_bytes: workloads
            .iter_mut()
            .map(|workload| Ok(workload.program()?.memory_bytes()))
            .sum::<Result<usize>>()?,
        batches: by_session.iter().map(Vec::len).sum(),
        warning: doubt(&by_session, args.rate),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let Latency { p50, p90, p99, max } = Latency::of((1..=200).rev().map(f64::from).collect());
        assert_eq!([p50, p90, p99, max], [100.0, 180.0, 198.0, 200.0]);
    }

    #[test]
    fn each_kind_of_spread_gets_its_warning() {
        let warning =
            |time: fn(u32) -> f64, count, rate| doubt(&[(0..count).map(time).collect()], rate).unwrap_or_default();
        assert_eq!(warning(|batch| 10.0 + f64::from(batch % 2) / 10.0, 40, Some(50.0)), "");
        assert!(warning(|_| 10.0, 4, None).contains("only 4 batches"));
        assert!(warning(|batch| if batch % 5 == 0 { 20.0 } else { 10.0 }, 40, None).contains("p90 is 2.00 times"));
        assert!(warning(|batch| if batch < 20 { 11.5 } else { 10.0 }, 40, None).contains("drifted"));
        assert!(warning(|batch| 10.0 + 5.0 * f64::from(batch), 40, Some(200.0)).contains("arrive faster"));
    }

    #[test]
    fn a_late_batch_is_charged_from_its_scheduled_time() {
        // Sleeps last at least as long as asked, so these bounds hold on any machine.
        let slow = |_| {
            std::thread::sleep(Duration::from_millis(10));
            Ok(())
        };
        let times = latencies(Duration::ZERO, 5, Some(1000.0), slow).unwrap();
        assert!(times.len() == 5 && times[4] >= 50.0 - 4.0);
    }
}
