//! 3×3 convolutions of stride 1 with a quarter of the multiplications, or on small maps 4/9 of them.
//!
//! The map is cut into square patches. A round takes as many as stay in cache through three passes: transform them,
//! multiply each of their positions by its own matrix of the transformed filter, and transform back.

use super::direct::Epilogue;
use super::transforms::{Minimal, Transforms};
use super::window::Window;
use super::winograd_passes::{Passes, Round};
use super::{TASKS_FOR_A_THREAD, even_blocks};
use crate::engine::DType;
use crate::engine::device::cpu::tile::{self, MicroKernels, ROWS};
use crate::engine::device::cpu::{Call, Isa, Scratch, Shared, carve, parallel, tasks};
use crate::engine::ops::conv::Geometry;
use crate::engine::tensor::Float;

const LEAST_CHANNELS: usize = 24;
const SHARED_ROUND_BYTES: usize = 2 << 20;
/// With fewer, a round would wait for its filter to come from memory.
const LEAST_SHARED_PATCHES: usize = 66;

/// Up to this size, a transformed filter is cheap enough for every thread to read whole in every round.
const SMALL_FILTER_BYTES: usize = 5 << 19;
/// A thread's own round stays in its L2 cache where it can.
const OWN_ROUND_BYTES: usize = 256 << 10;
const LEAST_OWN_PATCHES: usize = 4 * ROWS;

/// The side of the patches of output, where this method is the quicker one. It does not depend on the batch, so
/// neither do the results.
pub fn tile_side(geometry: &Geometry, isa: Isa) -> Option<usize> {
    // Products in f32 would give up the speed of bf16 instructions, and those in bf16 miss its tolerance.
    let in_f32 = geometry.dtype == DType::F32 || !isa.multiplies_bf16();
    match geometry.height.min(geometry.width) {
        12.. => Some(4),
        6.. => Some(2),
        _ => None,
    }
    .filter(|_| suits(geometry) && in_f32)
}

/// Whether it is a 3×3 convolution that keeps the map's size, with enough channels to pay for the transforms.
pub fn suits(geometry: &Geometry) -> bool {
    let fits = (geometry.kernel, geometry.stride, geometry.padding) == (3, 1, 1);
    fits && geometry.channels.min(geometry.filters) >= LEAST_CHANNELS
}

/// One convolution, cut into patches, and those into rounds that fit the cache.
pub struct Winograd {
    window: Window,
    side: usize,
    columns: usize,
    /// The most patches in a round that all threads share.
    shared_patches: usize,
    /// The most in a round that one thread takes by itself, if the filter is small enough for that.
    own_patches: Option<usize>,
}

impl Winograd {
    pub fn new(window: Window, isa: Isa) -> Option<Self> {
        let side = tile_side(&window.geometry, isa)?;
        let mut winograd = Self { window, side, columns: tile::columns(isa), shared_patches: 0, own_patches: None };
        let [depth, width] = winograd.row_lengths();
        let patch_bytes = 4 * winograd.positions() * (depth + width);
        let filter_bytes = 4 * winograd.positions() * depth * width;
        let shared = (SHARED_ROUND_BYTES / patch_bytes).max(LEAST_SHARED_PATCHES);
        winograd.shared_patches = even_blocks(winograd.patches(), shared, 1);
        let own = (OWN_ROUND_BYTES / patch_bytes / ROWS * ROWS).max(LEAST_OWN_PATCHES + ROWS);
        winograd.own_patches = (filter_bytes <= SMALL_FILTER_BYTES).then_some(own);
        Some(winograd)
    }

    fn positions(&self) -> usize {
        (self.side + 2).pow(2)
    }

    fn down_and_across(&self) -> [usize; 2] {
        [self.window.target.height, self.window.target.width].map(|length| length.div_ceil(self.side))
    }

    fn patches(&self) -> usize {
        self.window.geometry.batch * self.down_and_across().iter().product::<usize>()
    }

    /// Of the transformed source and of the products, each `[position][patch][channel]`.
    fn row_lengths(&self) -> [usize; 2] {
        [self.window.source.channels, self.window.target.channels.next_multiple_of(self.columns)]
    }

    /// An odd number of cache lines keeps the positions out of each other's cache sets.
    fn strides(&self, patches: usize) -> [usize; 2] {
        self.row_lengths().map(|length| 16 * ((patches * length).div_ceil(16) | 1))
    }

    /// The floats of a round of so many patches.
    fn round_length(&self, patches: usize) -> usize {
        self.positions() * self.strides(patches).iter().sum::<usize>()
    }

    pub fn scratch(&self) -> Scratch {
        let own = self.own_patches.map_or(0, |patches| self.round_length(patches));
        Scratch { shared: self.round_length(self.shared_patches), per_thread: own + self.window.source.channels }
    }

    /// Convolves input 0 with the transformed panels of input 1, into output 0.
    pub fn run<T: Float>(&self, call: &mut Call<'_>, epilogue: &Epilogue<'_, T>) {
        if self.side == 4 { self.rounds::<T, 4, 6>(call, epilogue) } else { self.rounds::<T, 2, 4>(call, epilogue) }
    }

    /// Both ways make the same sums, so the choice may depend on the threads.
    fn rounds<T: Float, const M: usize, const N: usize>(&self, call: &mut Call<'_>, epilogue: &Epilogue<'_, T>)
    where
        Minimal: Transforms<M, N>,
    {
        let target = call.output::<T>(0);
        assert!(epilogue.addend.is_none_or(|addend| addend.len() == target.len()));
        let passes = Passes::<T, M, N> {
            window: self.window,
            columns: self.columns,
            kernels: MicroKernels::new(call.isa(), DType::F32),
            source: call.input(0),
            filter: call.input(1),
            target: Shared::new(target),
            epilogue,
        };
        match self.own_patches.filter(|_| self.patches() >= LEAST_OWN_PATCHES * call.threads()) {
            Some(most) => self.own_rounds(call, &passes, most),
            None => self.shared_rounds(call, &passes),
        }
    }

    /// A task is a whole round, so nothing but the filter passes between the cores' caches.
    fn own_rounds<T: Float, const M: usize, const N: usize>(
        &self,
        call: &mut Call<'_>,
        passes: &Passes<'_, T, M, N>,
        most: usize,
    ) where
        Minimal: Transforms<M, N>,
    {
        let count = self.patches().div_ceil(most).next_multiple_of(call.threads());
        let start = |round: usize| round * self.patches() / count;
        let width = self.row_lengths()[1];
        parallel!(call, tasks(count), |task, (), scratch| {
            let [rows, zeros] = carve(scratch, [self.round_length(most), self.window.source.channels]);
            zeros.fill(0.0);
            let patches = start(task)..start(task + 1);
            let round = Round::new(patches.clone(), rows, N * N, self.strides(most));
            // SAFETY: the rows are this thread's, and no other task has these patches.
            unsafe {
                passes.transform_source(&round, patches.clone(), zeros);
                for position in 0..N * N {
                    passes.multiply(&round, position, 0..width);
                }
                passes.transform_back(&round, patches);
            }
        });
    }

    /// The threads share each pass of a round, so each reads only its part of the filter.
    fn shared_rounds<T: Float, const M: usize, const N: usize>(&self, call: &mut Call<'_>, passes: &Passes<'_, T, M, N>)
    where
        Minimal: Transforms<M, N>,
    {
        let rows = call.shared_scratch();
        let width = self.row_lengths()[1];
        let wanted_groups = (TASKS_FOR_A_THREAD * call.threads()).div_ceil(N * N);
        let group_width = width.div_ceil(wanted_groups).next_multiple_of(self.columns).min(256);
        let groups = width.div_ceil(group_width);
        for first in (0..self.patches()).step_by(self.shared_patches) {
            let end = self.patches().min(first + self.shared_patches);
            let round = Round::new(first..end, rows, N * N, self.strides(self.shared_patches));
            let each = patches_for_a_task(end - first, call);
            let shares = (end - first).div_ceil(each);
            let share = |task: usize| first + task * each..end.min(first + (task + 1) * each);
            parallel!(call, tasks(shares), |task, (), scratch| {
                let zeros = &mut scratch[..self.window.source.channels];
                zeros.fill(0.0);
                // SAFETY: no other task has these patches.
                unsafe { passes.transform_source(&round, share(task), zeros) };
            });
            parallel!(call, tasks(N * N * groups), |task, (), _| {
                let column = task % groups * group_width;
                // SAFETY: no other task has these columns of this position.
                unsafe { passes.multiply(&round, task / groups, column..width.min(column + group_width)) };
            });
            parallel!(call, tasks(shares), |task, (), _| {
                // SAFETY: no other task has these patches.
                unsafe { passes.transform_back(&round, share(task)) };
            });
        }
    }
}

pub fn patches_for_a_task(patches: usize, call: &Call<'_>) -> usize {
    patches.div_ceil((TASKS_FOR_A_THREAD * call.threads()).max(16))
}
