//! A fork-join pool that allocates nothing per job. Workers spin briefly between jobs, then sleep.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Longer than the gap between two steps of a program, and short enough to be harmless when idle.
const SPIN: Duration = Duration::from_micros(300);

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

struct Job<'a> {
    tasks: usize,
    work: &'a (dyn Fn(usize, usize) + Sync),
}

#[derive(Default)]
struct Board {
    job: AtomicPtr<Job<'static>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

impl Board {
    /// Claims and runs tasks until none is left, and says whether there was any.
    fn drain(&self, thread: usize) -> bool {
        let mut worked = false;
        while let Ok(unclaimed) = self.unclaimed.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)) {
            // SAFETY: the job was posted before its tasks, and `Pool::run` keeps it alive until ours has finished.
            let job = unsafe { &*self.job.load(Relaxed) };
            if catch_unwind(AssertUnwindSafe(|| (job.work)(job.tasks - unclaimed, thread))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(1, Release);
            worked = true;
        }
        worked
    }

    fn serve(&self, thread: usize) {
        let mut last_work = Instant::now();
        while !self.closed.load(Acquire) {
            if self.drain(thread) {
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
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let mut pool = Self { board: Arc::default(), workers: Vec::new() };
        for thread in 1..threads {
            let board = pool.board.clone();
            pool.workers
                .push(thread::Builder::new().name(format!("c2net-{thread}")).spawn(move || board.serve(thread))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work(task, thread)` once for each task, and returns when all are done.
    ///
    /// # Safety
    /// No other call of `run` on this pool may be in progress.
    pub unsafe fn run(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        if tasks == 1 {
            return work(0, 0);
        }
        let (board, job) = (&self.board, Job { tasks, work });
        board.job.store((&raw const job).cast_mut().cast(), Relaxed);
        board.unfinished.store(tasks, Relaxed);
        board.unclaimed.store(tasks, Release);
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
