//! A task copies one block of channels of a band of rows into its scratch, as f32 with the padding written out. The loops that
//! multiply then have no borders.

mod multiply;

use super::{BLOCK, GroupedFilterGrad, PackGrouped, PackedGrouped, Reach};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, carve, chunks, parallel, tasks};
use crate::engine::ops::bias::Activation;
use crate::engine::ops::norm::frozen_scale_and_shift;
use crate::engine::tensor::{Float, with_float};
use multiply::{Kernels, PIXELS};
use std::array::from_fn;
use std::ops::Range;

/// So many target rows keep a band of 56 pixels within the L2 cache.
const BAND_ROWS: usize = 16;

/// Converts the first of `from` into `to`. A whole block has a length that the compiler knows.
#[inline(always)]
fn convert<From: Float, To: Float>(from: &[From], to: &mut [To]) {
    match (from.first_chunk::<BLOCK>(), to.first_chunk_mut::<BLOCK>()) {
        (Some(from), Some(to)) => *to = from_fn(|c| To::narrow(from[c].widen())),
        _ => to.iter_mut().zip(from).for_each(|(to, from)| *to = To::narrow(from.widen())),
    }
}

/// Some rows of one image's target, in one block of channels.
struct Band {
    image: usize,
    rows: Range<usize>,
    channels: Range<usize>,
}

impl Reach {
    fn band_rows(&self) -> usize {
        self.target[0].div_ceil(self.target[0].div_ceil(BAND_ROWS / self.stride))
    }

    /// Of all the images.
    fn bands(&self) -> usize {
        self.batch * self.target[0].div_ceil(self.band_rows())
    }

    fn blocks(&self) -> usize {
        self.channels.div_ceil(BLOCK)
    }

    fn band(&self, band: usize, block: usize) -> Band {
        let in_an_image = self.bands() / self.batch;
        let top = band % in_an_image * self.band_rows();
        let rows = top..self.target[0].min(top + self.band_rows());
        Band { image: band / in_an_image, rows, channels: block * BLOCK..self.channels.min((block + 1) * BLOCK) }
    }

    /// Where a pixel of the target has the band's channels.
    #[inline(always)]
    fn target_start(&self, band: &Band, y: usize, x: usize) -> usize {
        ((band.image * self.target[0] + y) * self.target[1] + x) * self.channels + band.channels.start
    }

    /// The floats in a row of the target's sums.
    fn sums_length(&self) -> usize {
        self.target[1].next_multiple_of(PIXELS) * BLOCK
    }

    /// The floats in a staged row.
    fn line_length(&self) -> usize {
        (self.sums_length() - BLOCK) * self.stride + self.kernel * BLOCK
    }

    /// It ends with a spare block, since the last members of a group are read as whole vectors.
    fn staged_length(&self) -> usize {
        ((self.band_rows() - 1) * self.stride + self.kernel) * self.line_length() + BLOCK
    }

    #[inline(always)]
    fn stage<T: Float>(&self, source: &[T], band: &Band, staged: &mut [f32]) {
        let [height, width] = self.source;
        let lines = staged.chunks_exact_mut(self.line_length()).take((band.rows.len() - 1) * self.stride + self.kernel);
        for (padded_y, line) in (band.rows.start * self.stride..).zip(lines) {
            let spread_y = padded_y.wrapping_sub(self.padding);
            if spread_y >= height * self.spread || spread_y % self.spread != 0 {
                line.fill(0.0);
                continue;
            }
            if self.spread > 1 || band.channels.len() < BLOCK {
                line.fill(0.0);
            }
            let (before, rest) = line.split_at_mut(self.padding * BLOCK);
            let (inside, after) = rest.split_at_mut(rest.len().min(width * self.spread * BLOCK));
            before.fill(0.0);
            after.fill(0.0);
            let pixels = row(source, band.image * height + spread_y / self.spread, width * self.channels)
                .chunks_exact(self.channels);
            for (slot, pixel) in inside.chunks_mut(self.spread * BLOCK).zip(pixels) {
                convert(&pixel[band.channels.clone()], slot);
            }
        }
    }
}

impl PackedGrouped {
    fn convolve<T: Float>(&self, call: &mut Call<'_>) {
        let reach = Reach::new(self.grouping, self.backward);
        let source = call.input::<T>(0);
        let packed = call.input::<f32>(1);
        let target = Shared::new(call.output::<T>(0));
        let kernels = Kernels::new(&reach, call.isa());
        parallel!(call, tasks(reach.bands() * reach.blocks()), |task, (), scratch| {
            let block = task % reach.blocks();
            let band = reach.band(task / reach.blocks(), block);
            let packed = row(packed, block, (self.grouping.terms() + 1) * BLOCK);
            let [staged, sums] = carve(scratch, [reach.staged_length(), reach.sums_length()]);
            reach.stage(source, &band, staged);
            for (index, y) in band.rows.clone().enumerate() {
                let staged = &staged[index * reach.stride * reach.line_length()..];
                // SAFETY: the call's instruction set is available.
                unsafe { (kernels.sum_row)(&reach, staged, packed, sums) };
                if self.activation != Activation::NONE {
                    self.activation.apply_in_place(sums);
                }
                for (x, sums) in sums.chunks_exact(BLOCK).take(reach.target[1]).enumerate() {
                    // SAFETY: no other task has these channels of these rows.
                    convert(sums, unsafe { target.slice(reach.target_start(&band, y, x), band.channels.len()) });
                }
            }
        });
    }
}

impl OnCpu for PackedGrouped {
    fn scratch(&self, _isa: Isa) -> Scratch {
        let reach = Reach::new(self.grouping, self.backward);
        Scratch { shared: 0, per_thread: reach.staged_length() + reach.sums_length() }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.grouping.geometry.dtype, T => self.convolve::<T>(call));
    }
}

impl GroupedFilterGrad {
    /// Few blocks of channels would leave threads idle, so the bands are cut into shares, which are summed afterwards.
    fn shares(reach: &Reach) -> usize {
        32_usize.div_ceil(reach.blocks()).min(reach.bands())
    }

    /// The floats of one task's sums.
    fn sums_length(&self) -> usize {
        self.0.terms() * BLOCK
    }

    fn scratch_lengths(reach: &Reach) -> [usize; 2] {
        [reach.staged_length(), reach.band_rows() * reach.target[1] * BLOCK]
    }

    fn sum<T: Float>(&self, call: &mut Call<'_>) {
        let reach = Reach::new(self.0, false);
        let [dy, x] = [0, 1].map(|input| call.input::<T>(input));
        let shares = Self::shares(&reach);
        let kernels = Kernels::new(&reach, call.isa());
        let by_task = call.shared_scratch();
        parallel!(call, chunks(by_task, self.sums_length()), |task, sums, scratch| {
            let share = task / reach.blocks();
            let [staged, staged_dy] = carve(scratch, Self::scratch_lengths(&reach));
            sums.fill(0.0);
            staged_dy.fill(0.0);
            for band in share * reach.bands() / shares..(share + 1) * reach.bands() / shares {
                let band = reach.band(band, task % reach.blocks());
                reach.stage(x, &band, staged);
                let staged_dy = &mut staged_dy[..band.rows.len() * reach.target[1] * BLOCK];
                let pixels = dy[reach.target_start(&band, band.rows.start, 0)..].chunks(reach.channels);
                for (slot, pixel) in staged_dy.chunks_exact_mut(BLOCK).zip(pixels) {
                    convert(&pixel[..band.channels.len()], slot);
                }
                // SAFETY: the call's instruction set is available.
                unsafe { (kernels.sum_terms)(&reach, staged, staged_dy, sums) };
            }
        });
        let terms = self.0.terms();
        let dfilter = call.output::<f32>(0);
        parallel!(call, chunks(dfilter, BLOCK * terms), |block, dfilter, _| {
            dfilter.fill(0.0);
            for share in 0..shares {
                let sums = row(by_task, share * reach.blocks() + block, self.sums_length());
                for (channel, filter) in dfilter.chunks_exact_mut(terms).enumerate() {
                    filter.iter_mut().zip(sums.chunks_exact(BLOCK)).for_each(|(total, sums)| *total += sums[channel]);
                }
            }
        });
    }
}

impl OnCpu for GroupedFilterGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        let reach = Reach::new(self.0, false);
        let shared = Self::shares(&reach) * reach.blocks() * self.sums_length();
        Scratch { shared, per_thread: Self::scratch_lengths(&reach).iter().sum() }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.geometry.dtype, T => self.sum::<T>(call));
    }
}

impl OnCpu for PackGrouped {
    fn run(&self, call: &mut Call<'_>) {
        let Self { channels, taps, group, backward, .. } = *self;
        let filter = call.input::<f32>(0);
        let norm = self.fold.then(|| (call.input::<f32>(1), call.input::<f32>(2)));
        let packed = call.output::<f32>(0);
        parallel!(call, chunks(packed, (taps * group + 1) * BLOCK), |block, packed, _| {
            packed.fill(0.0);
            for (lane, c) in (block * BLOCK..channels).take(BLOCK).enumerate() {
                let (scale, shift) =
                    norm.map_or((1.0, 0.0), |(affine, running)| frozen_scale_and_shift(affine, running, c));
                for tap in 0..taps {
                    for member in 0..group {
                        let index = match backward {
                            true => ((c - c % group + member) * taps + taps - 1 - tap) * group + c % group,
                            false => (c * taps + tap) * group + member,
                        };
                        row_mut(packed, tap * group + member, BLOCK)[lane] = scale * filter[index];
                    }
                }
                row_mut(packed, taps * group, BLOCK)[lane] = shift;
            }
        });
    }
}
