//! What a CPU kernel is handed: its tensors as slices, scratch memory, and a way to split work over threads.

use super::{Cpu, Isa};
use crate::engine::device::{Operand, Operands};
use crate::engine::tensor::Element;
use std::marker::PhantomData;
use std::slice;

/// An op's code for the CPU. `run` allocates nothing, and its results never depend on the thread count.
pub trait OnCpu {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch::default()
    }

    /// Names how it computes, for profiles.
    fn method(&self, isa: Isa) -> String {
        isa.to_string()
    }

    fn run(&self, call: &mut Call<'_>);
}

/// Working memory, counted in floats. Its contents are arbitrary when a kernel starts.
#[derive(Clone, Copy, Default)]
pub struct Scratch {
    pub shared: usize,
    pub per_thread: usize,
}

impl Scratch {
    /// Where a thread's own memory starts, on a cache line of its own.
    fn thread_offset(self, thread: usize) -> usize {
        self.shared.next_multiple_of(16) + thread * self.per_thread.next_multiple_of(16)
    }

    pub(crate) fn bytes(self, threads: usize) -> usize {
        4 * self.thread_offset(threads)
    }
}

/// One run of a kernel. It lends each output once.
pub struct Call<'a> {
    cpu: &'a Cpu,
    operands: &'a Operands,
    scratch: Scratch,
    /// A bit for each output that has been lent, and the top one for the shared scratch.
    lent: u64,
}

impl<'a> Call<'a> {
    /// # Safety
    /// The operands are live and ours alone, outputs and scratch overlap nothing, and the pool is idle.
    pub(crate) unsafe fn new(cpu: &'a Cpu, operands: &'a Operands, scratch: Scratch) -> Self {
        Self { cpu, operands, scratch, lent: 0 }
    }

    pub fn isa(&self) -> Isa {
        self.cpu.isa
    }

    /// It may decide how work is shared out, but never the order of a sum.
    pub fn threads(&self) -> usize {
        self.cpu.pool.threads()
    }

    pub fn input<T: Element>(&self, index: usize) -> &'a [T] {
        self.inputs().get(index)
    }

    pub fn output<T: Element>(&mut self, index: usize) -> &'a mut [T] {
        self.lend(index);
        let output = self.operands.outputs[index];
        assert_eq!(output.dtype, T::DTYPE);
        // SAFETY: an output overlaps nothing, and it is lent once.
        unsafe { slice::from_raw_parts_mut(output.address as *mut T, output.elements) }
    }

    pub fn shared_scratch(&mut self) -> &'a mut [f32] {
        self.lend(63);
        // SAFETY: the scratch overlaps nothing, and it is lent once.
        unsafe { slice::from_raw_parts_mut(self.operands.scratch as *mut f32, self.scratch.shared) }
    }

    fn lend(&mut self, bit: usize) {
        assert_eq!(self.lent & (1 << bit), 0, "lent twice");
        self.lent |= 1 << bit;
    }

    /// Every input, for kernels whose tasks each pick their own.
    pub(crate) fn inputs(&self) -> Inputs<'a> {
        Inputs(&self.operands.inputs)
    }

    /// Calls `work(task, part, thread_scratch)` for each part. Use it through [`parallel!`].
    #[inline(always)]
    pub(crate) fn for_each<P: Parts>(&mut self, parts: P, work: impl Fn(usize, P::Part, &mut [f32]) + Sync) {
        let isa = self.cpu.isa;
        let scratch = self.scratch;
        let base = self.operands.scratch;
        let task = |task: usize, thread: usize| {
            // SAFETY: the pool hands out each task once and runs one at a time on a thread, whose scratch is its
            // own. `Cpu::new` checked the instruction set.
            unsafe {
                let own = (base as *mut f32).wrapping_add(scratch.thread_offset(thread));
                let part = parts.part(task);
                let own = slice::from_raw_parts_mut(own, scratch.per_thread);
                isa.vectorised(
                    #[inline(always)]
                    || work(task, part, own),
                );
            }
        };
        // SAFETY: `new` promises an idle pool, and `&mut self` keeps it so.
        unsafe { self.cpu.pool.run(parts.count(), &task) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a>(&'a [Operand]);

impl<'a> Inputs<'a> {
    pub fn count(self) -> usize {
        self.0.len()
    }

    pub fn get<T: Element>(self, index: usize) -> &'a [T] {
        let input = self.0[index];
        assert_eq!(input.dtype, T::DTYPE);
        // SAFETY: `Call::new` promises live memory, and inputs are written only through `state`, unsafely.
        unsafe { slice::from_raw_parts(input.address as *const T, input.elements) }
    }

    /// An input that the op declares it updates.
    pub fn state(self, index: usize) -> Shared<'a, f32> {
        let state = self.0[index];
        assert_eq!(state.dtype, f32::DTYPE);
        Shared { start: state.address as *mut f32, length: state.elements, borrow: PhantomData }
    }
}

/// `parallel!(call, parts, |task, part, scratch| …)` runs the closure on the pool, compiled for the best vectors.
macro_rules! parallel {
    ($call:expr, $parts:expr, |$task:pat_param, $part:pat_param, $scratch:pat_param| $body:expr) => {
        $call.for_each(
            $parts,
            #[inline(always)]
            |$task, $part, $scratch| $body,
        )
    };
}
pub(crate) use parallel;

/// Mutable data cut into one part for each task.
pub(crate) trait Parts: Sync {
    type Part;

    fn count(&self) -> usize;

    /// # Safety
    /// Each task may be asked for once.
    unsafe fn part(&self, task: usize) -> Self::Part;
}

pub(crate) struct Tasks(usize);

/// Tasks that are given no data.
pub(crate) fn tasks(count: usize) -> Tasks {
    Tasks(count)
}

impl Parts for Tasks {
    type Part = ();

    fn count(&self) -> usize {
        self.0
    }

    unsafe fn part(&self, _task: usize) {}
}

pub(crate) struct Chunks<'a, T> {
    whole: Shared<'a, T>,
    length: usize,
}

/// Consecutive chunks of `length`, the last of which may be short.
pub(crate) fn chunks<T>(whole: &mut [T], length: usize) -> Chunks<'_, T> {
    Chunks { whole: Shared::new(whole), length }
}

impl<'a, T: Send> Parts for Chunks<'a, T> {
    type Part = &'a mut [T];

    fn count(&self) -> usize {
        self.whole.length.div_ceil(self.length)
    }

    /// Past the end the part is empty, so an absent output can be paired with a present one.
    #[inline(always)]
    unsafe fn part(&self, task: usize) -> &'a mut [T] {
        let start = (task * self.length).min(self.whole.length);
        // SAFETY: the chunks of different tasks are disjoint.
        unsafe { self.whole.slice(start, self.length.min(self.whole.length - start)) }
    }
}

impl<A: Parts, B: Parts> Parts for (A, B) {
    type Part = (A::Part, B::Part);

    fn count(&self) -> usize {
        self.0.count()
    }

    #[inline(always)]
    unsafe fn part(&self, task: usize) -> Self::Part {
        // SAFETY: passed on from the caller.
        unsafe { (self.0.part(task), self.1.part(task)) }
    }
}

/// A mutable slice that tasks write in a pattern that is not plain chunks.
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: its callers keep to disjoint ranges.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(whole: &'a mut [T]) -> Self {
        Self { start: whole.as_mut_ptr(), length: whole.len(), borrow: PhantomData }
    }

    /// An element's address, for writes that keep to the rule of [`Shared::slice`].
    #[inline(always)]
    pub fn pointer(&self, index: usize) -> *mut T {
        assert!(index < self.length);
        self.start.wrapping_add(index)
    }

    /// # Safety
    /// No other slice that overlaps this one may be in use.
    #[inline(always)]
    pub unsafe fn slice(&self, start: usize, length: usize) -> &'a mut [T] {
        assert!(start + length <= self.length);
        // SAFETY: in bounds, and exclusive by the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.start.add(start), length) }
    }
}

/// Cuts consecutive slices of the given lengths from the front of `whole`.
#[inline(always)]
pub(crate) fn carve<T, const N: usize>(mut whole: &mut [T], lengths: [usize; N]) -> [&mut [T]; N] {
    lengths.map(|length| {
        let (front, rest) = std::mem::take(&mut whole).split_at_mut(length);
        whole = rest;
        front
    })
}
