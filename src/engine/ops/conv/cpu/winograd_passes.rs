//! The three passes of a round of Winograd's method, over whatever part of it a task has.

use super::direct::Epilogue;
use super::transforms::{GROUP, Group, Minimal, Transforms, both_axes, group_starts};
use super::window::{Map, Pixel, Window};
use crate::engine::device::cpu::math::relu;
use crate::engine::device::cpu::tile::{self, Finish, MicroKernels, ROWS, Segment, Tile};
use crate::engine::device::cpu::{Shared, carve};
use crate::engine::tensor::Float;
use std::array::from_fn;
use std::ops::Range;

/// Some patches, with their transformed source and their products, each `[position][patch][channel]`.
pub struct Round<'a> {
    patches: Range<usize>,
    transformed: Shared<'a, f32>,
    products: Shared<'a, f32>,
    /// From one position to the next, in each of the two.
    strides: [usize; 2],
}

impl<'a> Round<'a> {
    #[inline(always)]
    pub fn new(patches: Range<usize>, rows: &'a mut [f32], positions: usize, strides: [usize; 2]) -> Self {
        let [transformed, products] = carve(rows, strides.map(|stride| positions * stride)).map(Shared::new);
        Self { patches, transformed, products, strides }
    }
}

/// One convolution's operands, for patches of `M` × `M` pixels that have `N` × `N` positions.
pub struct Passes<'a, T, const M: usize, const N: usize> {
    pub window: Window,
    /// Of a panel.
    pub columns: usize,
    pub kernels: MicroKernels,
    pub source: &'a [T],
    pub filter: &'a [f32],
    pub target: Shared<'a, T>,
    pub epilogue: &'a Epilogue<'a, T>,
}

impl<T: Float, const M: usize, const N: usize> Passes<'_, T, M, N>
where
    Minimal: Transforms<M, N>,
{
    /// Of a row of the products.
    #[inline(always)]
    fn width(&self) -> usize {
        self.window.target.channels.next_multiple_of(self.columns)
    }

    /// # Safety
    /// The patches are in the round, and are the caller's alone.
    #[inline(always)]
    pub unsafe fn transform_source(&self, round: &Round<'_>, patches: Range<usize>, zeros: &[f32]) {
        let map = self.window.source;
        let stride = round.strides[0];
        for patch in patches {
            let pixels = pixels_around::<T, N>(self.source, map, corner(map, M, patch), 1, zeros);
            for c in group_starts(map.channels) {
                let results = round.transformed.pointer((patch - round.patches.start) * map.channels + c);
                // SAFETY: each pixel has these channels, and this patch's row of every position is the caller's.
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
    }

    /// # Safety
    /// The round's source has been transformed, and these columns of this position are the caller's alone.
    #[inline(always)]
    pub unsafe fn multiply(&self, round: &Round<'_>, position: usize, columns: Range<usize>) {
        let depth = self.window.source.channels;
        let width = self.width();
        let transformed = round.transformed.pointer(position * round.strides[0]).cast_const();
        for column in columns.clone().step_by(self.columns) {
            let panel = &self.filter[(position * width + column) * depth..][..self.columns * depth];
            let finish = Finish::sums(round.products.pointer(position * round.strides[1] + column), false);
            for (index, range) in tile::cut(round.patches.len()).enumerate() {
                let patch: [usize; ROWS] = from_fn(|row| (range.start + row).min(range.end - 1));
                let rows = patch.map(|patch| transformed.wrapping_add(patch * depth));
                // There may be few tiles to fetch the next panel, so once the source has come, both streams do.
                let ahead = |floats: usize| panel.as_ptr_range().end.wrapping_add(floats.min(panel.len()));
                let upcoming = match column == columns.start {
                    true => [ahead(4 * index * depth), rows[ROWS - 1].wrapping_add(depth)],
                    false => [ahead(12 * index * depth), ahead((12 * index + 4) * depth)],
                };
                let segments = &[Segment::new(rows, 0, depth)];
                let offsets = &patch.map(|patch| 4 * patch * width);
                let tile = Tile { segments, panels: [panel.as_ptr(); 2], offsets, finish, upcoming };
                // SAFETY: the patches are within the round, and the columns are the caller's.
                unsafe { self.kernels.for_rows(range.len())(&tile) };
            }
        }
    }

    /// # Safety
    /// The round's products are done. The patches are in it, and are the caller's alone.
    #[inline(always)]
    pub unsafe fn transform_back(&self, round: &Round<'_>, patches: Range<usize>) {
        let map = self.window.target;
        let width = self.width();
        let stride = round.strides[1];
        let addend = self.epilogue.addend.map(<[T]>::as_ptr);
        let rectify = self.epilogue.relu;
        for patch in patches {
            let corner = corner(map, M, patch);
            let height = map.height - corner.y;
            let length = map.width - corner.x;
            let start = map.offset(corner);
            for c in group_starts(map.channels) {
                let sums = round.products.pointer((patch - round.patches.start) * width + c);
                let results = self.target.pointer(start + c);
                // SAFETY: the sums are within the round, and the pixels within the map. They are the caller's.
                unsafe {
                    let bias = self.epilogue.bias.map_or(Group::default(), |bias| load(bias[c..][..GROUP].as_ptr()));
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
            let Some(activation) = self.epilogue.activation else { continue };
            for y in 0..height.min(M) {
                let line = start + y * map.width * map.channels;
                // SAFETY: as above.
                activation.apply_in_place(unsafe { self.target.slice(line, length.min(M) * map.channels) });
            }
        }
    }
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
