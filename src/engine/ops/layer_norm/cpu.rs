use super::{LayerNorm, LayerNormGrad};
use crate::engine::device::cpu::math::{dot, row, rows_for, sum, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

impl LayerNorm {
    /// Writes one row less its mean to `centred`, and returns `1/√(σ² + ε)`.
    #[inline(always)]
    fn centre<T: Float>(&self, x: &[T], bias: &[f32], centred: &mut [f32]) -> f32 {
        for ((value, x), bias) in centred.iter_mut().zip(x).zip(bias) {
            *value = x.widen() + bias;
        }
        let mean = sum(centred) / self.channels as f32;
        centred.iter_mut().for_each(|value| *value -= mean);
        1.0 / (dot(centred, centred) / self.channels as f32 + self.epsilon).sqrt()
    }

    fn apply<T: Float>(&self, call: &mut Call<'_>) {
        let channels = self.channels;
        let x = call.input::<T>(0);
        let bias = call.input::<f32>(1);
        let (gammas, betas) = call.input::<f32>(2).split_at(channels);
        let block_rows = rows_for(1 << 13, channels);
        let y = call.output::<T>(0);
        parallel!(call, chunks(y, block_rows * channels), |block, y, centred| {
            for (index, y) in (block * block_rows..).zip(y.chunks_exact_mut(channels)) {
                let scale = self.centre(row(x, index, channels), bias, centred);
                for (((y, value), gamma), beta) in y.iter_mut().zip(&*centred).zip(gammas).zip(betas) {
                    *y = T::narrow(value * scale * gamma + beta);
                }
            }
        });
    }
}

impl OnCpu for LayerNorm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => self.apply::<T>(call));
    }
}

impl LayerNormGrad {
    const BLOCK_ROWS: usize = 128;

    /// Each block's sums for the bias, and for `affine`.
    fn scratch_lengths(&self) -> [usize; 2] {
        [1, 2].map(|count| count * self.0.channels * self.0.rows.div_ceil(Self::BLOCK_ROWS))
    }

    fn differentiate<T: Float>(&self, call: &mut Call<'_>) {
        let channels = self.0.channels;
        let dy = call.input::<T>(0);
        let x = call.input::<T>(1);
        let bias = call.input::<f32>(2);
        let gammas = &call.input::<f32>(3)[..channels];
        let dx = call.output::<T>(0);
        let [bias_sums, affine_sums] = carve(call.shared_scratch(), self.scratch_lengths());
        let blocks =
            (chunks(dx, Self::BLOCK_ROWS * channels), (chunks(bias_sums, channels), chunks(affine_sums, 2 * channels)));
        parallel!(call, blocks, |block, (dx, (dbias, daffine)), scratch| {
            let [centred, scaled] = carve(scratch, [channels; 2]);
            dbias.fill(0.0);
            daffine.fill(0.0);
            let (dgammas, dbetas) = daffine.split_at_mut(channels);
            for (index, dx) in (block * Self::BLOCK_ROWS..).zip(dx.chunks_exact_mut(channels)) {
                let scale = self.0.centre(row(x, index, channels), bias, centred);
                let dy = row(dy, index, channels);
                for (((dgamma, dbeta), dy), value) in dgammas.iter_mut().zip(&mut *dbetas).zip(dy).zip(&*centred) {
                    *dgamma += dy.widen() * value * scale;
                    *dbeta += dy.widen();
                }
                for ((scaled, dy), gamma) in scaled.iter_mut().zip(dy).zip(gammas) {
                    *scaled = dy.widen() * gamma;
                }
                let offset = sum(scaled) / channels as f32;
                let slope = dot(scaled, centred) * scale * scale / channels as f32;
                for (((dx, dbias), scaled), value) in dx.iter_mut().zip(&mut *dbias).zip(&*scaled).zip(&*centred) {
                    let gradient = scale * (scaled - offset - value * slope);
                    *dx = T::narrow(gradient);
                    *dbias += gradient;
                }
            }
        });
        sum_rows(call.output(1), bias_sums);
        sum_rows(call.output(2), affine_sums);
    }
}

impl OnCpu for LayerNormGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.scratch_lengths().iter().sum(), per_thread: 2 * self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => self.differentiate::<T>(call));
    }
}
