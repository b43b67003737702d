//! The filter's gradient: `dfilter[k][patch value] = Σ dy[pixel][k] · patch[pixel][patch value]`.
//!
//! The depth is the pixels. A task owns a block of the filter and a share of the pixels, which it packs a slab at a
//! time. Where the filter is too small to give every thread a block, the shares are summed afterwards, in order.

use super::slab::{DY_WIDTH, LINES, PANEL_DEPTH, Panels, Product, SLAB};
use super::window::{Walk, Window};
use super::{even_blocks, per_word};
use crate::engine::device::cpu::math::{add_scaled, row};
use crate::engine::device::cpu::tile::{self, MicroKernels};
use crate::engine::device::cpu::{Call, Scratch, Shared, carve, chunks, parallel, tasks};
use crate::engine::ops::conv::Geometry;
use crate::engine::tensor::Float;

pub struct DirectFilterGrad {
    window: Window,
    block_filters: usize,
    block_columns: usize,
    share_pixels: usize,
    shares: usize,
}

impl DirectFilterGrad {
    pub fn new(geometry: Geometry) -> Self {
        let window = Window::new(geometry, false);
        let pixels = geometry.out_pixels();
        let block_filters = even_blocks(geometry.filters, 256, DY_WIDTH);
        let block_columns = even_blocks(window.patch_length(), 128, 64);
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

    /// Packed `dy`, packed patches, sums, and some lines of either.
    fn scratch_lengths(&self) -> [usize; 4] {
        let filters = self.block_filters;
        let columns = self.block_columns;
        [filters * PANEL_DEPTH, columns * PANEL_DEPTH, filters * self.sums_stride(), LINES * filters.max(columns)]
            .map(|n| n.next_multiple_of(16))
    }

    pub fn scratch(&self) -> Scratch {
        let shared = if self.shares > 1 { self.shares * self.filter_length() } else { 0 };
        Scratch { shared, per_thread: self.scratch_lengths().iter().sum() }
    }

    pub fn run<T: Float>(&self, call: &mut Call<'_>) {
        let dfilter = call.output::<f32>(0);
        if self.shares == 1 {
            return sum_shares::<T>(call, self, dfilter);
        }
        let shares = call.shared_scratch();
        sum_shares::<T>(call, self, shares);
        const PIECE: usize = 4096;
        parallel!(call, chunks(dfilter, PIECE), |task, dfilter, _| {
            dfilter.fill(0.0);
            for share in shares.chunks_exact(self.filter_length()) {
                add_scaled(dfilter, 1.0, &share[task * PIECE..]);
            }
        });
    }
}

/// Writes each share's gradient, one filter after another.
fn sum_shares<T: Float>(call: &mut Call<'_>, blocking: &DirectFilterGrad, shares: &mut [f32]) {
    let &DirectFilterGrad { window, block_filters, block_columns, share_pixels, .. } = blocking;
    let dy = call.input::<T>(0);
    let x = call.input::<T>(1);
    let shares = Shared::new(shares);
    let kernels = MicroKernels::strided::<DY_WIDTH>(call.isa(), T::DTYPE);
    let width = tile::columns(call.isa());
    let geometry = window.geometry;
    let patch_length = window.patch_length();
    let per_word = per_word(T::DTYPE);
    let filter_blocks = geometry.filters.div_ceil(block_filters);
    let column_blocks = patch_length.div_ceil(block_columns);
    let sums_stride = blocking.sums_stride();
    // `dy` is packed as the patches of a 1×1 convolution of it.
    let dy_window =
        Window { geometry: Geometry { kernel: 1, stride: 1, padding: 0, ..geometry }, source: window.target, ..window };

    parallel!(call, tasks(blocking.shares * filter_blocks * column_blocks), |task, (), scratch| {
        let share = task / column_blocks / filter_blocks;
        let first_filter = task / column_blocks % filter_blocks * block_filters;
        let first_column = task % column_blocks * block_columns;
        let filters = block_filters.min(geometry.filters - first_filter);
        let columns = block_columns.min(patch_length - first_column);
        let [packed_dy, packed_x, sums, line] = carve(scratch, blocking.scratch_lengths());
        let start = share * share_pixels;
        let end = geometry.out_pixels().min((share + 1) * share_pixels);
        for slab in (start..end).step_by(SLAB * per_word) {
            let count = (end - slab).min(SLAB * per_word);
            let depth = count.div_ceil(per_word);
            let pixels = || Walk::row_major(geometry.batch, window.target).starting_at(slab).take(count);
            Panels { words: packed_dy, width: DY_WIDTH }.pack(
                &dy_window,
                dy,
                pixels(),
                first_filter..first_filter + filters,
                line,
            );
            Panels { words: packed_x, width }.pack(&window, x, pixels(), first_column..first_column + columns, line);
            Product { kernels, width, filters, columns, depth, sums_stride }.add_to(
                sums,
                packed_dy,
                packed_x,
                slab > start,
            );
        }
        for filter in 0..filters {
            let offset = share * blocking.filter_length() + (first_filter + filter) * patch_length + first_column;
            // SAFETY: no other task has this block of this share.
            unsafe { shares.slice(offset, columns) }.copy_from_slice(&row(sums, filter, sums_stride)[..columns]);
        }
    });
}
