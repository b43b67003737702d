//! The filter's gradient: `dfilter[k][patch value] = Σ dy[pixel][k] · patch[pixel][patch value]`.
//!
//! The depth is the pixels. A task owns a block of the filter and a share of the pixels, which it packs a slab at a
//! time. Where the filter is too small to give every thread a block, the shares are summed afterwards, in order.

use super::window::{Walk, Window};
use super::{even_blocks, per_word};
use crate::engine::device::cpu::math::{add_scaled, row, row_mut};
use crate::engine::device::cpu::tile::{self, Finish, ROWS, Segment, Tile};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, carve, chunks, parallel, tasks};
use crate::engine::ops::conv::{ConvFilterGrad, Geometry};
use crate::engine::tensor::{Float, with_float};

/// The words of depth in a slab.
const SLAB: usize = 128;
/// Packed panels lie an odd number of lines apart, so that they fall into different cache sets.
const PANEL_DEPTH: usize = SLAB + 3;

struct Blocking {
    window: Window,
    block_filters: usize,
    block_columns: usize,
    share_pixels: usize,
    shares: usize,
}

impl Blocking {
    fn new(geometry: Geometry) -> Self {
        let (window, pixels) = (Window::new(geometry, false), geometry.out_pixels());
        let (block_filters, block_columns) =
            (even_blocks(geometry.filters, 132, ROWS), even_blocks(window.patch_length(), 256, 64));
        let blocks = geometry.filters.div_ceil(block_filters) * window.patch_length().div_ceil(block_columns);
        let shares = 32_usize.div_ceil(blocks).min(pixels.div_ceil(1024));
        let share_pixels = pixels.div_ceil(shares).next_multiple_of(2 * SLAB);
        Self { window, block_filters, block_columns, share_pixels, shares: pixels.div_ceil(share_pixels) }
    }

    fn filter_length(&self) -> usize {
        self.window.geometry.filters * self.window.patch_length()
    }

    fn sums_stride(&self) -> usize {
        self.block_columns + 16
    }

    /// Packed `dy`, packed patches, sums, and a line of values with the same line as words.
    fn scratch_lengths(&self) -> [usize; 5] {
        let (filters, columns) = (self.block_filters, self.block_columns);
        let line = filters.max(columns);
        [filters * PANEL_DEPTH, columns * PANEL_DEPTH, filters * self.sums_stride(), line, line]
            .map(|n| n.next_multiple_of(16))
    }
}

impl OnCpu for ConvFilterGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        let blocking = Blocking::new(self.0);
        let shared = if blocking.shares > 1 { blocking.shares * blocking.filter_length() } else { 0 };
        Scratch { shared, per_thread: blocking.scratch_lengths().iter().sum() }
    }

    fn run(&self, call: &mut Call<'_>) {
        let (blocking, dfilter) = (Blocking::new(self.0), call.output::<f32>(0));
        if blocking.shares == 1 {
            return with_float!(self.0.dtype, T => sum_shares::<T>(call, &blocking, dfilter));
        }
        let shares = call.shared_scratch();
        with_float!(self.0.dtype, T => sum_shares::<T>(call, &blocking, shares));
        const PIECE: usize = 4096;
        parallel!(call, chunks(dfilter, PIECE), |task, dfilter, _| {
            dfilter.fill(0.0);
            for share in shares.chunks_exact(blocking.filter_length()) {
                add_scaled(dfilter, 1.0, &share[task * PIECE..]);
            }
        });
    }
}

/// One line of depth as words: a pixel's f32 values, or two pixels' bf16 values interleaved.
#[inline(always)]
fn as_words<'a, T: Float>(values: &'a [T], words: &'a mut [f32]) -> &'a [f32] {
    if size_of::<T>() == 4 {
        return bytemuck::cast_slice(values);
    }
    let (first, second) = bytemuck::cast_slice::<T, u16>(values).split_at(values.len() / 2);
    for ((word, &low), &high) in words.iter_mut().zip(first).zip(second) {
        *word = f32::from_bits(u32::from(low) | u32::from(high) << 16);
    }
    &words[..first.len()]
}

/// Spreads one line of depth over panels of `WIDTH` columns.
#[inline(always)]
fn scatter<const WIDTH: usize>(words: &[f32], line: usize, panels: &mut [f32]) {
    let lines = panels.as_chunks_mut::<WIDTH>().0[line..].iter_mut().step_by(PANEL_DEPTH);
    lines.zip(words.as_chunks().0).for_each(|(line, words)| *line = *words);
}

/// Writes each share's gradient, one filter after another.
fn sum_shares<T: Float>(call: &mut Call<'_>, blocking: &Blocking, shares: &mut [f32]) {
    let &Blocking { window, block_filters, block_columns, share_pixels, .. } = blocking;
    let (dy, x, shares) = (call.input::<T>(0), call.input::<T>(1), Shared::new(shares));
    let (multiply, width) = (tile::kernel::<ROWS, ROWS>(call.isa(), T::DTYPE), tile::columns(call.isa()));
    let (geometry, patch_length, per_word) = (window.geometry, window.patch_length(), per_word(T::DTYPE));
    let (filter_blocks, column_blocks) =
        (geometry.filters.div_ceil(block_filters), patch_length.div_ceil(block_columns));
    let sums_stride = blocking.sums_stride();
    let offsets = &std::array::from_fn(|row| 4 * row * sums_stride);

    parallel!(call, tasks(blocking.shares * filter_blocks * column_blocks), |task, (), scratch| {
        let share = task / column_blocks / filter_blocks;
        let (first_filter, first_column) =
            (task / column_blocks % filter_blocks * block_filters, task % column_blocks * block_columns);
        let (filters, columns) =
            (block_filters.min(geometry.filters - first_filter), block_columns.min(patch_length - first_column));
        let (padded_filters, padded_columns) = (filters.next_multiple_of(ROWS), columns.next_multiple_of(width));
        let [packed_dy, packed_x, sums, values, words] = carve(scratch, blocking.scratch_lengths());
        let values: &mut [T] = bytemuck::cast_slice_mut(values);
        let (start, end) = (share * share_pixels, geometry.out_pixels().min((share + 1) * share_pixels));
        let mut pixels = Walk::row_major(geometry.batch, window.target).starting_at(start).take(end - start);

        for slab in (start..end).step_by(SLAB * per_word) {
            let depth = (end - slab).div_ceil(per_word).min(SLAB);
            for line in 0..depth {
                for half in 0..per_word {
                    let (pixel, values) = (slab + line * per_word + half, row_mut(values, half, padded_filters));
                    let present =
                        if pixel < end { &row(dy, pixel, geometry.filters)[first_filter..][..filters] } else { &[] };
                    values[..present.len()].copy_from_slice(present);
                    values[present.len()..].fill(T::zeroed());
                }
                scatter::<ROWS>(as_words(&values[..per_word * padded_filters], words), line, packed_dy);
            }
            for line in 0..depth {
                for half in 0..per_word {
                    match pixels.next() {
                        Some(pixel) => window.gather(x, pixel, first_column, row_mut(values, half, padded_columns)),
                        None => row_mut(values, half, padded_columns).fill(T::zeroed()),
                    }
                }
                let words = as_words(&values[..per_word * padded_columns], words);
                match width {
                    8 => scatter::<8>(words, line, packed_x),
                    16 => scatter::<16>(words, line, packed_x),
                    _ => scatter::<64>(words, line, packed_x),
                }
            }
            for column in (0..columns).step_by(width) {
                let panel = packed_x[column * PANEL_DEPTH..][..width * depth].as_ptr();
                for filter in (0..filters).step_by(ROWS) {
                    let rows = packed_dy[filter * PANEL_DEPTH..][..ROWS * depth].as_ptr();
                    let segments = &[Segment {
                        rows: std::array::from_fn(|index| rows.wrapping_add(index)),
                        panel_depth: 0,
                        depth,
                    }];
                    let sums = sums[filter * sums_stride..][..ROWS * sums_stride][column..].as_mut_ptr();
                    let finish = Finish::sums(sums, slab > start);
                    // SAFETY: the rows, the panel and the sums were each cut from a slice that covers them.
                    unsafe { multiply(&Tile { segments, panel, offsets, finish, upcoming: [panel; 2] }) };
                }
            }
        }
        for filter in 0..filters {
            let offset = share * blocking.filter_length() + (first_filter + filter) * patch_length + first_column;
            // SAFETY: no other task has this block of this share.
            unsafe { shares.slice(offset, columns) }.copy_from_slice(&row(sums, filter, sums_stride)[..columns]);
        }
    });
}
