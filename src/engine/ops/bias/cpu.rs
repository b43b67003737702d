use super::{Activation, Bias, BiasGrad};
use crate::engine::device::cpu::math::{sigmoid, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

const BLOCK_ROWS: usize = 256;

impl Bias {
    fn apply<T: Float>(&self, call: &mut Call<'_>, activate: impl Fn(f32) -> f32 + Sync) {
        let x = call.input::<T>(0);
        let bias = call.input::<f32>(1);
        let y = call.output::<T>(0);
        let channels = self.channels;
        parallel!(call, chunks(y, BLOCK_ROWS * channels), |block, y, _| {
            for (y, x) in y.chunks_exact_mut(channels).zip(x[block * BLOCK_ROWS * channels..].chunks_exact(channels)) {
                y.iter_mut().zip(x).zip(bias).for_each(|((y, x), bias)| *y = T::narrow(activate(x.widen() + bias)));
            }
        });
    }

    /// `derivative` is of the output.
    fn differentiate<T: Float>(&self, call: &mut Call<'_>, derivative: impl Fn(f32) -> f32 + Sync) {
        let dy = call.input::<T>(0);
        let y = call.input::<T>(1);
        let dx = call.output::<T>(0);
        let channels = self.channels;
        let sums = call.shared_scratch();
        parallel!(call, (chunks(dx, BLOCK_ROWS * channels), chunks(sums, channels)), |block, (dx, sums), _| {
            sums.fill(0.0);
            let [dy, y] = [dy, y].map(|all| all[block * BLOCK_ROWS * channels..].chunks_exact(channels));
            for ((dx, dy), y) in dx.chunks_exact_mut(channels).zip(dy).zip(y) {
                for (((dx, sum), dy), y) in dx.iter_mut().zip(&mut *sums).zip(dy).zip(y) {
                    let passed = dy.widen() * derivative(y.widen());
                    *dx = T::narrow(passed);
                    *sum += passed;
                }
            }
        });
        sum_rows(call.output(1), sums);
    }
}

impl OnCpu for Bias {
    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => match self.activation {
            Activation::Leaky(slope) => self.apply::<T>(call, move |sum| if sum > 0.0 { sum } else { slope * sum }),
            Activation::Sigmoid => self.apply::<T>(call, sigmoid),
        });
    }
}

impl OnCpu for BiasGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.rows.div_ceil(BLOCK_ROWS) * self.0.channels, per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => match self.0.activation {
            Activation::Leaky(slope) => self.0.differentiate::<T>(call, move |y| if y > 0.0 { 1.0 } else { slope }),
            Activation::Sigmoid => self.0.differentiate::<T>(call, |y| y * (1.0 - y)),
        });
    }
}
