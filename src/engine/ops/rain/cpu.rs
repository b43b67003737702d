//! Two passes over blocks of pixels: one sums each block, and one applies what the sums, combined in f64, give.

use super::{Rain, RainGrad};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::ops::norm::EPSILON;
use crate::engine::tensor::{Float, with_float};

/// One channel of one region of one image, whose output is `(x − mean)·scale + shift`.
#[derive(Clone, Copy)]
struct Region {
    area: f32,
    mean: f32,
    spread: f32,
    gain: f32,
    scale: f32,
    shift: f32,
    /// It is a foreground that takes the background's statistics.
    aligned: bool,
}

/// The weight of a pixel in a region.
#[inline(always)]
fn weight(mask: Option<&[f32]>, pixel: usize, region: usize) -> f32 {
    mask.map_or(1.0, |mask| if region == 0 { 1.0 - mask[pixel] } else { mask[pixel] })
}

/// A pixel's channels, by one region's coefficients.
#[inline(always)]
fn normalised<T: Float>(x: &[T], [means, scales, shifts]: [&[f32]; 3]) -> impl Iterator<Item = f32> {
    x.iter().zip(means).zip(scales).zip(shifts).map(|(((x, mean), scale), shift)| (x.widen() - mean) * scale + shift)
}

impl Rain {
    /// It divides an image, and is small enough to stay in the cache.
    fn block_pixels(&self) -> usize {
        (1..=256).rev().find(|&block| self.pixels.is_multiple_of(block)).unwrap_or(1)
    }

    fn blocks(&self) -> usize {
        self.pixels / self.block_pixels()
    }

    /// Three rows for each region of each block, and four for each region of each image.
    fn scratch_lengths(&self) -> [usize; 2] {
        [3 * self.blocks(), 4].map(|rows| rows * self.images * self.regions() * self.channels)
    }

    fn region(&self, statistics: &[f32], affine: Option<&[f32]>, [image, region, c]: [usize; 3]) -> Region {
        let rows = |region: usize| {
            [0, 1, 2].map(|row| statistics[((image * self.regions() + region) * 3 + row) * self.channels + c])
        };
        let [area, mean, spread] = rows(region);
        let [back_area, back_mean, back_spread] = rows(0);
        let aligned = region == 1 && area > 0.0 && back_area > 0.0;
        let learned = |row: usize| affine.map_or(0.0, |all| all[(2 * usize::from(aligned) + row) * self.channels + c]);
        let gain = 1.0 + learned(0);
        let (scale, shift) =
            if aligned { (gain * spread / back_spread, gain * back_mean) } else { (gain * spread, 0.0) };
        Region { area, mean, spread, gain, scale, shift: shift + learned(1), aligned }
    }

    /// The three sums of one channel of one region, for each of an image's blocks.
    fn block_sums(&self, sums: &[f32], [image, region, c]: [usize; 3]) -> impl Iterator<Item = [f64; 3]> + Clone {
        let channels = self.channels;
        let length = 3 * self.regions() * self.channels;
        let blocks = row(sums, image, sums.len() / self.images).chunks_exact(length);
        blocks.map(move |block| [0, 1, 2].map(|row| block[(3 * region + row) * channels + c].into()))
    }

    fn places(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let regions = self.regions();
        let channels = self.channels;
        (0..self.images * regions * channels)
            .map(move |at| [at / channels / regions, at / channels % regions, at % channels])
    }

    /// Sets a channel in the rows of `table` that belong to a region of an image.
    fn put<const N: usize>(&self, table: &mut [f32], [image, region, c]: [usize; 3], values: [f32; N]) {
        let rows = row_mut(table, image * self.regions() + region, N * self.channels);
        values.into_iter().enumerate().for_each(|(row, value)| rows[row * self.channels + c] = value);
    }

    #[inline(always)]
    fn rows<'a, const N: usize>(&self, table: &'a [f32], image: usize, region: usize) -> [&'a [f32]; N] {
        std::array::from_fn(|index| row(table, (image * self.regions() + region) * N + index, self.channels))
    }

    fn normalise<T: Float>(&self, call: &mut Call<'_>) {
        let x = call.input::<T>(0);
        let mask = self.masked.then(|| call.input(1));
        let affine = self.masked.then(|| call.input(2));
        let [sums, coefficients] = carve(call.shared_scratch(), self.scratch_lengths());
        let channels = self.channels;
        let block_pixels = self.block_pixels();
        let blocks = self.blocks();
        let slope = self.slope;
        parallel!(call, chunks(sums, 3 * self.regions() * channels), |block, sums, _| {
            sums.fill(0.0);
            for (region, sums) in sums.chunks_exact_mut(3 * channels).enumerate() {
                let [areas, means, squares] = carve(sums, [channels; 3]);
                let mut area = 0.0;
                let pixels = (block * block_pixels..(block + 1) * block_pixels)
                    .map(|pixel| (weight(mask, pixel, region), row(x, pixel, channels)))
                    .filter(|&(weight, _)| weight > 0.0);
                for (weight, x) in pixels.clone() {
                    area += weight;
                    means.iter_mut().zip(x).for_each(|(sum, x)| *sum += weight * x.widen());
                }
                areas.fill(area);
                means.iter_mut().for_each(|mean| *mean /= area.max(f32::MIN_POSITIVE));
                for (weight, x) in pixels {
                    for ((square, mean), x) in squares.iter_mut().zip(&*means).zip(x) {
                        *square += weight * (x.widen() - mean) * (x.widen() - mean);
                    }
                }
            }
        });

        let statistics = call.output::<f32>(1);
        for place in self.places() {
            let blocks = self.block_sums(sums, place);
            let area: f64 = blocks.clone().map(|[area, ..]| area).sum();
            let share = if area > 0.0 { area.recip() } else { 0.0 };
            let mean = share * blocks.clone().map(|[area, mean, _]| area * mean).sum::<f64>();
            let squares: f64 = blocks.map(|[area, own, squares]| squares + area * (own - mean).powi(2)).sum();
            let spread = (share * squares + f64::from(EPSILON)).sqrt().recip();
            self.put(statistics, place, [area as f32, mean as f32, spread as f32]);
            let Region { mean, scale, shift, .. } = self.region(statistics, affine, place);
            self.put(coefficients, place, [mean, scale, shift]);
        }

        let y = call.output::<T>(0);
        parallel!(call, chunks(y, block_pixels * channels), |block, y, _| {
            let [back, fore] =
                [0, self.regions() - 1].map(|region| self.rows::<3>(coefficients, block / blocks, region));
            let finish = move |value: f32| T::narrow(if value > 0.0 { value } else { slope * value });
            for (pixel, y) in (block * block_pixels..).zip(y.chunks_exact_mut(channels)) {
                let x = row(x, pixel, channels);
                let m = mask.map_or(0.0, |mask| mask[pixel]);
                if m == 0.0 || m == 1.0 {
                    y.iter_mut()
                        .zip(normalised(x, if m == 0.0 { back } else { fore }))
                        .for_each(|(y, value)| *y = finish(value));
                } else {
                    for (y, (back, fore)) in y.iter_mut().zip(normalised(x, back).zip(normalised(x, fore))) {
                        *y = finish((1.0 - m) * back + m * fore);
                    }
                }
            }
        });
    }

    /// Turns the blocks' sums of `dy` and of `dy·(x − μ)` into `daffine`, and into rows such that a region's part of
    /// `dx` is `dy·scale + (x − mean)·slope + offset`.
    fn finish_gradient(
        &self,
        [statistics, sums]: [&[f32]; 2],
        affine: Option<&[f32]>,
        [rows, daffine]: [&mut [f32]; 2],
    ) {
        daffine.fill(0.0);
        for [image, _, c] in self.places().filter(|place| place[1] == 0) {
            let back = self.region(statistics, affine, [image, 0, c]);
            let mut passed_back = [0.0; 2];
            for place in (0..self.regions()).rev().map(|region| [image, region, c]) {
                let Region { area, mean, spread, gain, scale, aligned, .. } = self.region(statistics, affine, place);
                let [along_one, along_x] =
                    [0, 1].map(|row| self.block_sums(sums, place).map(|sums| sums[row]).sum::<f64>() as f32);
                let dmean = passed_back[0] - scale * along_one;
                let dvariance = passed_back[1] - scale * spread * spread * along_x;
                let share = if area > 0.0 { area.recip() } else { 0.0 };
                self.put(rows, place, [mean, scale, dvariance * share, dmean * share]);
                let mut dgain = along_x * spread;
                if aligned {
                    passed_back = [gain * along_one, gain * dgain * back.spread];
                    dgain = dgain / back.spread + along_one * back.mean;
                }
                if self.masked {
                    daffine[2 * usize::from(aligned) * self.channels + c] += dgain;
                    daffine[(2 * usize::from(aligned) + 1) * self.channels + c] += along_one;
                }
            }
        }
    }

    fn differentiate<T: Float>(&self, call: &mut Call<'_>) {
        let dy = call.input::<T>(0);
        let y = call.input::<T>(1);
        let statistics = call.input(2);
        let x = call.input::<T>(3);
        let mask = self.masked.then(|| call.input(4));
        let affine = self.masked.then(|| call.input(5));
        let [sums, coefficients] = carve(call.shared_scratch(), self.scratch_lengths());
        let channels = self.channels;
        let block_pixels = self.block_pixels();
        let blocks = self.blocks();
        let slope = self.slope;
        let passed = move |dy: T, y: T| if y.widen() > 0.0 { dy.widen() } else { slope * dy.widen() };
        parallel!(call, chunks(sums, 3 * self.regions() * channels), |block, sums, _| {
            sums.fill(0.0);
            for (region, sums) in sums.chunks_exact_mut(3 * channels).enumerate() {
                let [along_one, along_x] = carve(sums, [channels; 2]);
                let [_, means, _] = self.rows(statistics, block / blocks, region);
                for pixel in block * block_pixels..(block + 1) * block_pixels {
                    let weight = weight(mask, pixel, region);
                    let [dy, y, x] = [dy, y, x].map(|all| row(all, pixel, channels));
                    if weight > 0.0 {
                        for c in 0..channels {
                            let dy = weight * passed(dy[c], y[c]);
                            along_one[c] += dy;
                            along_x[c] += dy * (x[c].widen() - means[c]);
                        }
                    }
                }
            }
        });

        let daffine = if self.masked { call.output::<f32>(1) } else { &mut [] };
        self.finish_gradient([statistics, sums], affine, [coefficients, daffine]);
        let dx = call.output::<T>(0);
        parallel!(call, chunks(dx, block_pixels * channels), |block, dx, _| {
            let regions = [0, self.regions() - 1].map(|region| self.rows::<4>(coefficients, block / blocks, region));
            for (pixel, dx) in (block * block_pixels..).zip(dx.chunks_exact_mut(channels)) {
                let m = mask.map_or(0.0, |mask| mask[pixel]);
                let [dy, y, x] = [dy, y, x].map(|all| row(all, pixel, channels));
                let part = |[means, scales, slopes, offsets]: [&[f32]; 4], c: usize| {
                    passed(dy[c], y[c]) * scales[c] + (x[c].widen() - means[c]) * slopes[c] + offsets[c]
                };
                if m == 0.0 {
                    (0..channels).for_each(|c| dx[c] = T::narrow(part(regions[0], c)));
                } else {
                    (0..channels)
                        .for_each(|c| dx[c] = T::narrow((1.0 - m) * part(regions[0], c) + m * part(regions[1], c)));
                }
            }
        });
    }
}

impl OnCpu for Rain {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.scratch_lengths().iter().sum(), per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => self.normalise::<T>(call));
    }
}

impl OnCpu for RainGrad {
    fn scratch(&self, isa: Isa) -> Scratch {
        self.0.scratch(isa)
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => self.0.differentiate::<T>(call));
    }
}
