//! Packs some pixels' patches for the filter's gradient, whose depth is the pixels: a line of a panel is one pixel's
//! f32 values, or two pixels' bf16 values interleaved.

use super::per_word;
use super::window::{Pixel, Window};
use crate::engine::device::cpu::math::prefetch;
use crate::engine::tensor::Float;
use std::ops::Range;

/// The words of depth in a slab.
pub const SLAB: usize = 128;
/// Panels lie an odd number of lines apart, so that they fall into different cache sets.
pub const PANEL_DEPTH: usize = SLAB + 3;
/// The columns that are copied at once, and the width of `dy`'s panels.
pub const DY_WIDTH: usize = 8;
/// How many pixels ahead to fetch. The processor would not, since only a part of each is read.
const AHEAD: usize = 8;

/// `[panel][PANEL_DEPTH][width]`, where the width is a power of two.
pub struct Panels<'a> {
    pub words: &'a mut [f32],
    pub width: usize,
}

impl Panels<'_> {
    /// Takes these `columns` of the patch of each of `pixels`. `spare` holds as many words.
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
        let padded = columns.len().next_multiple_of(self.width);
        let spare: &mut [T] = bytemuck::cast_slice_mut(&mut spare[..padded]);
        let in_place = channels.is_multiple_of(DY_WIDTH) && padded == columns.len();
        let first_tap =
            (columns.start / channels / kernel, columns.start / channels % kernel, columns.start % channels);
        spare.fill(T::zeroed());
        for line in 0..SLAB {
            let Some(first) = pixels.next() else { return };
            let pair = [Some(first), if per_word(T::DTYPE) == 2 { pixels.next() } else { None }];
            if !in_place {
                for (values, pixel) in spare.chunks_exact_mut(padded).zip(pair) {
                    match pixel {
                        Some(pixel) => window.gather(source, pixel, columns.start, values),
                        None => values.fill(T::zeroed()),
                    }
                }
                self.put(line, 0, &spare[..padded], &spare[spare.len() - padded..]);
                continue;
            }
            let (mut r, mut s, mut channel) = first_tap;
            let mut column = 0;
            while column < padded {
                let length = (channels - channel).min(padded - column);
                let mut values = [&spare[..length]; 2];
                for (values, pixel) in values.iter_mut().zip(pair.into_iter().flatten()) {
                    if let (Some(y), Some(x)) =
                        (window.along(pixel.y, r, window.source.height), window.along(pixel.x, s, window.source.width))
                    {
                        *values = &source[window.source.offset(Pixel { y, x, ..pixel }) + channel..][..length];
                        let ahead = values.as_ptr().wrapping_add(AHEAD * window.geometry.stride * channels);
                        (0..length).step_by(64 / size_of::<T>()).for_each(|at| prefetch(ahead.wrapping_add(at)));
                    }
                }
                self.put(line, column, values[0], values[1]);
                (r, s) = if s + 1 < kernel { (r, s + 1) } else { (r + 1, 0) };
                channel = 0;
                column += length;
            }
        }
    }

    /// `second` is the other pixel of a bf16 line.
    #[inline(always)]
    fn put<T: Float>(&mut self, line: usize, first_column: usize, first: &[T], second: &[T]) {
        let groups = first.as_chunks::<DY_WIDTH>().0.iter().zip(second.as_chunks::<DY_WIDTH>().0);
        for (index, (first, second)) in groups.enumerate() {
            let column = first_column + index * DY_WIDTH;
            let within = column & (self.width - 1);
            let word = |c: usize| match size_of::<T>() {
                4 => first[c].widen(),
                _ => f32::from_bits(first[c].widen().to_bits() >> 16 | second[c].widen().to_bits()),
            };
            let place = (column - within) * PANEL_DEPTH + line * self.width + within;
            self.words[place..][..DY_WIDTH].copy_from_slice(&std::array::from_fn::<_, DY_WIDTH, _>(word));
        }
    }
}
