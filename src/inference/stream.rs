//! Keeping a runner fed: other threads decode into the next batches while one runs.

use super::{Batch, Outputs, Runner, best};
use crate::data::{Origin, Prefetch, Sample, SampleReader};
use crate::progress::{Progress, Unit};
use crate::{Error, Result};
use rayon::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel, sync_channel};

/// Whether several batches may be filled at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filling {
    /// One after another, as the boxes of a file that is best read from the top down need.
    InTurn,
    /// Then the threads that have finished one batch need not wait for its slowest image.
    SideBySide,
}

/// A batch that is being filled, and what its filling returns.
type Promise<T> = Receiver<(Batch, T)>;

/// The batches that are on their way, in order.
struct Arrivals<T> {
    promises: Prefetch<Promise<T>>,
    first: Option<Promise<T>>,
}

impl<T: Send + 'static> Arrivals<T> {
    /// Waits for the next batch. `None` at the end.
    fn next(&mut self) -> Option<(Batch, T)> {
        let promise = self.first.take().or_else(|| self.promises.next())?;
        Some(promise.recv().expect("a batch's filling does not panic"))
    }

    /// The next batch, if it is ready.
    fn try_next(&mut self) -> Option<(Batch, T)> {
        self.first = self.first.take().or_else(|| self.promises.try_next());
        let arrived = self.first.as_ref()?.try_recv().ok()?;
        self.first = None;
        Some(arrived)
    }
}

impl Runner {
    /// Runs a batch for each of `jobs`, in order. `fill` makes it on another thread, and `take` is given it with its
    /// results and with what `fill` returned. No result waits for a later job, so a lone one is answered at once.
    pub fn stream<J: Send + 'static, T: Send + 'static, E: From<Error>>(
        &mut self,
        jobs: impl Iterator<Item = J> + Send + 'static,
        filling: Filling,
        fill: impl Fn(J, &mut Batch) -> T + Send + Sync + 'static,
        mut take: impl FnMut(&Batch, T) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.abandon();
        let on_cuda = self.device().is_cuda();
        // On the CPU the network takes the same cores, and far longer, so one batch ahead is enough.
        let spares = if on_cuda { 3 } else { 1 };
        let (recycle, empty) = channel();
        for _ in 0..spares {
            recycle.send(self.spare_batch()?).ok();
        }
        let fill = Arc::new(fill);
        let begin = move |(mut batch, job): (Batch, J)| {
            let (done, promise) = sync_channel(1);
            let fill = fill.clone();
            let work = move || {
                batch.clear();
                let about = fill(job, &mut batch);
                done.send((batch, about)).ok();
            };
            if on_cuda && filling == Filling::SideBySide {
                rayon::spawn(work)
            } else {
                work()
            }
            promise
        };
        let mut arrivals =
            Arrivals { promises: Prefetch::new(empty.into_iter().zip(jobs).map(begin), spares), first: None };

        let mut running: Option<T> = None;
        loop {
            let arrived = match running {
                None => arrivals.next(),
                Some(_) if on_cuda => self.wait().map(|()| arrivals.try_next())?,
                // The CPU computes as it starts a batch, which would hold back the results that are there.
                Some(_) => None,
            };
            self.next_batch().clear();
            let starting = arrived.map(|(batch, about)| {
                recycle.send(std::mem::replace(self.next_batch(), batch)).ok();
                about
            });
            if running.is_none() && starting.is_none() {
                return Ok(());
            }
            let finished = self.advance()?;
            if let Some(about) = std::mem::replace(&mut running, starting) {
                take(finished, about)?;
            }
        }
    }

    /// Gives `take` the results of each sample that the reader does not skip, in order, and returns where every sample
    /// comes from. It fails with every unreadable image.
    pub fn run_samples(
        &mut self,
        samples: &[Sample],
        reader: &SampleReader,
        task: &str,
        progress: &dyn Progress,
        mut take: impl FnMut(Outputs<'_>),
    ) -> Result<Vec<Origin>> {
        let jobs: Vec<Vec<Sample>> = samples.chunks(self.capacity()).map(<[Sample]>::to_vec).collect();
        let size = self.size();
        let reader = reader.clone();
        let has_failed = AtomicBool::new(false);
        let fill = move |samples: Vec<Sample>, batch: &mut Batch| {
            let chips = batch.set_chips(samples.len()).par_chunks_exact_mut(3 * size * size);
            let read = |(sample, chip): (&Sample, _)| reader.read(&sample.path, size, chip);
            let origins: Vec<Result<Origin>> = samples.par_iter().zip(chips).with_max_len(1).map(read).collect();
            batch.retain_chips(origins.iter().map(|origin| origin.as_ref().is_ok_and(|&origin| !reader.skips(origin))));
            // After one failure the rest are only read, to name them all.
            has_failed.fetch_or(origins.iter().any(Result::is_err), Relaxed);
            if has_failed.load(Relaxed) {
                batch.clear();
            }
            origins
        };
        let mut origins = Vec::new();
        let mut unreadable = Vec::new();
        progress.begin(task, Unit::Images, 0, samples.len() as u64);
        let outcome = self.stream(jobs.into_iter(), Filling::SideBySide, fill, |batch, read| {
            progress.advance(read.len() as u64);
            for origin in read {
                origin.map_or_else(|error| unreadable.push(error), |origin| origins.push(origin));
            }
            batch.finite_outputs()?.for_each(&mut take);
            Result::Ok(())
        });
        progress.end();
        outcome?;
        if unreadable.is_empty() { Ok(origins) } else { Err(Error::Unreadable(unreadable)) }
    }

    /// The class that is predicted for each sample that the reader does not skip.
    pub fn predict(
        &mut self,
        samples: &[Sample],
        reader: &SampleReader,
        task: &str,
        progress: &dyn Progress,
    ) -> Result<Vec<usize>> {
        let mut classes = Vec::new();
        self.run_samples(samples, reader, task, progress, |outputs| classes.push(best(outputs.logits)))?;
        Ok(classes)
    }
}
