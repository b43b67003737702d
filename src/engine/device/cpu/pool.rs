//! A fork-join pool that allocates nothing per job. Workers spin briefly between jobs, then sleep.
//!
//! Each thread starts on its own run of consecutive tasks, so from one layer to the next it tends to keep the same
//! pixels in its own cache. When it has finished it takes tasks from the far end of the others'.

use super::call::{Parts, chunks};
use crate::engine::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Longer than the gap between two steps of a program, and short enough to be harmless when idle.
const SPIN: Duration = Duration::from_micros(300);

/// Threads that share out the tasks of one job at a time.
pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

struct Job<'a>(&'a (dyn Fn(usize, usize) + Sync));

/// A thread's unclaimed tasks, on a cache line of its own: the first in the low half, and the end in the high half.
#[derive(Default)]
#[repr(align(128))]
struct Run(AtomicU64);

impl Run {
    fn set(&self, first: usize, end: usize) {
        self.0.store((end as u64) << 32 | first as u64, Release);
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let shortened =
            |run: u64| ((run as u32) < (run >> 32) as u32).then(|| if from_front { run + 1 } else { run - (1 << 32) });
        let run = self.0.fetch_update(AcqRel, Acquire, shortened).ok()?;
        Some(if from_front { run as u32 as usize } else { (run >> 32) as usize - 1 })
    }
}

#[derive(Default)]
struct Board {
    job: AtomicPtr<Job<'static>>,
    runs: Vec<Run>,
    /// Counts the jobs.
    posted: AtomicUsize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

impl Board {
    /// Claims and runs tasks until none is left.
    fn drain(&self, thread: usize) {
        let mut finished = 0;
        for owner in (thread..self.runs.len()).chain(0..thread) {
            while let Some(task) = self.runs[owner].claim(owner == thread) {
                // SAFETY: the job was posted before its tasks, and `Pool::run` keeps it alive until ours has finished.
                let job = unsafe { &*self.job.load(Relaxed) };
                if catch_unwind(AssertUnwindSafe(|| job.0(task, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
        }
    }

    fn serve(&self, thread: usize) {
        let mut last_work = Instant::now();
        let mut seen = 0;
        while !self.closed.load(Acquire) {
            let posted = self.posted.load(Acquire);
            if std::mem::replace(&mut seen, posted) != posted {
                self.drain(thread);
                last_work = Instant::now();
            } else if last_work.elapsed() > SPIN {
                thread::park();
                last_work = Instant::now();
            } else {
                std::hint::spin_loop();
            }
        }
    }
}

impl Pool {
    /// The caller of [`Pool::run`] counts as one of the `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        let runs = (0..threads).map(|_| Run::default()).collect();
        let mut pool = Self { board: Arc::new(Board { runs, ..Board::default() }), workers: Vec::new() };
        for thread in 1..threads {
            let board = pool.board.clone();
            let worker = thread::Builder::new().name(format!("c2net-{thread}")).spawn(move || board.serve(thread));
            pool.workers.push(worker.map_err(|cause| Error::Device(format!("cannot start threads: {cause}")))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work(index, chunk)` for each chunk of `whole`, of which all but the last have this `length`.
    pub fn for_each_chunk(&mut self, whole: &mut [u8], length: usize, work: impl Fn(usize, &mut [u8]) + Sync) {
        let chunks = chunks(whole, length);
        // SAFETY: the borrow is exclusive, so no other call is in progress, and each task is handed out once.
        unsafe { self.run(chunks.count(), &|task, _| work(task, chunks.part(task))) }
    }

    /// Calls `work(task, thread)` once for each task, and returns when all are done.
    ///
    /// # Safety
    /// No other call of `run` on this pool may be in progress.
    pub unsafe fn run(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        if tasks == 1 {
            return work(0, 0);
        }
        let board = &self.board;
        let job = Job(work);
        assert!(u32::try_from(tasks).is_ok());
        board.job.store((&raw const job).cast_mut().cast(), Relaxed);
        board.unfinished.store(tasks, Relaxed);
        let start = |thread: usize| (thread * tasks).div_ceil(self.threads());
        board.runs.iter().enumerate().for_each(|(thread, run)| run.set(start(thread), start(thread + 1)));
        board.posted.fetch_add(1, Release);
        self.workers.iter().take(tasks.saturating_sub(1)).for_each(|worker| worker.thread().unpark());
        board.drain(0);
        let waiting_since = Instant::now();
        while board.unfinished.load(Acquire) > 0 {
            // A long wait means that the last worker has lost its core, so offer it ours.
            if waiting_since.elapsed() > SPIN { thread::yield_now() } else { std::hint::spin_loop() }
        }
        assert!(!board.panicked.swap(false, Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            worker.join().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whatever_the_threads() {
        for threads in [1, 2, 3, 8] {
            let pool = Pool::new(threads).unwrap();
            for tasks in (0..40).cycle().take(2000) {
                let counts: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                // SAFETY: this is the only caller.
                unsafe {
                    pool.run(tasks, &|task, thread| {
                        assert!(counts[task].fetch_add(1, Relaxed) == 0 && thread < threads)
                    })
                };
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            }
        }
    }
}
