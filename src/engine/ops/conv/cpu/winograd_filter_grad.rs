//! The gradient of a 3×3 filter of stride 1, with a quarter of the multiplications.
//!
//! It is the transpose of F(4×4, 3×3). A round transforms one slab of patches of `x` and of `dy`, straight into panels, and adds their
//! products to the gradient of the transformed filter. That is transformed back at the end.
//! The panels and the sums hold whole groups of channels, so they repeat those in which the last two groups overlap.

use super::slab::{DY_WIDTH, PANEL_DEPTH, Product, SLAB, panel_place};
use super::transforms::{GROUP, Group, Minimal, Transforms, both_axes, filter_gradient, group_starts, output_gradient};
use super::window::{Map, Window};
use super::winograd::{patches_for_a_task, suits};
use super::winograd_passes::{corner, load, pixels_around, store};
use super::{TASKS_FOR_A_THREAD, even_blocks};
use crate::engine::DType;
use crate::engine::device::cpu::tile::{self, MicroKernels};
use crate::engine::device::cpu::{Call, Isa, Scratch, Shared, carve, chunks, parallel, tasks};
use crate::engine::ops::conv::Geometry;
use crate::engine::tensor::Float;
use std::ops::Range;

const SIDE: usize = 4;
const POSITIONS: usize = 36;
/// Against bf16 instructions the f32 products save only half, and narrower layers would lose that in the transforms.
const LEAST_CHANNELS_AGAINST_BF16: usize = 128;
/// So many filters' packed `dy` stay in the L2 cache.
const MOST_BLOCK_FILTERS: usize = 256;

pub struct WinogradFilterGrad {
    window: Window,
    /// The columns of a panel of `x`.
    width: usize,
}

impl WinogradFilterGrad {
    pub fn new(geometry: Geometry, isa: Isa) -> Option<Self> {
        let against_bf16 = geometry.dtype == DType::Bf16 && isa.multiplies_bf16();
        let is_quicker = !against_bf16 || geometry.channels.min(geometry.filters) >= LEAST_CHANNELS_AGAINST_BF16;
        (suits(&geometry) && geometry.height.min(geometry.width) >= 6 && is_quicker)
            .then(|| Self { window: Window::new(geometry, false), width: tile::columns(isa) })
    }

    fn padded_channels(&self) -> usize {
        self.window.source.channels.next_multiple_of(self.width)
    }

    fn padded_filters(&self) -> usize {
        self.window.target.channels.next_multiple_of(GROUP)
    }

    fn sums_stride(&self) -> usize {
        self.padded_channels() + 16
    }

    /// For one position: the panels of `dy`, those of `x`, and the sums. An odd number of cache lines keeps the positions out of
    /// each other's cache sets.
    fn position_lengths(&self) -> [usize; 3] {
        let filters = self.padded_filters();
        [filters * PANEL_DEPTH, self.padded_channels() * PANEL_DEPTH, filters * self.sums_stride()]
            .map(|length| 16 * (length.div_ceil(16) | 1))
    }

    pub fn scratch(&self) -> Scratch {
        let shared = POSITIONS * self.position_lengths().iter().sum::<usize>();
        Scratch { shared, per_thread: self.padded_channels().max(self.window.target.channels) }
    }

    pub fn run<T: Float>(&self, call: &mut Call<'_>) {
        let Window { geometry, source, target, .. } = self.window;
        let [dy_panels, x_panels, sums] =
            carve(call.shared_scratch(), self.position_lengths().map(|length| POSITIONS * length));
        let count = geometry.batch * target.height.div_ceil(SIDE) * target.width.div_ceil(SIDE);
        let round = even_blocks(count, SLAB, 1);
        for first in (0..count).step_by(round) {
            let patches = first..count.min(first + round);
            let dy = Transformed { source: call.input::<T>(0), map: target, margin: 0, width: DY_WIDTH };
            dy.write::<4>(
                call,
                &patches,
                dy_panels,
                #[inline(always)]
                |line| output_gradient(line),
            );
            let x = Transformed { source: call.input::<T>(1), map: source, margin: 1, width: self.width };
            x.write::<6>(
                call,
                &patches,
                x_panels,
                #[inline(always)]
                |line| <Minimal as Transforms<4, 6>>::input(line),
            );
            self.multiply(call, &patches, dy_panels, x_panels, sums);
        }
        self.transform_back(call, sums);
    }

    /// A task is some filters of one position.
    fn multiply(
        &self,
        call: &mut Call<'_>,
        patches: &Range<usize>,
        dy_panels: &[f32],
        x_panels: &[f32],
        sums: &mut [f32],
    ) {
        let [dy_length, x_length, sums_length] = self.position_lengths();
        let filters = self.padded_filters();
        let wanted_blocks = (TASKS_FOR_A_THREAD * call.threads()).div_ceil(POSITIONS);
        let block = even_blocks(filters, filters.div_ceil(wanted_blocks).min(MOST_BLOCK_FILTERS), DY_WIDTH);
        let blocks = filters.div_ceil(block);
        let kernels = MicroKernels::strided::<DY_WIDTH>(call.isa(), DType::F32);
        let sums_stride = self.sums_stride();
        let sums = Shared::new(sums);
        parallel!(call, tasks(POSITIONS * blocks), |task, (), _| {
            let position = task / blocks;
            let first = task % blocks * block;
            let filters = block.min(filters - first);
            let product = Product {
                kernels,
                width: self.width,
                filters,
                columns: self.padded_channels(),
                depth: patches.len(),
                sums_stride,
            };
            // SAFETY: no other task has these filters of this position.
            let sums = unsafe { sums.slice(position * sums_length + first * sums_stride, filters * sums_stride) };
            let dy = &dy_panels[position * dy_length + first * PANEL_DEPTH..];
            product.add_to(sums, dy, &x_panels[position * x_length..], patches.start > 0);
        });
    }

    /// A task is one filter.
    fn transform_back(&self, call: &mut Call<'_>, sums: &[f32]) {
        let channels = self.window.source.channels;
        let filters = self.window.target.channels;
        let [.., sums_length] = self.position_lengths();
        let dfilter = call.output::<f32>(0);
        parallel!(call, chunks(dfilter, 9 * channels), |filter, dfilter, _| {
            let is_in_a_whole_group = filter < filters / GROUP * GROUP;
            let row = if is_in_a_whole_group { filter } else { filter + self.padded_filters() - filters };
            for (group, c) in group_starts(channels).enumerate() {
                let sums = sums[row * self.sums_stride() + group * GROUP..].as_ptr();
                both_axes(
                    #[inline(always)]
                    |line| filter_gradient(line),
                    // SAFETY: every position has these channels of this filter.
                    #[inline(always)]
                    |y, x| unsafe { load(sums.add((6 * y + x) * sums_length)) },
                    #[inline(always)]
                    |y, x, group| dfilter[(3 * y + x) * channels + c..][..GROUP].copy_from_slice(&group.0),
                );
            }
        });
    }
}

/// A tensor whose patches become the lines of panels, with a set of panels for each position.
struct Transformed<'a, T> {
    source: &'a [T],
    map: Map,
    /// How far a patch reaches past its pixels of output.
    margin: usize,
    width: usize,
}

impl<T: Float> Transformed<'_, T> {
    /// A task is some consecutive patches, which are consecutive lines of every panel.
    fn write<const N: usize>(
        &self,
        call: &mut Call<'_>,
        patches: &Range<usize>,
        panels: &mut [f32],
        transform: impl Fn([Group; N]) -> [Group; 6] + Sync + Copy,
    ) {
        let &Self { source, map, margin, width } = self;
        let position_length = panels.len() / POSITIONS;
        let panels = Shared::new(panels);
        // An even number, so that no two tasks write to one cache line.
        let each = patches_for_a_task(patches.len(), call).next_multiple_of(2);
        parallel!(call, tasks(patches.len().div_ceil(each)), |task, (), zeros| {
            zeros.fill(0.0);
            let padding = [[zeros.as_ptr().cast::<T>(); N]; N];
            for line in task * each..patches.len().min((task + 1) * each) {
                let pixels = pixels_around::<T, N>(source, map, corner(map, SIDE, patches.start + line), margin, zeros);
                for column in (0..map.channels.next_multiple_of(width)).step_by(GROUP) {
                    let pixels = if column < map.channels { &pixels } else { &padding };
                    let c = column.min(map.channels - GROUP);
                    let results = panels.pointer(panel_place(width, line, column));
                    // SAFETY: each pixel has these channels, and no other task has this line of any panel.
                    unsafe {
                        both_axes(
                            transform,
                            #[inline(always)]
                            |y, x| load(pixels[y][x].add(c)),
                            #[inline(always)]
                            |y, x, group| store(results.add((6 * y + x) * position_length), group),
                        );
                    }
                }
            }
        });
    }
}
