use super::{MaxPool, MeanPool, MeanPoolGrad, Pooled};
use crate::engine::device::cpu::math::row;
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

impl OnCpu for MaxPool {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.0.width * self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => max_pool::<T>(&self.0, call));
    }
}

#[inline(always)]
fn largest(values: [f32; 3]) -> f32 {
    let larger = |a: f32, b: f32| if (b > a) | b.is_nan() { b } else { a };
    larger(larger(values[0], values[1]), values[2])
}

/// A task is one output row: down the three input rows, and then along. The middle stands in for padding.
fn max_pool<T: Float>(p: &Pooled, call: &mut Call<'_>) {
    let x = call.input::<T>(0);
    let y = call.output::<T>(0);
    let around = |out: usize, side: usize| [(2 * out).saturating_sub(1), 2 * out, (2 * out + 1).min(side - 1)];
    parallel!(call, chunks(y, p.out_width() * p.channels), |task, y, line| {
        let [a, b, c] =
            around(task % p.out_height(), p.height).map(|y| row(x, task / p.out_height() * p.height + y, line.len()));
        for (((best, a), b), c) in line.iter_mut().zip(a).zip(b).zip(c) {
            *best = largest([a.widen(), b.widen(), c.widen()]);
        }
        for (out_x, y) in y.chunks_exact_mut(p.channels).enumerate() {
            let [a, b, c] = around(out_x, p.width).map(|x| row(line, x, p.channels));
            y.iter_mut().zip(a).zip(b).zip(c).for_each(|(((y, &a), &b), &c)| *y = T::narrow(largest([a, b, c])));
        }
    });
}

impl OnCpu for MeanPool {
    fn run(&self, call: &mut Call<'_>) {
        let positions = self.0.positions();
        let channels = self.0.channels;
        let y = call.output::<f32>(0);
        with_float!(self.0.dtype, T => {
            let x = call.input::<T>(0);
            parallel!(call, chunks(y, channels), |image, y, _| {
                y.fill(0.0);
                for values in row(x, image, positions * channels).chunks_exact(channels) {
                    y.iter_mut().zip(values).for_each(|(y, x)| *y += x.widen());
                }
                y.iter_mut().for_each(|y| *y /= positions as f32);
            });
        });
    }
}

impl OnCpu for MeanPoolGrad {
    fn run(&self, call: &mut Call<'_>) {
        let positions = self.0.positions();
        let channels = self.0.channels;
        let dy = call.input::<f32>(0);
        with_float!(self.0.dtype, T => {
            let dx = call.output::<T>(0);
            parallel!(call, chunks(dx, positions * channels), |image, dx, _| {
                for dx in dx.chunks_exact_mut(channels) {
                    dx.iter_mut().zip(row(dy, image, channels)).for_each(|(dx, dy)| *dx = T::narrow(dy / positions as f32));
                }
            });
        });
    }
}
