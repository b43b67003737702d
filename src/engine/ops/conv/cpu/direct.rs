//! The forward pass and the input's gradient: target pixels × packed filter, with no im2col buffer.
//!
//! The micro-kernel's rows point straight into the NHWC source, and it finishes and stores the target itself. A tap
//! that is padding for all of a tile's rows is left out, and pixels are ordered so that this is common: a strided
//! gradient goes phase by phase, and on small maps a tile is the same position of six images.

use super::window::{Pixel, Walk, Window};
use super::{TASKS_FOR_A_THREAD, even_blocks, per_word};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::tile::{self, Finish, MicroKernels, Multiply, ROWS, Segment, Tile};
use crate::engine::device::cpu::{Call, Isa, Scratch, Shared, carve, parallel, tasks};
use crate::engine::ops::bias::Activation;
use crate::engine::tensor::{Element, with_float};
use std::ops::Range;
use std::ptr::null;

/// What a block may keep in the L2 cache, sized for the smallest in use (512 KiB).
const CACHED_BYTES: usize = 256 << 10;
const MAX_TILES: usize = 24;

/// One convolution, cut into tasks and into blocks that fit the caches.
#[derive(Clone, Copy)]
pub struct Direct {
    window: Window,
    /// A 1×1 convolution of input 3 with the panels of input 4, which is more of the same sum.
    shortcut: Option<Window>,
    shortcut_depth: usize,
    columns: usize,
    /// The words in a panel's depth, in one filter row of it, and in one tap.
    depth: usize,
    line_depth: usize,
    tap_depth: usize,
    /// At the border, patches are copied out, because a tap is too short to be worth a segment or splits a word.
    gathered: bool,
    /// A task is so many pixels times so many channels, and goes through its pixels a block at a time.
    task_pixels: usize,
    task_channels: usize,
    block_pixels: usize,
}

/// What is done to the sums; see [`Finish`]. `scale` and `bias` are padded to whole panels.
pub struct Epilogue<'a, T> {
    pub scale: Option<&'a [f32]>,
    pub bias: Option<&'a [f32]>,
    pub addend: Option<&'a [T]>,
    pub addend_scale: f32,
    pub relu: bool,
    /// It is applied last, to floats that have been stored.
    pub activation: Option<Activation>,
}

impl<T> Epilogue<'_, T> {
    pub const NONE: Self =
        Self { scale: None, bias: None, addend: None, addend_scale: 1.0, relu: false, activation: None };
}

impl Direct {
    pub fn new(window: Window, isa: Isa) -> Self {
        Self::joined(window, None, isa)
    }

    pub fn joined(window: Window, shortcut: Option<Window>, isa: Isa) -> Self {
        let columns = tile::columns(isa);
        let per_word = per_word(window.geometry.dtype);
        let channels = window.target.channels;
        let depth = window.patch_length().div_ceil(per_word);
        let tap_depth = window.source.channels / per_word;
        let whole_words = window.source.channels.is_multiple_of(per_word);
        let line_depth = if whole_words && !window.backward { window.geometry.kernel * tap_depth } else { 0 };
        let gathered = tap_depth < 8 || !whole_words;
        let shortcut_depth = shortcut.map_or(0, |shortcut| shortcut.source.channels / per_word);
        let mut direct = Self {
            window,
            shortcut,
            shortcut_depth,
            columns,
            depth,
            line_depth,
            tap_depth,
            gathered,
            task_pixels: 0,
            task_channels: 0,
            block_pixels: ROWS,
        };
        let pixels = direct.walk(0).length();
        if 4 * (depth + shortcut_depth) * channels <= CACHED_BYTES {
            // The whole filter stays in cache, so each tile meets all of it and the target is written in order.
            direct.task_channels = channels.next_multiple_of(columns);
            direct.task_pixels = even_blocks(pixels, (pixels / 32).clamp(2 * ROWS, 32 * ROWS), ROWS);
        } else {
            // A block of the source stays in cache while the panels stream past it.
            let overlap = if window.backward { 1 } else { window.geometry.stride.min(window.geometry.kernel).pow(2) };
            let fitting = CACHED_BYTES / (4 * if gathered { depth } else { tap_depth * overlap + shortcut_depth });
            direct.task_pixels = even_blocks(pixels, fitting.clamp(9 * ROWS, MAX_TILES * ROWS), ROWS);
            direct.block_pixels = direct.task_pixels;
            let few_tasks = pixels.div_ceil(direct.task_pixels) * channels < 16 * 128;
            direct.task_channels = if few_tasks { 64 } else { 128 };
        }
        direct
    }

    fn task_count(&self) -> usize {
        let groups = self.window.target.channels.div_ceil(self.task_channels);
        self.walk(0).length().div_ceil(self.task_pixels) * self.phase_step().pow(2) * groups
    }

    /// Cuts a small layer finer, until every thread has a few tasks. Each sum stays as it is.
    fn shared_among(mut self, threads: usize) -> Self {
        while self.task_count() < TASKS_FOR_A_THREAD * threads {
            // Channels go first, since no two threads then read the same weights.
            if self.task_channels > self.columns {
                self.task_channels = (self.task_channels / 2).next_multiple_of(self.columns);
            } else if self.task_pixels > 2 * ROWS {
                self.task_pixels = (self.task_pixels / 2).next_multiple_of(ROWS);
            } else {
                break;
            }
        }
        self
    }

    /// The most segments of one tile.
    fn most_segments(&self) -> usize {
        self.window.geometry.taps() + usize::from(self.shortcut.is_some())
    }

    /// In a strided gradient, pixels of one phase meet the same taps.
    fn phase_step(&self) -> usize {
        if self.window.backward { self.window.geometry.stride } else { 1 }
    }

    fn walk(&self, phase: usize) -> Walk {
        let step = self.phase_step();
        let target = self.window.target;
        let geometry = self.window.geometry;
        let top = phase / step;
        let left = phase % step;
        let height = target.height.saturating_sub(top).div_ceil(step);
        let width = target.width.saturating_sub(left).div_ceil(step);
        let mostly_border = geometry.padding > 0 && height * width <= 256 && geometry.batch >= ROWS;
        Walk { batch: geometry.batch, height, width, step, top, left, abreast: if mostly_border { ROWS } else { 1 } }
    }

    /// Segments, gathered patches, one tap of zeros, and a tile for a panel that the channels do not fill.
    fn scratch_lengths(&self) -> [usize; 4] {
        let segments =
            (self.block_pixels / ROWS * self.most_segments()).next_multiple_of(16) * size_of::<Segment>() / 4;
        let patches = if self.gathered { self.block_pixels * self.depth } else { 0 };
        [segments, patches, self.tap_depth, ROWS * self.columns].map(|n| n.next_multiple_of(16))
    }

    pub fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: self.scratch_lengths().iter().sum() }
    }

    /// Whether each target pixel reads the source pixel of its own index, and nothing else.
    fn is_pointwise(&self) -> bool {
        let geometry = self.window.geometry;
        let whole_words = self.tap_depth * per_word(geometry.dtype) == self.window.source.channels;
        (geometry.kernel, geometry.stride, geometry.padding) == (1, 1, 0) && whole_words && self.shortcut.is_none()
    }

    /// A pointwise tile needs no coordinates, which would cost a shallow layer as much as its products.
    #[inline(always)]
    fn point_at_pixels<T>(&self, source: &[T], pixels: Range<usize>, segment: &mut Segment) -> Rows {
        let indices: [usize; ROWS] = std::array::from_fn(|row| (pixels.start + row).min(pixels.end - 1));
        let rows = indices.map(|index| row(source, index, self.window.source.channels).as_ptr().cast());
        *segment = Segment::new(rows, 0, self.depth);
        let offsets = indices.map(|index| size_of::<T>() * index * self.window.target.channels);
        Rows { count: pixels.len(), segment_count: 1, offsets }
    }

    /// Away from the border, the taps of a filter row are neighbours in memory, and so one segment.
    #[inline(always)]
    fn point_at_lines<T>(&self, source: &[T], pixels: &[Pixel; ROWS], segments: &mut [Segment]) -> Option<usize> {
        let geometry = self.window.geometry;
        let map = self.window.source;
        let corner = |position: usize, side: usize| {
            (position * geometry.stride).checked_sub(geometry.padding).filter(|start| start + geometry.kernel <= side)
        };
        let mut rows = [null::<T>(); ROWS];
        for (row, &pixel) in rows.iter_mut().zip(pixels) {
            let y = corner(pixel.y, map.height)?;
            let x = corner(pixel.x, map.width)?;
            *row = source[map.offset(Pixel { y, x, ..pixel })..].as_ptr();
        }
        for (r, segment) in segments[..geometry.kernel].iter_mut().enumerate() {
            let rows = rows.map(|row| row.wrapping_add(r * map.width * map.channels).cast());
            *segment = Segment::new(rows, r * self.line_depth, self.line_depth);
        }
        Some(geometry.kernel)
    }

    /// Writes a segment for each tap that is not all padding, and returns how many there are.
    #[inline(always)]
    fn point_at_taps<T>(&self, source: &[T], pixels: &[Pixel; ROWS], zeros: &[f32], segments: &mut [Segment]) -> usize {
        let window = &self.window;
        let kernel = self.window.geometry.kernel;
        let mut count = 0;
        for r in 0..kernel {
            let mut starts = [None; ROWS];
            for (start, &pixel) in starts.iter_mut().zip(pixels) {
                *start = window
                    .along(pixel.y, r, window.source.height)
                    .map(|y| window.source.offset(Pixel { y, x: 0, ..pixel }));
            }
            for s in 0..kernel {
                let mut rows = [zeros.as_ptr(); ROWS];
                let mut any = false;
                for ((row, start), pixel) in rows.iter_mut().zip(starts).zip(pixels) {
                    if let (Some(start), Some(x)) = (start, window.along(pixel.x, s, window.source.width)) {
                        let channels = window.source.channels;
                        *row = source[start + x * channels..][..channels].as_ptr().cast();
                        any = true;
                    }
                }
                segments[count] = Segment::new(rows, (r * kernel + s) * self.tap_depth, self.tap_depth);
                count += usize::from(any);
            }
        }
        count
    }

    /// Copies out the patches of a tile, which become its one segment.
    #[inline(always)]
    fn gather_patches<T: Element>(&self, source: &[T], pixels: &[Pixel; ROWS], patches: &mut [f32]) -> Segment {
        for (index, &pixel) in pixels.iter().enumerate() {
            self.window.gather(source, pixel, 0, bytemuck::cast_slice_mut(row_mut(patches, index, self.depth)));
        }
        let rows = std::array::from_fn(|index| row(patches, index, self.depth).as_ptr());
        Segment::new(rows, 0, self.depth)
    }

    /// Convolves input 0 with the panels of input 1, into output 0.
    pub fn run<T: Element>(&self, call: &mut Call<'_>, epilogue: &Epilogue<'_, T>) {
        let shared = self.shared_among(call.threads());
        let Self { window, columns, depth, shortcut_depth, task_pixels, task_channels, block_pixels, .. } = shared;
        let shortcut = self.shortcut.map(|shortcut| (shortcut, call.input::<T>(3)));
        let shortcut_panels = if shortcut.is_some() { call.input::<f32>(4) } else { &[] };
        let source = call.input::<T>(0);
        let panels = call.input::<f32>(1);
        let target = call.output::<T>(0);
        assert!(epilogue.addend.is_none_or(|addend| addend.len() == target.len()));
        let target = Shared::new(target);
        let kernels = MicroKernels::new(call.isa(), T::DTYPE);
        let most_segments = self.most_segments();
        let phases = self.phase_step().pow(2);
        let groups = window.target.channels.div_ceil(task_channels);
        let scratch_lengths = self.scratch_lengths();
        let is_pointwise = self.is_pointwise();

        parallel!(call, tasks(shared.task_count()), |task, (), scratch| {
            let walk = self.walk(task / groups % phases);
            let first_pixel = task / groups / phases * task_pixels;
            let end = walk.length().min(first_pixel + task_pixels);
            if end <= first_pixel {
                return;
            }
            let channels =
                task % groups * task_channels..window.target.channels.min((task % groups + 1) * task_channels);
            let [segments, patches, zeros, spare] = carve(scratch, scratch_lengths);
            let segments: &mut [Segment] = bytemuck::cast_slice_mut(segments);
            zeros.fill(0.0);
            let mut walk = walk.starting_at(first_pixel);
            let mut tiles = [Rows::default(); MAX_TILES];

            for start in (first_pixel..end).step_by(block_pixels) {
                let block = block_pixels.min(end - start);
                let tiles = &mut tiles[..block.div_ceil(ROWS)];
                for (index, (rows, range)) in tiles.iter_mut().zip(tile::cut(block)).enumerate() {
                    let segments = row_mut(segments, index, most_segments);
                    if is_pointwise {
                        *rows = self.point_at_pixels(source, start + range.start..start + range.end, &mut segments[0]);
                        continue;
                    }
                    let mut pixels = [Pixel { image: 0, y: 0, x: 0 }; ROWS];
                    pixels[..range.len()].iter_mut().zip(&mut walk).for_each(|(slot, pixel)| *slot = pixel);
                    (range.len()..ROWS).for_each(|spare| pixels[spare] = pixels[spare - 1]);
                    let lines = if self.line_depth > 0 { self.point_at_lines(source, &pixels, segments) } else { None };
                    let mut segment_count = match lines {
                        Some(count) => count,
                        None if self.gathered => {
                            segments[0] = self.gather_patches(source, &pixels, row_mut(patches, index, ROWS * depth));
                            1
                        }
                        None => self.point_at_taps(source, &pixels, zeros, segments),
                    };
                    if let Some((Window { geometry, source: map, .. }, source)) = shortcut {
                        let under = |pixel: Pixel| Pixel {
                            y: pixel.y * geometry.stride,
                            x: pixel.x * geometry.stride,
                            ..pixel
                        };
                        let rows =
                            pixels.map(|pixel| source[map.offset(under(pixel))..][..map.channels].as_ptr().cast());
                        segments[segment_count] = Segment { rows, panel: 1, panel_depth: 0, depth: shortcut_depth };
                        segment_count += 1;
                    }
                    let offsets = pixels.map(|pixel| size_of::<T>() * window.target.offset(pixel));
                    *rows = Rows { count: range.len(), segment_count, offsets };
                }
                for first in channels.clone().step_by(columns) {
                    let panel = &panels[first * depth..][..depth * columns];
                    let shortcut_panel = &shortcut_panels[first * shortcut_depth..][..shortcut_depth * columns];
                    // The shortcut's panel is the longer one, and so the one to fetch ahead.
                    let longer = if shortcut.is_some() { shortcut_panel } else { panel };
                    let fetched = 4 * (depth + shortcut_depth);
                    let used = columns.min(channels.end - first);
                    let by_column =
                        |values: Option<&[f32]>| values.map_or(null(), |values| values[first..][..columns].as_ptr());
                    let finish = Finish {
                        dtype: T::DTYPE,
                        target: target.pointer(first).cast(),
                        addend: epilogue.addend.map_or(null(), |addend| addend[first..].as_ptr().cast()),
                        bias: by_column(epilogue.bias),
                        scale: by_column(epilogue.scale),
                        addend_scale: epilogue.addend_scale,
                        relu: epilogue.relu,
                    };
                    for (index, rows) in tiles.iter().enumerate() {
                        let segments = &segments[index * most_segments..][..rows.segment_count];
                        // Between them, the tiles of a block fetch the next panel. With the first panel, each
                        // fetches what follows its own source, which is often the next tile's.
                        let next_panel = longer
                            .as_ptr_range()
                            .end
                            .wrapping_add((index * fetched).min(longer.len().saturating_sub(fetched)));
                        let next_source = segments.last().filter(|_| first == channels.start);
                        let upcoming = [
                            if block_pixels > ROWS { next_panel } else { panel.as_ptr() },
                            next_source.map_or(panel.as_ptr(), |last| last.rows[ROWS - 1].wrapping_add(last.depth)),
                        ];
                        let panels = [panel.as_ptr(), shortcut_panel.as_ptr()];
                        let tile = Tile { segments, panels, offsets: &rows.offsets, finish, upcoming };
                        // SAFETY: the rows and the panel lie in their slices, and the pixels in the target and the
                        // addend. No other task has these channels of these pixels.
                        unsafe {
                            match kernels.for_rows(rows.count) {
                                multiply if used == columns => multiply(&tile),
                                multiply => multiply_partly(multiply, &tile, used, spare),
                            }
                        }
                    }
                }
                let Some(activation) = epilogue.activation.filter(|_| T::DTYPE.is_float()) else { continue };
                for offset in tiles.iter().flat_map(|rows| &rows.offsets[..rows.count]) {
                    // SAFETY: as above.
                    let values = unsafe { target.slice(offset / size_of::<T>() + channels.start, channels.len()) };
                    with_float!(T::DTYPE, F => activation.apply_in_place::<F>(bytemuck::cast_slice_mut(values)));
                }
            }
        });
    }
}

#[derive(Clone, Copy, Default)]
struct Rows {
    count: usize,
    segment_count: usize,
    offsets: [usize; ROWS],
}

/// For a panel of which only the first `used` columns exist in the target. It works in `spare`.
///
/// # Safety
/// As for [`Multiply`], for those columns.
unsafe fn multiply_partly(multiply: Multiply, tile: &Tile<'_>, used: usize, spare: &mut [f32]) {
    let Finish { target, addend, .. } = tile.finish;
    let bytes = used * tile.finish.dtype.size();
    let offsets = std::array::from_fn(|row| row * (4 * spare.len() / ROWS));
    let spare = spare.as_mut_ptr().cast::<u8>();
    let places = || offsets.iter().zip(tile.offsets);
    let finish = Finish { target: spare, addend: if addend.is_null() { addend } else { spare }, ..tile.finish };
    // SAFETY: the caller's promise, and each of `spare`'s rows holds a panel's columns.
    unsafe {
        if !addend.is_null() {
            places().for_each(|(&here, &there)| copy_short(addend.add(there), spare.add(here), bytes));
        }
        multiply(&Tile { offsets: &offsets, finish, ..*tile });
        // Backwards, so that a spare row, which may not have been computed, gives way to the one that it repeats.
        places().rev().for_each(|(&here, &there)| copy_short(spare.add(here), target.add(there), bytes));
    }
}

/// Copies in pieces of a fixed size, of which the last overlaps, since calling `memcpy` would take longer than the copy.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, bytes: usize) {
    const PIECE: usize = 16;
    // SAFETY: the caller's promise.
    unsafe {
        let Some(last) = bytes.checked_sub(PIECE) else { return from.copy_to_nonoverlapping(to, bytes) };
        for start in (0..bytes).step_by(PIECE).map(|start| start.min(last)) {
            from.add(start).copy_to_nonoverlapping(to.add(start), PIECE);
        }
    }
}
