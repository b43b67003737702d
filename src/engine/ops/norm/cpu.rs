//! Two passes over blocks of rows: one sums each block, and one applies what the sums, combined in f64, give.

use super::mask;
use super::{BatchNorm, BatchNormGrad, EPSILON, FrozenNorm, MOMENTUM, Norm, is_blocked};
use crate::engine::device::cpu::math::{kept_if, relu, row, rows_for};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

const BLOCK_ROWS: usize = 128;

/// `(scale, shift)` such that a channel's output is `scale * x + shift`.
pub fn frozen_scale_and_shift(affine: &[f32], running: &[f32], channel: usize) -> (f32, f32) {
    let channels = affine.len() / 2;
    let scale = affine[channel] / (running[channels + channel] + EPSILON).sqrt();
    (scale, affine[channels + channel] - running[channel] * scale)
}

/// For each channel, the terms of `y = (x − mean) · scale + shift`.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub means: &'a [f32],
    pub scales: &'a [f32],
    pub shifts: &'a [f32],
}

impl Affine<'_> {
    #[inline(always)]
    pub fn of_row<T: Float>(&self, x: &[T]) -> impl Iterator<Item = f32> {
        let terms = x.iter().zip(self.means).zip(self.scales).zip(self.shifts);
        terms.map(|(((x, mean), scale), shift)| (x.widen() - mean) * scale + shift)
    }

    /// For each channel of a row, the gradient that ReLU lets through if `GATED`, and `x − μ`.
    #[inline(always)]
    fn passed<G: Float, T: Float, const GATED: bool>(&self, dy: &[G], x: &[T]) -> impl Iterator<Item = (f32, f32)> {
        let terms = dy.iter().zip(x).zip(self.means).zip(self.scales).zip(self.shifts);
        terms.map(|((((dy, x), mean), &scale), &shift)| {
            let centred = x.widen() - mean;
            (kept_if(!(GATED && is_blocked(centred, scale, shift)), dy.widen()), centred)
        })
    }
}

/// For each channel, the terms of `dx = scale · (dy − offset − (x − mean) · slope)`.
pub struct Gradient<'a> {
    forward: Affine<'a>,
    slopes: &'a [f32],
    offsets: &'a [f32],
}

impl Gradient<'_> {
    #[inline(always)]
    pub fn write_row<G: Float, T: Float, const GATED: bool>(&self, dy: &[G], x: &[T], dx: &mut [T]) {
        let terms = dx.iter_mut().zip(self.forward.passed::<G, T, GATED>(dy, x));
        let coefficients = self.forward.scales.iter().zip(self.slopes).zip(self.offsets);
        for ((dx, (dy, centred)), ((scale, slope), offset)) in terms.zip(coefficients) {
            *dx = T::narrow(scale * (dy - offset - centred * slope));
        }
    }
}

/// What a gradient's first pass reads.
pub struct Summed<'a, T> {
    pub dy: &'a [T],
    pub x: &'a [T],
    pub masked: Option<Masked<'a, T>>,
}

/// After a residual and ReLU, the gradient is `dy + addend` under the mask, and is kept as the residual's.
pub struct Masked<'a, T> {
    mask: &'a [u8],
    addend: Option<&'a [T]>,
    dresidual: &'a mut [T],
}

impl Norm {
    /// Two sums for each channel of each block, their totals in f64, and three coefficients for each channel.
    fn scratch_lengths(&self) -> [usize; 3] {
        [2 * self.rows.div_ceil(BLOCK_ROWS), 4, 3].map(|count| count * self.channels)
    }

    /// A thread has a row of flags, or of floats.
    pub(in crate::engine::ops) fn scratch(&self) -> Scratch {
        Scratch { shared: self.scratch_lengths().iter().sum(), per_thread: self.channels }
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

    /// Normalises input 0 into output 0, with the epilogue. `mask` may be empty.
    fn apply<T: Float>(&self, call: &mut Call<'_>, affine: Affine<'_>, mask: &mut [u8]) {
        let x = call.input::<T>(0);
        let residual = self.epilogue.residual.then(|| call.input::<T>(3));
        let channels = self.channels;
        let rectify = self.epilogue.relu;
        let pack = self.mask_pack();
        // A small map of many channels still makes several tasks.
        let block_rows = rows_for(1 << 14, channels);
        let blocks = (chunks(call.output::<T>(0), block_rows * channels), chunks(mask, block_rows * channels / pack));
        parallel!(call, blocks, |block, (y, mask), flags| {
            let flags = &mut bytemuck::cast_slice_mut::<f32, u8>(flags)[..channels];
            let finish = |value: f32| T::narrow(if rectify { relu(value) } else { value });
            let mut masks = mask.chunks_exact_mut(channels / pack);
            for (index, y) in (block * block_rows..).zip(y.chunks_exact_mut(channels)) {
                let pairs = y.iter_mut().zip(affine.of_row(row(x, index, channels)));
                let Some(residual) = residual else {
                    pairs.for_each(|(y, value)| *y = finish(value));
                    continue;
                };
                for (((y, value), added), flag) in pairs.zip(row(residual, index, channels)).zip(&mut *flags) {
                    let sum = value + added.widen();
                    *y = finish(sum);
                    *flag = 1 - u8::from(sum <= 0.0);
                }
                if let Some(mask) = masks.next() {
                    mask::from_flags(flags, pack, mask);
                }
            }
        });
    }

    /// Writes the statistics of input 0 to output 1, and moves the running ones.
    pub(in crate::engine::ops) fn take_statistics<'a, T: Float>(&self, call: &mut Call<'a>) -> Affine<'a> {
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
            statistics[channels + c] = 1.0 / (variance + self.epsilon).sqrt();
            running[c] += MOMENTUM * (mean - running[c]);
            running[channels + c] += MOMENTUM * (variance * bessel - running[channels + c]);
            scales[c] = affine[c] * statistics[channels + c];
        }
        Affine { means: statistics, scales, shifts: &affine[channels..] }
    }

    /// Sums the gradient, and writes that of `affine` to output 1. Inputs 2 and 3 are `affine` and the statistics.
    /// `summed` may leave out rows whose gradient is zero.
    pub(in crate::engine::ops) fn sum_gradient_rows<'a, T: Float, const GATED: bool>(
        &self,
        call: &mut Call<'a>,
        Summed { dy, x, masked }: Summed<'_, T>,
    ) -> Gradient<'a> {
        let channels = self.channels;
        let pack = self.mask_pack();
        let summed = Self { rows: dy.len() / channels, ..*self };
        let (gammas, shifts) = call.input::<f32>(2).split_at(channels);
        let (means, deviations) = call.input::<f32>(3).split_at(channels);
        let [block_sums, totals, coefficients] = carve(call.shared_scratch(), summed.scratch_lengths());
        let [scales, slopes, offsets] = carve(coefficients, [channels; 3]);
        (0..channels).for_each(|c| scales[c] = gammas[c] * deviations[c]);
        let forward = Affine { means, scales, shifts };
        let (mask, addend, dresidual) = match masked {
            Some(Masked { mask, addend, dresidual }) => (mask, addend, dresidual),
            None => Default::default(),
        };

        let blocks = (chunks(block_sums, 2 * channels), chunks(dresidual, BLOCK_ROWS * channels));
        parallel!(call, blocks, |block, (sums, dresidual), flags| {
            let flags = &mut bytemuck::cast_slice_mut::<f32, u8>(flags)[..channels];
            sums.fill(0.0);
            let (along_x, along_one) = sums.split_at_mut(channels);
            let mut kept = dresidual.chunks_exact_mut(channels);
            for index in summed.block_rows(block) {
                let line = |values| row(values, index, channels);
                let dy = match kept.next() {
                    Some(kept) => {
                        mask::to_flags(row(mask, index, channels / pack), pack, flags);
                        keep_flagged(line(dy), addend.map(line), flags, kept)
                    }
                    None => line(dy),
                };
                let terms = forward.passed::<T, T, GATED>(dy, line(x));
                for ((along_x, along_one), (dy, centred)) in along_x.iter_mut().zip(&mut *along_one).zip(terms) {
                    *along_x += dy * centred;
                    *along_one += dy;
                }
            }
        });

        let (along_x, along_one) = self.average(block_sums, totals);
        let daffine = call.output::<f32>(1);
        for c in 0..channels {
            daffine[c] = (along_x[c] * self.rows as f64) as f32 * deviations[c];
            daffine[channels + c] = (along_one[c] * self.rows as f64) as f32;
            slopes[c] = along_x[c] as f32 * deviations[c].powi(2);
            offsets[c] = along_one[c] as f32;
        }
        Gradient { forward, slopes, offsets }
    }
}

impl OnCpu for BatchNorm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        self.0.scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        let mask = if self.0.keeps_mask() { call.output::<u8>(2) } else { &mut [] };
        with_float!(self.0.dtype, T => {
            let affine = self.0.take_statistics::<T>(call);
            self.0.apply::<T>(call, affine, mask);
        });
    }
}

impl OnCpu for FrozenNorm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.channels, per_thread: self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        let affine = call.input(1);
        let running = call.input(2);
        let scales = call.shared_scratch();
        scales.iter_mut().enumerate().for_each(|(c, scale)| *scale = frozen_scale_and_shift(affine, running, c).0);
        let frozen = Affine { means: running, scales, shifts: &affine[self.0.channels..] };
        with_float!(self.0.dtype, T => self.0.apply::<T>(call, frozen, &mut []));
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

/// Writes `dy + addend` where a flag is set, and zero elsewhere.
#[inline(always)]
fn keep_flagged<'a, T: Float>(dy: &[T], addend: Option<&[T]>, flags: &[u8], kept: &'a mut [T]) -> &'a [T] {
    let pass = |flag: u8, dy: f32| T::narrow(kept_if(flag != 0, dy));
    let terms = kept.iter_mut().zip(flags).zip(dy);
    match addend {
        Some(addend) => {
            terms.zip(addend).for_each(|(((kept, &flag), dy), more)| *kept = pass(flag, dy.widen() + more.widen()));
        }
        None => terms.for_each(|((kept, &flag), dy)| *kept = pass(flag, dy.widen())),
    }
    kept
}

impl BatchNormGrad {
    fn differentiate<T: Float, const GATED: bool>(&self, call: &mut Call<'_>) {
        let norm = &self.norm;
        let channels = norm.channels;
        let dy = call.input::<T>(0);
        let x = call.input::<T>(1);
        let mut dresidual = norm.keeps_mask().then(|| call.output::<T>(2));
        let masked = dresidual.as_deref_mut().map(|dresidual| Masked {
            mask: call.input(4),
            addend: self.addend.then(|| call.input(5)),
            dresidual,
        });
        let gradient = norm.sum_gradient_rows::<T, GATED>(call, Summed { dy, x, masked });

        let dy = dresidual.as_deref().unwrap_or(dy);
        let dx = call.output::<T>(0);
        parallel!(call, chunks(dx, BLOCK_ROWS * channels), |block, dx, _| {
            for (index, dx) in norm.block_rows(block).zip(dx.chunks_exact_mut(channels)) {
                gradient.write_row::<T, T, GATED>(row(dy, index, channels), row(x, index, channels), dx);
            }
        });
    }
}
