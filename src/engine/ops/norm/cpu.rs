//! Two passes over blocks of rows: one sums each block, and one applies what the sums, combined in f64, give.

use super::{BatchNorm, BatchNormGrad, EPSILON, FrozenNorm, MOMENTUM, Norm, is_blocked};
use crate::engine::device::cpu::math::{relu, row};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

const BLOCK_ROWS: usize = 128;

/// `(scale, shift)` such that a channel's output is `scale * x + shift`.
pub fn frozen_scale_and_shift(affine: &[f32], running: &[f32], channel: usize) -> (f32, f32) {
    let channels = affine.len() / 2;
    let scale = affine[channel] / (running[channels + channel] + EPSILON).sqrt();
    (scale, affine[channels + channel] - running[channel] * scale)
}

impl Norm {
    /// Two sums for each channel of each block, their totals in f64, and three coefficients for each channel.
    fn scratch_lengths(&self) -> [usize; 3] {
        [2 * self.rows.div_ceil(BLOCK_ROWS), 4, 3].map(|count| count * self.channels)
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: self.scratch_lengths().iter().sum(), per_thread: 0 }
    }

    fn block_rows(&self, block: usize) -> std::ops::Range<usize> {
        block * BLOCK_ROWS..self.rows.min((block + 1) * BLOCK_ROWS)
    }

    /// Each channel's two sums, averaged over all rows.
    fn average<'a>(&self, block_sums: &[f32], totals: &'a mut [f32]) -> (&'a [f64], &'a [f64]) {
        let totals: &mut [f64] = bytemuck::cast_slice_mut(totals);
        totals.fill(0.0);
        for sums in block_sums.chunks_exact(totals.len()) {
            totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        totals.iter_mut().for_each(|total| *total /= self.rows as f64);
        totals.split_at(self.channels)
    }

    /// `y = (x − centre) · scale + shift`, then the epilogue.
    fn apply<T: Float>(&self, call: &mut Call<'_>, [centres, scales, shifts]: [&[f32]; 3]) {
        let x = call.input::<T>(0);
        let residual = self.epilogue.residual.then(|| call.input::<T>(3));
        let channels = self.channels;
        let rectify = self.epilogue.relu;
        let y = call.output::<T>(0);
        parallel!(call, chunks(y, BLOCK_ROWS * channels), |block, y, _| {
            let finish = |value: f32| T::narrow(if rectify { relu(value) } else { value });
            for (index, y) in self.block_rows(block).zip(y.chunks_exact_mut(channels)) {
                let terms = row(x, index, channels).iter().zip(centres).zip(scales).zip(shifts);
                let pairs =
                    y.iter_mut().zip(terms.map(|(((x, centre), scale), shift)| (x.widen() - centre) * scale + shift));
                match residual {
                    Some(residual) => pairs
                        .zip(row(residual, index, channels))
                        .for_each(|((y, value), r)| *y = finish(value + r.widen())),
                    None => pairs.for_each(|(y, value)| *y = finish(value)),
                }
            }
        });
    }

    fn train<T: Float>(&self, call: &mut Call<'_>) {
        let x = call.input::<T>(0);
        let affine = call.input::<f32>(1);
        let channels = self.channels;
        let [block_sums, totals, coefficients] = carve(call.shared_scratch(), self.scratch_lengths());
        let [pivots, scales] = carve(coefficients, [channels; 2]);
        // Sums are taken around the mean of a few rows, so that a large mean does not cancel the variance.
        let samples = self.rows.min(8);
        pivots.fill(0.0);
        for sample in 0..samples {
            let values = row(x, (2 * sample + 1) * self.rows / (2 * samples), channels);
            pivots.iter_mut().zip(values).for_each(|(pivot, x)| *pivot += x.widen() / samples as f32);
        }
        parallel!(call, chunks(block_sums, 2 * channels), |block, sums, _| {
            sums.fill(0.0);
            let (sums, squares) = sums.split_at_mut(channels);
            for index in self.block_rows(block) {
                for (((sum, square), x), pivot) in
                    sums.iter_mut().zip(&mut *squares).zip(row(x, index, channels)).zip(&*pivots)
                {
                    let offset = x.widen() - pivot;
                    *sum += offset;
                    *square += offset * offset;
                }
            }
        });
        let (offsets, squares) = self.average(block_sums, totals);
        let statistics = call.output::<f32>(1);
        // SAFETY: the running statistics are an input that only this op touches.
        let running = unsafe { call.inputs().state(2).slice(0, 2 * channels) };
        let bessel = self.rows as f32 / (self.rows.max(2) - 1) as f32;
        for c in 0..channels {
            let mean = pivots[c] + offsets[c] as f32;
            let variance = relu((squares[c] - offsets[c] * offsets[c]) as f32);
            statistics[c] = mean;
            statistics[channels + c] = 1.0 / (variance + EPSILON).sqrt();
            running[c] += MOMENTUM * (mean - running[c]);
            running[channels + c] += MOMENTUM * (variance * bessel - running[channels + c]);
            scales[c] = affine[c] * statistics[channels + c];
        }
        self.apply::<T>(call, [statistics, scales, &affine[channels..]]);
    }
}

impl OnCpu for BatchNorm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        self.0.scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => self.0.train::<T>(call));
    }
}

impl OnCpu for FrozenNorm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.channels, per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        let affine = call.input(1);
        let running = call.input(2);
        let scales = call.shared_scratch();
        scales.iter_mut().enumerate().for_each(|(c, scale)| *scale = frozen_scale_and_shift(affine, running, c).0);
        with_float!(self.0.dtype, T => self.0.apply::<T>(call, [running, scales, &affine[self.0.channels..]]));
    }
}

impl OnCpu for BatchNormGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        self.norm.scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.norm.dtype, T => if self.gates_by_x() { self.differentiate::<T, true>(call) } else { self.differentiate::<T, false>(call) });
    }
}

/// `dy + addend`, less what ReLU blocked.
#[inline(always)]
fn mask<'a, T: Float>(dy: &[T], addend: Option<&[T]>, y: &[T], masked: &'a mut [T]) -> &'a [T] {
    let pass = |y: &T, dy| if y.widen() <= 0.0 { T::zeroed() } else { dy };
    let terms = masked.iter_mut().zip(y).zip(dy);
    match addend {
        Some(addend) => terms
            .zip(addend)
            .for_each(|(((masked, y), dy), more)| *masked = pass(y, T::narrow(dy.widen() + more.widen()))),
        None => terms.for_each(|((masked, y), &dy)| *masked = pass(y, dy)),
    }
    masked
}

impl BatchNormGrad {
    fn differentiate<T: Float, const GATED: bool>(&self, call: &mut Call<'_>) {
        let norm = &self.norm;
        let channels = self.norm.channels;
        let dy = call.input::<T>(0);
        let x = call.input::<T>(1);
        let (gammas, shifts) = call.input::<f32>(2).split_at(channels);
        let (means, deviations) = call.input::<f32>(3).split_at(channels);
        let y = self.masks_residual().then(|| call.input::<T>(4));
        let addend = self.addend.then(|| call.input::<T>(5));
        let dresidual = if self.masks_residual() { call.output::<T>(2) } else { &mut [] };
        let [block_sums, totals, coefficients] = carve(call.shared_scratch(), norm.scratch_lengths());
        let [scales, slopes, offsets] = carve(coefficients, [channels; 3]);
        (0..channels).for_each(|c| scales[c] = gammas[c] * deviations[c]);
        let scales = &*scales;

        let blocks = (chunks(block_sums, 2 * channels), chunks(dresidual, BLOCK_ROWS * channels));
        parallel!(call, blocks, |block, (sums, dresidual), _| {
            sums.fill(0.0);
            let (along_x, along_one) = sums.split_at_mut(channels);
            let mut kept = dresidual.chunks_exact_mut(channels);
            for index in norm.block_rows(block) {
                let line = |values| row(values, index, channels);
                let dy = match y.zip(kept.next()) {
                    Some((y, masked)) => mask(line(dy), addend.map(line), line(y), masked),
                    None => line(dy),
                };
                let terms = passed::<T, GATED>(dy, line(x), [means, scales, shifts]);
                for ((along_x, along_one), (dy, centred)) in along_x.iter_mut().zip(&mut *along_one).zip(terms) {
                    *along_x += dy * centred;
                    *along_one += dy;
                }
            }
        });

        let (along_x, along_one) = norm.average(block_sums, totals);
        let daffine = call.output::<f32>(1);
        for c in 0..channels {
            daffine[c] = (along_x[c] * norm.rows as f64) as f32 * deviations[c];
            daffine[channels + c] = (along_one[c] * norm.rows as f64) as f32;
            slopes[c] = along_x[c] as f32 * deviations[c].powi(2);
            offsets[c] = along_one[c] as f32;
        }

        let dy = if self.masks_residual() { &*dresidual } else { dy };
        let dx = call.output::<T>(0);
        parallel!(call, chunks(dx, BLOCK_ROWS * channels), |block, dx, _| {
            for (index, dx) in norm.block_rows(block).zip(dx.chunks_exact_mut(channels)) {
                let terms =
                    passed::<T, GATED>(row(dy, index, channels), row(x, index, channels), [means, scales, shifts]);
                let coefficients = scales.iter().zip(&*slopes).zip(&*offsets);
                for ((dx, (dy, centred)), ((scale, slope), offset)) in dx.iter_mut().zip(terms).zip(coefficients) {
                    *dx = T::narrow(scale * (dy - offset - centred * slope));
                }
            }
        });
    }
}

/// For each channel of a row, the gradient that ReLU lets through if `GATED`, and `x − μ`.
#[inline(always)]
fn passed<T: Float, const GATED: bool>(
    dy: &[T],
    x: &[T],
    [means, scales, shifts]: [&[f32]; 3],
) -> impl Iterator<Item = (f32, f32)> {
    dy.iter().zip(x).zip(means).zip(scales).zip(shifts).map(|((((dy, x), mean), &scale), &shift)| {
        let centred = x.widen() - mean;
        (if GATED && is_blocked(centred, scale, shift) { 0.0 } else { dy.widen() }, centred)
    })
}
