//! The matrix product of a filter's gradient, whose depth is a slab of pixels. A line of a panel is one pixel's f32 values, or two
//! pixels' bf16 values interleaved.

use super::per_word;
use super::window::{Pixel, Window};
use crate::engine::device::cpu::math::{prefetch, row_mut};
use crate::engine::device::cpu::tile::{self, Finish, MicroKernels, ROWS, Segment, Tile};
use crate::engine::tensor::Float;
use std::ops::Range;

/// The words of depth in a slab.
pub const SLAB: usize = 128;
/// Panels lie an odd number of lines apart, so that they fall into different cache sets.
pub const PANEL_DEPTH: usize = SLAB + 3;
/// The columns that are copied at once, and the width of `dy`'s panels.
pub const DY_WIDTH: usize = 8;
/// So many lines are packed together, so that each panel is written a few whole cache lines at a time.
pub const LINES: usize = 8;

/// Where a column of a line lies among panels of this `width`, which is a power of two.
#[inline(always)]
pub fn panel_place(width: usize, line: usize, column: usize) -> usize {
    let within = column & (width - 1);
    (column - within) * PANEL_DEPTH + line * width + within
}

/// `sums[filter][column] = Σ dy[line][filter] · x[line][column]` over the lines of one slab.
pub struct Product {
    /// They are strided by [`DY_WIDTH`].
    pub kernels: MicroKernels,
    /// Of a panel of `x`.
    pub width: usize,
    pub filters: usize,
    pub columns: usize,
    pub depth: usize,
    pub sums_stride: usize,
}

impl Product {
    /// Without `accumulate` it overwrites the sums.
    #[inline(always)]
    pub fn add_to(&self, sums: &mut [f32], dy: &[f32], x: &[f32], accumulate: bool) {
        let Self { kernels, width, filters, columns, depth, sums_stride } = *self;
        assert!(depth <= SLAB && dy.len() >= filters.next_multiple_of(DY_WIDTH) * PANEL_DEPTH);
        assert!(sums.len() >= filters * sums_stride && sums_stride >= columns.next_multiple_of(width));
        for column in (0..columns).step_by(width) {
            let panel = &x[column * PANEL_DEPTH..][..width * PANEL_DEPTH];
            let finish = Finish::sums(sums[column..].as_mut_ptr(), accumulate);
            for (index, range) in tile::cut(filters).enumerate() {
                let filter: [usize; ROWS] = std::array::from_fn(|row| (range.start + row).min(range.end - 1));
                let rows = filter.map(|k| dy.as_ptr().wrapping_add(panel_place(DY_WIDTH, 0, k)));
                let segments = &[Segment::new(rows, 0, depth)];
                let offsets = &filter.map(|k| 4 * k * sums_stride);
                // The tiles fetch the next panel of `x` between them, and each the `dy` that follows its own.
                let next_x = panel.as_ptr_range().end.wrapping_add((4 * index * depth).min(panel.len() - 4 * depth));
                let next_dy = rows[ROWS - 1].wrapping_add(DY_WIDTH * PANEL_DEPTH);
                let tile = Tile { segments, panels: [panel.as_ptr(); 2], offsets, finish, upcoming: [next_x, next_dy] };
                // SAFETY: the assertions and the slicing above cover the filters and the columns.
                unsafe { kernels.for_rows(range.len())(&tile) };
            }
        }
    }
}

/// `[panel][PANEL_DEPTH][width]`
pub struct Panels<'a> {
    pub words: &'a mut [f32],
    pub width: usize,
}

impl Panels<'_> {
    /// Takes these `columns` of the patch of each of `pixels`. `spare` holds [`LINES`] times as many words.
    #[inline(always)]
    pub fn pack<T: Float>(
        mut self,
        window: &Window,
        source: &[T],
        mut pixels: impl Iterator<Item = Pixel>,
        columns: Range<usize>,
        spare: &mut [f32],
    ) {
        let channels = window.source.channels;
        let kernel = window.geometry.kernel;
        let at_once = LINES * per_word(T::DTYPE);
        let padded = columns.len().next_multiple_of(self.width);
        let spare: &mut [T] = bytemuck::cast_slice_mut(&mut spare[..LINES * padded]);
        let in_place = channels.is_multiple_of(DY_WIDTH) && padded == columns.len();
        let first_tap = columns.start / channels;
        spare[..padded].fill(T::zeroed());
        for line in (0..SLAB).step_by(LINES) {
            let mut group = [None; 2 * LINES];
            group[..at_once].iter_mut().for_each(|slot| *slot = pixels.next());
            if group[0].is_none() {
                return;
            }
            if !in_place {
                for (index, pixel) in group[..at_once].iter().enumerate() {
                    let values = row_mut(spare, index, padded);
                    match *pixel {
                        Some(pixel) => window.gather(source, pixel, columns.start, values),
                        None => values.fill(T::zeroed()),
                    }
                }
                let rows = std::array::from_fn(|index| spare[index % at_once * padded..].as_ptr());
                // SAFETY: each row of `spare` is that long.
                unsafe { self.put(line, 0..padded, &rows, 0) };
                continue;
            }
            let mut channel = columns.start % channels;
            let mut column = 0;
            for tap in first_tap.. {
                let length = (channels - channel).min(padded - column);
                let [r, s] = [tap / kernel, tap % kernel];
                let mut rows = [spare.as_ptr(); 2 * LINES];
                for (row, &pixel) in rows.iter_mut().zip(group[..at_once].iter().flatten()) {
                    let y = window.along(pixel.y, r, window.source.height);
                    let x = window.along(pixel.x, s, window.source.width);
                    if let (Some(y), Some(x)) = (y, x) {
                        *row = source[window.source.offset(Pixel { y, x, ..pixel }) + channel..][..length].as_ptr();
                    }
                }
                // SAFETY: each row is a slice of that length, or the zeros in `spare`.
                unsafe { self.put(line, column..column + length, &rows, at_once * window.geometry.stride * channels) };
                channel = 0;
                column += length;
                if column == padded {
                    break;
                }
            }
        }
    }

    /// Writes [`LINES`] lines of these columns, from a row for each pixel. It fetches what lies `ahead` of each row, which the
    /// processor would not, since only a part of each pixel is read.
    ///
    /// # Safety
    /// Each row has a value for each of the columns.
    #[inline(always)]
    unsafe fn put<T: Float>(&mut self, line: usize, columns: Range<usize>, rows: &[*const T; 2 * LINES], ahead: usize) {
        let width = self.width;
        for offset in (0..columns.len()).step_by(DY_WIDTH) {
            let place = panel_place(width, line, columns.start + offset);
            let words = self.words[place..][..(LINES - 1) * width + DY_WIDTH].as_mut_ptr();
            let starts_cache_line = (offset * size_of::<T>()).is_multiple_of(64);
            let read = |row: usize| {
                if starts_cache_line {
                    prefetch(rows[row].wrapping_add(offset + ahead));
                }
                // SAFETY: the caller's promise.
                unsafe { rows[row].add(offset).cast::<[T; DY_WIDTH]>().read() }
            };
            for index in 0..LINES {
                let values: [f32; DY_WIDTH] = if per_word(T::DTYPE) == 1 {
                    read(index).map(Float::widen)
                } else {
                    let [first, second] = [read(2 * index), read(2 * index + 1)];
                    std::array::from_fn(|c| paired(first[c], second[c]))
                };
                // SAFETY: the slice above holds these lines.
                unsafe { words.add(index * width).cast::<[f32; DY_WIDTH]>().write(values) };
            }
        }
    }
}

/// The word that holds two bf16 values.
#[inline(always)]
pub fn paired<T: Float>(first: T, second: T) -> f32 {
    f32::from_bits(first.widen().to_bits() >> 16 | second.widen().to_bits())
}
