use super::{Residual, ResidualGrad};
use crate::engine::device::cpu::math::{row, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

const BLOCK_ROWS: usize = 128;

impl Residual {
    fn apply<T: Float>(&self, call: &mut Call<'_>) {
        let channels = self.channels;
        let [x, skip] = [0, 4].map(|input| call.input::<T>(input));
        let [bias, scale, draws] = [1, 2, 3].map(|input| call.input::<f32>(input));
        let y = call.output::<T>(0);
        parallel!(call, chunks(y, BLOCK_ROWS * channels), |block, y, _| {
            for (index, y) in (block * BLOCK_ROWS..).zip(y.chunks_exact_mut(channels)) {
                let keep = self.keep(draws[index / self.pixels]);
                let terms = y.iter_mut().zip(row(x, index, channels)).zip(row(skip, index, channels));
                for ((((y, x), skip), bias), scale) in terms.zip(bias).zip(scale) {
                    *y = T::narrow(skip.widen() + keep * scale * (x.widen() + bias));
                }
            }
        });
    }
}

impl OnCpu for Residual {
    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => self.apply::<T>(call));
    }
}

impl ResidualGrad {
    /// Of one sum for each channel of each block.
    fn sums_length(&self) -> usize {
        self.0.rows().div_ceil(BLOCK_ROWS) * self.0.channels
    }

    fn differentiate<T: Float>(&self, call: &mut Call<'_>) {
        let channels = self.0.channels;
        let [x, dy] = [0, 4].map(|input| call.input::<T>(input));
        let [bias, scale, draws] = [1, 2, 3].map(|input| call.input::<f32>(input));
        let dx = call.output::<T>(0);
        let [bias_sums, scale_sums] = carve(call.shared_scratch(), [self.sums_length(); 2]);
        let blocks = (chunks(dx, BLOCK_ROWS * channels), (chunks(bias_sums, channels), chunks(scale_sums, channels)));
        parallel!(call, blocks, |block, (dx, (dbias, dscale)), _| {
            dbias.fill(0.0);
            dscale.fill(0.0);
            for (index, dx) in (block * BLOCK_ROWS..).zip(dx.chunks_exact_mut(channels)) {
                let keep = self.0.keep(draws[index / self.0.pixels]);
                let dy = row(dy, index, channels);
                for (((dx, dbias), dy), scale) in dx.iter_mut().zip(&mut *dbias).zip(dy).zip(scale) {
                    let passed = keep * dy.widen() * scale;
                    *dx = T::narrow(passed);
                    *dbias += passed;
                }
                for (((dscale, dy), x), bias) in dscale.iter_mut().zip(dy).zip(row(x, index, channels)).zip(bias) {
                    *dscale += keep * dy.widen() * (x.widen() + bias);
                }
            }
        });
        sum_rows(call.output(1), bias_sums);
        sum_rows(call.output(2), scale_sums);
    }
}

impl OnCpu for ResidualGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 2 * self.sums_length(), per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => self.differentiate::<T>(call));
    }
}
