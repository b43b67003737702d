use super::activation::specialised;
use super::{Activation, Bias, BiasGrad};
use crate::engine::device::cpu::math::{rows_for, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

impl Bias {
    fn block_rows(&self) -> usize {
        rows_for(1 << 16, self.channels).clamp(16, 256)
    }

    fn apply<T: Float>(&self, call: &mut Call<'_>) {
        let x = call.input::<T>(0);
        let bias = call.input::<f32>(1);
        let y = call.output::<T>(0);
        let channels = self.channels;
        let length = self.block_rows() * channels;
        parallel!(call, chunks(y, length), |block, y, _| {
            for (y, x) in y.chunks_exact_mut(channels).zip(x[block * length..].chunks_exact(channels)) {
                specialised!(self.activation, |activation| for ((y, x), bias) in y.iter_mut().zip(x).zip(bias) {
                    *y = T::narrow(activation.of(x.widen() + bias));
                });
            }
        });
    }

    fn differentiate<T: Float>(&self, call: &mut Call<'_>) {
        let dy = call.input::<T>(0);
        let kept = call.input::<T>(1);
        let bias = call.input::<f32>(2);
        let dx = call.output::<T>(0);
        let channels = self.channels;
        let length = self.block_rows() * channels;
        let sums = call.shared_scratch();
        parallel!(call, (chunks(dx, length), chunks(sums, channels)), |block, (dx, sums), _| {
            sums.fill(0.0);
            let [dy, kept] = [dy, kept].map(|all| all[block * length..].chunks_exact(channels));
            for ((dx, dy), kept) in dx.chunks_exact_mut(channels).zip(dy).zip(kept) {
                let terms = dx.iter_mut().zip(&mut *sums).zip(dy).zip(kept).zip(bias);
                specialised!(self.activation, |activation| for ((((dx, sum), dy), kept), bias) in terms {
                    let shift = if activation.keeps_input() { *bias } else { 0.0 };
                    let passed = dy.widen() * activation.derivative(kept.widen() + shift);
                    *dx = T::narrow(passed);
                    *sum += passed;
                });
            }
        });
        sum_rows(call.output(1), sums);
    }
}

impl OnCpu for Bias {
    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => self.apply::<T>(call));
    }
}

impl OnCpu for BiasGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.rows.div_ceil(self.0.block_rows()) * self.0.channels, per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => self.0.differentiate::<T>(call));
    }
}
