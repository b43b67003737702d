//! One row of `run`: warm up, time for a fixed duration, then take a batch apart.

use super::Args;
use crate::bench::{Feed, Phases, Task, Workload, median};
use crate::cli::bench::work::{for_profilers, repeat};
use anyhow::Result;
use serde::Serialize;
use std::time::{Duration, Instant};

/// Percentiles of one batch's time.
#[derive(Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl Latency {
    /// The percentiles are taken by nearest rank.
    fn of(mut milliseconds: Vec<f64>) -> Self {
        milliseconds.sort_by(f64::total_cmp);
        let [p50, p90, p99, max] =
            [50, 90, 99, 100].map(|percent| milliseconds[(milliseconds.len() * percent).div_ceil(100) - 1]);
        Self { p50, p90, p99, max }
    }
}

/// All that is measured for one row. `docs/benchmarking.md` explains each.
#[derive(Serialize)]
pub struct Figures {
    pub images_per_second: f64,
    pub latency_ms: Latency,
    pub decode_ms: Option<f64>,
    pub upload_ms: Option<f64>,
    pub enqueue_ms: Option<f64>,
    pub compute_ms: Option<f64>,
    pub download_ms: Option<f64>,
    /// The median of the network alone, on chips that are on the device. Only inference on files or frames has it.
    pub network_ms: Option<f64>,
    /// The throughput when each batch is prepared while the one before it runs.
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
    mut serve: impl FnMut(usize) -> crate::Result<()>,
) -> crate::Result<Vec<f64>> {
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

/// Runs `session` on every workload at once, each on a thread of its own.
fn together<T: Send>(
    workloads: &mut [Workload],
    session: impl Fn(&mut Workload) -> crate::Result<T> + Sync,
) -> crate::Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = workloads.iter_mut().map(|workload| scope.spawn(|| session(workload))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// One session's latencies, and its batches in a second.
fn serve(
    workload: &mut Workload,
    duration: Duration,
    least: usize,
    rate: Option<f64>,
) -> crate::Result<(Vec<f64>, f64)> {
    let started = Instant::now();
    let times = latencies(duration, least, rate, |number| workload.run(number))?;
    let pace = times.len() as f64 / started.elapsed().as_secs_f64();
    Ok((times, pace))
}

/// The median milliseconds of a workload by itself, from a short run.
pub fn median_ms(workload: &mut Workload, args: &Args) -> Result<f64> {
    serve(workload, args.work.warmup / 4, 1, None)?;
    Ok(median(serve(workload, args.work.duration / 4, 2, None)?.0))
}

/// Times the workloads side by side, one for each session.
pub fn measure(workloads: &mut [Workload], task: &Task, args: &Args) -> Result<Figures> {
    let device = workloads[0].device().clone();
    let duration = args.work.duration;
    together(workloads, |workload| serve(workload, args.work.warmup, 2, None))?;
    let served = for_profilers(&device, || together(workloads, |workload| serve(workload, duration, 3, args.rate)))?;
    let (by_session, paces): (Vec<Vec<f64>>, Vec<f64>) = served.into_iter().unzip();

    // Files are always read ahead when users run them, unless they arrive at a rate.
    let reads_ahead = matches!(task.feed, Feed::Files(_)) && args.rate.is_none();
    let overlapped =
        together(workloads, |workload| workload.overlapped(if reads_ahead { duration } else { duration / 10 }))?;
    let overlapped = overlapped.into_iter().sum::<Option<f64>>().map(|pace| task.batch as f64 * pace);
    // These run alone, after the timed region, because their waits would disturb it.
    let mut numbers = 0..;
    let phases = repeat(duration / 10, 1, || workloads[0].phases(numbers.next().unwrap_or(0)))?;
    let phase = |pick: fn(&Phases) -> Option<f64>| Some(1e3 * median(phases.iter().map(pick).collect::<Option<_>>()?));
    let in_turn = task.batch as f64 * paces.iter().sum::<f64>();
    Ok(Figures {
        images_per_second: if reads_ahead { overlapped.unwrap_or(in_turn) } else { in_turn },
        latency_ms: Latency::of(by_session.concat()),
        decode_ms: phase(|phases| phases.decode),
        upload_ms: phase(|phases| phases.upload),
        enqueue_ms: phase(|phases| phases.enqueue),
        compute_ms: phase(|phases| phases.compute),
        download_ms: phase(|phases| phases.download),
        network_ms: None,
        overlapped_images_per_second: overlapped,
        peak_memory_bytes: workloads.iter_mut().map(|workload| workload.program().memory_bytes()).sum(),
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
