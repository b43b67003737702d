//! The forward pass and the input's gradient: target pixels × packed filter, with no im2col buffer.
//!
//! The micro-kernel's rows point straight into the NHWC source, a segment for each tap. A tap that is padding for
//! all six rows is left out, and pixels are ordered so that this is common: a strided gradient goes phase by
//! phase, and on small maps a tile is the same position of six images.

use super::window::{Pixel, Walk, Window};
use super::{even_blocks, per_word};
use crate::engine::device::cpu::math::{relu, row, row_mut};
use crate::engine::device::cpu::tile::{self, ROWS, Segment, Tile};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, carve, parallel, tasks};
use crate::engine::ops::conv::{PackedConv, PackedInputGrad};
use crate::engine::tensor::{Float, with_float};

/// What a block may keep in the L2 cache, sized for the smallest in use (512 KiB).
const CACHED_BYTES: usize = 256 << 10;
const MAX_TILES: usize = 24;

impl OnCpu for PackedConv {
    fn scratch(&self, isa: Isa) -> Scratch {
        Blocking::new(Window::new(self.0.geometry, false), isa).scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        let (blocking, norm) = (Blocking::new(Window::new(self.0.geometry, false), call.isa()), self.0.norm);
        with_float!(self.0.geometry.dtype, T => {
            let epilogue = Epilogue::<T> {
                bias: norm.map(|_| call.input(2)),
                addend: norm.filter(|norm| norm.residual).map(|_| call.input(3)),
                relu: norm.is_some_and(|norm| norm.relu),
            };
            convolve(call, &blocking, &epilogue);
        });
    }
}

impl OnCpu for PackedInputGrad {
    fn scratch(&self, isa: Isa) -> Scratch {
        Blocking::new(Window::new(self.0.geometry, true), isa).scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        let blocking = Blocking::new(Window::new(self.0.geometry, true), call.isa());
        with_float!(self.0.geometry.dtype, T => {
            let epilogue = Epilogue::<T> { bias: None, addend: self.0.addend.then(|| call.input(2)), relu: false };
            convolve(call, &blocking, &epilogue);
        });
    }
}

struct Blocking {
    window: Window,
    columns: usize,
    /// The words in a panel's depth, and in one tap of it.
    depth: usize,
    tap_depth: usize,
    /// Patches are copied out, because a tap is too short to be worth a segment or splits a word.
    gathered: bool,
    /// A task is so many pixels times so many channels, and goes through its pixels a block at a time.
    task_pixels: usize,
    task_channels: usize,
    block_pixels: usize,
}

impl Blocking {
    fn new(window: Window, isa: Isa) -> Self {
        let (columns, per_word, channels) =
            (tile::columns(isa), per_word(window.geometry.dtype), window.target.channels);
        let (depth, tap_depth) = (window.patch_length().div_ceil(per_word), window.source.channels / per_word);
        let gathered = tap_depth < 8 || !window.source.channels.is_multiple_of(per_word);
        let mut blocking =
            Self { window, columns, depth, tap_depth, gathered, task_pixels: 0, task_channels: 0, block_pixels: ROWS };
        let pixels = blocking.walk(0).length();
        if 4 * depth * channels <= CACHED_BYTES {
            // The whole filter stays in cache, so each tile meets all of it and the target is written in order.
            blocking.task_channels = channels.next_multiple_of(columns);
            blocking.task_pixels = even_blocks(pixels, (pixels / 16).clamp(2 * ROWS, 32 * ROWS), ROWS);
        } else {
            // A block of the source stays in cache while the panels stream past it.
            let overlap = if window.backward { 1 } else { window.geometry.stride.min(window.geometry.kernel).pow(2) };
            let fitting = CACHED_BYTES / (4 * if gathered { depth } else { tap_depth * overlap });
            blocking.task_pixels = even_blocks(pixels, fitting.clamp(9 * ROWS, MAX_TILES * ROWS), ROWS);
            blocking.block_pixels = blocking.task_pixels;
            let few_tasks = pixels.div_ceil(blocking.task_pixels) * channels < 16 * 128;
            blocking.task_channels = if few_tasks { 64 } else { 128 };
        }
        blocking
    }

    /// In a strided gradient, pixels of one phase meet the same taps.
    fn phase_step(&self) -> usize {
        if self.window.backward { self.window.geometry.stride } else { 1 }
    }

    fn walk(&self, phase: usize) -> Walk {
        let (step, target, geometry) = (self.phase_step(), self.window.target, self.window.geometry);
        let (top, left) = (phase / step, phase % step);
        let (height, width) =
            (target.height.saturating_sub(top).div_ceil(step), target.width.saturating_sub(left).div_ceil(step));
        let mostly_border = geometry.padding > 0 && height * width <= 256 && geometry.batch >= ROWS;
        Walk { batch: geometry.batch, height, width, step, top, left, abreast: if mostly_border { ROWS } else { 1 } }
    }

    /// Segments, gathered patches, one tap of zeros, and sums.
    fn scratch_lengths(&self) -> [usize; 4] {
        let segments = self.block_pixels / ROWS * self.window.geometry.taps() * size_of::<Segment>() / 4;
        let patches = if self.gathered { self.block_pixels * self.depth } else { 0 };
        [segments, patches, self.tap_depth, self.block_pixels * self.sums_stride()].map(|n| n.next_multiple_of(16))
    }

    /// The extra cache line keeps the rows of a tile out of each other's cache sets.
    fn sums_stride(&self) -> usize {
        self.task_channels + 16
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: self.scratch_lengths().iter().sum() }
    }

    /// Writes the segments of a tile of up to six pixels, and returns how many there are.
    #[inline(always)]
    fn point_at_taps<T>(&self, source: &[T], pixels: &[Pixel], zeros: &[f32], segments: &mut [Segment]) -> usize {
        let (window, kernel, mut count) = (&self.window, self.window.geometry.kernel, 0);
        for r in 0..kernel {
            let mut starts = [None; ROWS];
            for (start, &pixel) in starts.iter_mut().zip(pixels) {
                *start = window
                    .along(pixel.y, r, window.source.height)
                    .map(|y| window.source.offset(Pixel { y, x: 0, ..pixel }));
            }
            for s in 0..kernel {
                let (mut rows, mut any) = ([zeros.as_ptr(); ROWS], false);
                for ((row, start), pixel) in rows.iter_mut().zip(starts).zip(pixels) {
                    if let (Some(start), Some(x)) = (start, window.along(pixel.x, s, window.source.width)) {
                        let channels = window.source.channels;
                        (*row, any) = (source[start + x * channels..][..channels].as_ptr().cast(), true);
                    }
                }
                segments[count] = Segment { rows, panel_depth: (r * kernel + s) * self.tap_depth };
                count += usize::from(any);
            }
        }
        count
    }

    /// Copies out the patches of a tile, which become its one segment.
    #[inline(always)]
    fn gather_patches<T: Float>(&self, source: &[T], pixels: &[Pixel], patches: &mut [f32]) -> Segment {
        for (index, &pixel) in pixels.iter().enumerate() {
            self.window.gather(source, pixel, 0, bytemuck::cast_slice_mut(row_mut(patches, index, self.depth)));
        }
        let rows = std::array::from_fn(|index| row(patches, index.min(pixels.len() - 1), self.depth).as_ptr());
        Segment { rows, panel_depth: 0 }
    }
}

struct Epilogue<'a, T> {
    bias: Option<&'a [f32]>,
    addend: Option<&'a [T]>,
    relu: bool,
}

impl<T: Float> Epilogue<'_, T> {
    /// Finishes the values of one pixel that start at `channel`, which is element `offset` of the target.
    #[inline(always)]
    fn store(&self, sums: &[f32], channel: usize, offset: usize, target: &mut [T]) {
        let (bias, addend) = (self.bias.map(|bias| &bias[channel..]), self.addend.map(|addend| &addend[offset..]));
        let finish = |sum: f32| T::narrow(if self.relu { relu(sum) } else { sum });
        let pairs = target.iter_mut().zip(sums);
        match (bias, addend) {
            (None, None) => pairs.for_each(|(y, &sum)| *y = finish(sum)),
            (Some(bias), None) => pairs.zip(bias).for_each(|((y, sum), bias)| *y = finish(sum + bias)),
            (None, Some(addend)) => pairs.zip(addend).for_each(|((y, sum), addend)| *y = finish(sum + addend.widen())),
            (Some(bias), Some(addend)) => {
                pairs
                    .zip(bias)
                    .zip(addend)
                    .for_each(|(((y, sum), bias), addend)| *y = finish(sum + bias + addend.widen()));
            }
        }
    }
}

fn convolve<T: Float>(call: &mut Call<'_>, blocking: &Blocking, epilogue: &Epilogue<'_, T>) {
    let &Blocking { window, columns, depth, task_pixels, task_channels, block_pixels, .. } = blocking;
    let (source, panels, target) = (call.input::<T>(0), call.input::<f32>(1), Shared::new(call.output::<T>(0)));
    let multiply = tile::kernel::<1>(call.isa(), T::DTYPE);
    let (taps, phases, sums_stride) = (window.geometry.taps(), blocking.phase_step().pow(2), blocking.sums_stride());
    let (groups, scratch_lengths) = (window.target.channels.div_ceil(task_channels), blocking.scratch_lengths());
    let task_count = blocking.walk(0).length().div_ceil(task_pixels) * phases * groups;

    parallel!(call, tasks(task_count), |task, (), scratch| {
        let (walk, first_pixel) = (blocking.walk(task / groups % phases), task / groups / phases * task_pixels);
        let mut remaining = walk.length().saturating_sub(first_pixel).min(task_pixels);
        if remaining == 0 {
            return;
        }
        let first_channel = task % groups * task_channels;
        let channels = task_channels.min(window.target.channels - first_channel);
        let [segments, patches, zeros, sums] = carve(scratch, scratch_lengths);
        let segments: &mut [Segment] =
            bytemuck::cast_slice_mut(&mut segments[..block_pixels / ROWS * taps * size_of::<Segment>() / 4]);
        zeros.fill(0.0);
        let (mut walk, mut pixels) =
            (walk.starting_at(first_pixel), [Pixel { image: 0, y: 0, x: 0 }; MAX_TILES * ROWS]);
        let mut segment_counts = [1; MAX_TILES];

        while remaining > 0 {
            let pixels = &mut pixels[..remaining.min(block_pixels)];
            pixels.iter_mut().zip(&mut walk).for_each(|(slot, pixel)| *slot = pixel);
            remaining -= pixels.len();
            for (tile, pixels) in pixels.chunks(ROWS).enumerate() {
                let segments = row_mut(segments, tile, taps);
                if blocking.gathered {
                    segments[0] = blocking.gather_patches(source, pixels, row_mut(patches, tile, ROWS * depth));
                } else {
                    segment_counts[tile] = blocking.point_at_taps(source, pixels, zeros, segments);
                }
            }
            for (index, column) in (0..channels).step_by(columns).enumerate() {
                let panel = &panels[(first_channel + column) * depth..][..depth * columns];
                for (tile, &count) in segment_counts[..pixels.len().div_ceil(ROWS)].iter().enumerate() {
                    // Between them, the tiles of a block fetch the next panel.
                    let upcoming =
                        panel.as_ptr_range().end.wrapping_add((tile * 4 * depth).min(panel.len() - 4 * depth));
                    let tile = Tile {
                        segments: &segments[tile * taps..][..count],
                        depth: if blocking.gathered { depth } else { blocking.tap_depth },
                        panel: panel.as_ptr(),
                        sums: row_mut(sums, tile, ROWS * sums_stride)[index * columns..].as_mut_ptr(),
                        sums_stride,
                        accumulate: false,
                        upcoming: if block_pixels > ROWS { upcoming } else { panel.as_ptr() },
                    };
                    // SAFETY: the rows, the panel and the sums were each cut from a slice that covers them.
                    unsafe { multiply(&tile) };
                }
            }
            for (index, &pixel) in pixels.iter().enumerate() {
                let offset = window.target.offset(pixel) + first_channel;
                // SAFETY: no other task has these channels of this pixel.
                epilogue.store(row(sums, index, sums_stride), first_channel, offset, unsafe {
                    target.slice(offset, channels)
                });
            }
        }
    });
}
