//! 3×3 convolutions of stride 1 with a quarter of the multiplications, or on small maps 4/9 of them.
//!
//! The map is cut into square patches. A round takes as many as stay in cache through three passes: transform them,
//! multiply each of their positions by its own matrix of the transformed filter, and transform back.

use super::direct::Epilogue;
use super::transforms::{GROUP, Group, Minimal, Transforms, both_axes, group_starts};
use super::window::{Map, Pixel, Window};
use super::{TASKS_FOR_A_THREAD, even_blocks};
use crate::engine::DType;
use crate::engine::device::cpu::math::relu;
use crate::engine::device::cpu::tile::{self, Finish, MicroKernels, ROWS, Segment, Tile};
use crate::engine::device::cpu::{Call, Isa, Scratch, Shared, carve, parallel, tasks};
use crate::engine::ops::conv::Geometry;
use crate::engine::tensor::Float;
use std::array::from_fn;
use std::ops::Range;

const LEAST_CHANNELS: usize = 24;
const ROUND_BYTES: usize = 2 << 20;
/// With fewer, a round would wait for its filter to come from memory.
const LEAST_PATCHES: usize = 66;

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
    round_patches: usize,
}

impl Winograd {
    pub fn new(window: Window, isa: Isa) -> Option<Self> {
        let side = tile_side(&window.geometry, isa)?;
        let mut winograd = Self { window, side, columns: tile::columns(isa), round_patches: 0 };
        let fitting = ROUND_BYTES / (4 * winograd.positions() * winograd.row_lengths().iter().sum::<usize>());
        winograd.round_patches = even_blocks(winograd.patches(), fitting.max(LEAST_PATCHES), 1);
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
    fn position_lengths(&self) -> [usize; 2] {
        self.row_lengths().map(|length| 16 * ((self.round_patches * length).div_ceil(16) | 1))
    }

    pub fn scratch(&self) -> Scratch {
        let [source, products] = self.position_lengths();
        Scratch { shared: self.positions() * (source + products), per_thread: self.window.source.channels }
    }

    /// Convolves input 0 with the transformed panels of input 1, into output 0.
    pub fn run<T: Float>(&self, call: &mut Call<'_>, epilogue: &Epilogue<'_, T>) {
        if self.side == 4 { self.rounds::<T, 4, 6>(call, epilogue) } else { self.rounds::<T, 2, 4>(call, epilogue) }
    }

    fn rounds<T: Float, const M: usize, const N: usize>(&self, call: &mut Call<'_>, epilogue: &Epilogue<'_, T>)
    where
        Minimal: Transforms<M, N>,
    {
        let [transformed, products] =
            carve(call.shared_scratch(), self.position_lengths().map(|length| N * N * length));
        let target = call.output::<T>(0);
        for first in (0..self.patches()).step_by(self.round_patches) {
            let patches = first..self.patches().min(first + self.round_patches);
            self.transform_source::<T, M, N>(call, &patches, transformed);
            self.multiply(call, patches.len(), transformed, products);
            self.transform_back::<T, M, N>(call, &patches, products, target, epilogue);
        }
    }

    fn transform_source<T: Float, const M: usize, const N: usize>(
        &self,
        call: &mut Call<'_>,
        patches: &Range<usize>,
        transformed: &mut [f32],
    ) where
        Minimal: Transforms<M, N>,
    {
        let source = call.input::<T>(0);
        let map = self.window.source;
        let transformed = Shared::new(transformed);
        let stride = self.position_lengths()[0];
        let each = patches_for_a_task(patches.len(), call);
        parallel!(call, tasks(patches.len().div_ceil(each)), |task, (), zeros| {
            zeros.fill(0.0);
            for index in task * each..patches.len().min((task + 1) * each) {
                let pixels = pixels_around::<T, N>(source, map, corner(map, M, patches.start + index), 1, zeros);
                for c in group_starts(map.channels) {
                    let results = transformed.pointer(index * map.channels + c);
                    // SAFETY: each pixel has these channels, and no other task has this patch's row of any position.
                    unsafe {
                        both_axes(
                            #[inline(always)]
                            |line| <Minimal as Transforms<M, N>>::input(line),
                            #[inline(always)]
                            |y, x| load(pixels[y][x].add(c)),
                            #[inline(always)]
                            |y, x, group| store(results.add((y * N + x) * stride), group),
                        );
                    }
                }
            }
        });
    }

    /// A task is some panels of one position.
    fn multiply(&self, call: &mut Call<'_>, patches: usize, transformed: &[f32], products: &mut [f32]) {
        let filter = call.input::<f32>(1);
        let products = Shared::new(products);
        let kernels = MicroKernels::new(call.isa(), DType::F32);
        let [depth, width] = self.row_lengths();
        let [source_stride, product_stride] = self.position_lengths();
        let columns = self.columns;
        let wanted_groups = (TASKS_FOR_A_THREAD * call.threads()).div_ceil(self.positions());
        let group_width = width.div_ceil(wanted_groups).next_multiple_of(columns).min(256);
        let groups = width.div_ceil(group_width);
        parallel!(call, tasks(self.positions() * groups), |task, (), _| {
            let position = task / groups;
            let first = task % groups * group_width;
            for column in (first..width.min(first + group_width)).step_by(columns) {
                let panel = &filter[(position * width + column) * depth..][..columns * depth];
                let finish = Finish::sums(products.pointer(position * product_stride + column), false);
                for (index, range) in tile::cut(patches).enumerate() {
                    let patch: [usize; ROWS] = from_fn(|row| (range.start + row).min(range.end - 1));
                    let rows = patch.map(|patch| transformed[position * source_stride + patch * depth..].as_ptr());
                    // There may be few tiles to fetch the next panel, so once the source has come, both streams do.
                    let ahead = |floats: usize| panel.as_ptr_range().end.wrapping_add(floats.min(panel.len()));
                    let upcoming = match column == first {
                        true => [ahead(4 * index * depth), rows[ROWS - 1].wrapping_add(depth)],
                        false => [ahead(12 * index * depth), ahead((12 * index + 4) * depth)],
                    };
                    let segments = &[Segment::new(rows, 0, depth)];
                    let offsets = &patch.map(|patch| 4 * patch * width);
                    // SAFETY: the patches are within the round, and no other task has these columns of this position.
                    unsafe {
                        kernels.for_rows(range.len())(&Tile {
                            segments,
                            panels: [panel.as_ptr(); 2],
                            offsets,
                            finish,
                            upcoming,
                        })
                    };
                }
            }
        });
    }

    fn transform_back<T: Float, const M: usize, const N: usize>(
        &self,
        call: &mut Call<'_>,
        patches: &Range<usize>,
        products: &[f32],
        target: &mut [T],
        epilogue: &Epilogue<'_, T>,
    ) where
        Minimal: Transforms<M, N>,
    {
        assert!(epilogue.addend.is_none_or(|addend| addend.len() == target.len()));
        let map = self.window.target;
        let target = Shared::new(target);
        let each = patches_for_a_task(patches.len(), call);
        let width = self.row_lengths()[1];
        let stride = self.position_lengths()[1];
        parallel!(call, tasks(patches.len().div_ceil(each)), |task, (), _| {
            let addend = epilogue.addend.map(<[T]>::as_ptr);
            let rectify = epilogue.relu;
            for index in task * each..patches.len().min((task + 1) * each) {
                let corner = corner(map, M, patches.start + index);
                let height = map.height - corner.y;
                let length = map.width - corner.x;
                let start = map.offset(corner);
                for c in group_starts(map.channels) {
                    let sums = products[index * width + c..].as_ptr();
                    let results = target.pointer(start + c);
                    // SAFETY: the sums are within the round, and the pixels within the map. No other task has them.
                    unsafe {
                        let bias = epilogue.bias.map_or(Group::default(), |bias| load(bias[c..][..GROUP].as_ptr()));
                        both_axes(
                            #[inline(always)]
                            |line| <Minimal as Transforms<M, N>>::output(line),
                            #[inline(always)]
                            |y, x| load(sums.add((y * N + x) * stride)),
                            #[inline(always)]
                            |y, x, mut group| {
                                if y < height && x < length {
                                    let offset = (y * map.width + x) * map.channels;
                                    group = group + bias;
                                    if let Some(addend) = addend {
                                        group = group + load(addend.add(start + c + offset));
                                    }
                                    store(
                                        results.add(offset),
                                        if rectify { Group(from_fn(|c| relu(group.0[c]))) } else { group },
                                    );
                                }
                            },
                        );
                    }
                }
                let Some(activation) = epilogue.activation else { continue };
                for y in 0..height.min(M) {
                    // SAFETY: as above.
                    activation.apply_in_place(unsafe {
                        target.slice(start + y * map.width * map.channels, length.min(M) * map.channels)
                    });
                }
            }
        });
    }
}

pub fn patches_for_a_task(patches: usize, call: &Call<'_>) -> usize {
    patches.div_ceil((TASKS_FOR_A_THREAD * call.threads()).max(16))
}

/// The first pixel of a patch of this `side`.
#[inline(always)]
pub fn corner(map: Map, side: usize, patch: usize) -> Pixel {
    let down = map.height.div_ceil(side);
    let across = map.width.div_ceil(side);
    Pixel { image: patch / across / down, y: patch / across % down * side, x: patch % across * side }
}

/// The channels of `N` × `N` pixels, from `margin` above and left of the `corner`. Those outside the map are `zeros`.
#[inline(always)]
pub fn pixels_around<T, const N: usize>(
    source: &[T],
    map: Map,
    corner: Pixel,
    margin: usize,
    zeros: &[f32],
) -> [[*const T; N]; N] {
    let mut pixels = [[zeros[..map.channels].as_ptr().cast::<T>(); N]; N];
    for (down, line) in pixels.iter_mut().enumerate() {
        for (right, pixel) in line.iter_mut().enumerate() {
            let y = (corner.y + down).wrapping_sub(margin);
            let x = (corner.x + right).wrapping_sub(margin);
            if y < map.height && x < map.width {
                *pixel = source[map.offset(Pixel { y, x, ..corner })..][..map.channels].as_ptr();
            }
        }
    }
    pixels
}

/// # Safety
/// There is a group's worth of values.
#[inline(always)]
pub unsafe fn load<T: Float>(values: *const T) -> Group {
    // SAFETY: the caller's promise.
    let values = unsafe { values.cast::<[T; GROUP]>().read() };
    Group(from_fn(|c| values[c].widen()))
}

/// # Safety
/// As for [`load`], and they are the caller's alone.
#[inline(always)]
pub unsafe fn store<T: Float>(values: *mut T, group: Group) {
    // SAFETY: the caller's promise.
    unsafe { values.cast::<[T; GROUP]>().write(from_fn(|c| T::narrow(group.0[c]))) }
}
