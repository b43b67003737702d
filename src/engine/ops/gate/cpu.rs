use super::{Gate, GateGrad};
use crate::engine::device::cpu::math::{row, rows_for};
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

impl OnCpu for Gate {
    fn run(&self, call: &mut Call<'_>) {
        let Self { dtype, pixels, channels, .. } = *self;
        let gates = call.input::<f32>(1);
        let block_rows = rows_for(1 << 14, channels);
        with_float!(dtype, T => {
            let x = call.input::<T>(0);
            let y = call.output::<T>(0);
            parallel!(call, chunks(y, block_rows * channels), |block, y, _| {
                for (index, y) in (block * block_rows..).zip(y.chunks_exact_mut(channels)) {
                    for ((y, x), gate) in y.iter_mut().zip(row(x, index, channels)).zip(row(gates, index / pixels, channels)) {
                        *y = T::narrow(x.widen() * gate);
                    }
                }
            });
        });
    }
}

impl OnCpu for GateGrad {
    fn run(&self, call: &mut Call<'_>) {
        let Gate { dtype, pixels, channels, .. } = self.0;
        let dgates = call.output::<f32>(0);
        with_float!(dtype, T => {
            let [dy, x] = [0, 1].map(|input| call.input::<T>(input));
            parallel!(call, chunks(dgates, channels), |image, sums, _| {
                sums.fill(0.0);
                for index in image * pixels..(image + 1) * pixels {
                    for ((sum, dy), x) in sums.iter_mut().zip(row(dy, index, channels)).zip(row(x, index, channels)) {
                        *sum += dy.widen() * x.widen();
                    }
                }
            });
        });
    }
}
