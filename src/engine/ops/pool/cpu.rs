use super::{FrozenMaxPool, MaxPool, MaxPoolGrad, MeanPool, MeanPoolGrad, Pooled};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

impl OnCpu for MaxPool {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: 2 * self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => max_pool::<T>(&self.0, call));
    }
}

/// A task is one output row.
fn max_pool<T: Float>(p: &Pooled, call: &mut Call<'_>) {
    let x = call.input::<T>(0);
    let channels = p.channels;
    let line = p.out_width() * p.channels;
    let parts = (chunks(call.output::<T>(0), line), chunks(call.output::<u8>(1), line));
    parallel!(call, parts, |task, (y, winners), scratch| {
        let image = task / p.out_height();
        let out_y = task % p.out_height();
        let (best, best_taps) = scratch.split_at_mut(channels);
        let best_taps: &mut [u32] = bytemuck::cast_slice_mut(best_taps);
        for out_x in 0..p.out_width() {
            best.fill(f32::NEG_INFINITY);
            best_taps.fill(4);
            for tap in 0..9 {
                let in_y = (2 * out_y + tap / 3).wrapping_sub(1);
                let in_x = (2 * out_x + tap % 3).wrapping_sub(1);
                if in_y < p.height && in_x < p.width {
                    let values = row(x, (image * p.height + in_y) * p.width + in_x, channels);
                    for ((best, best_tap), value) in best.iter_mut().zip(&mut *best_taps).zip(values) {
                        // Masks instead of branches, which would keep the loop from vectorising.
                        let wins = u32::from((value.widen() > *best) | value.widen().is_nan()).wrapping_neg();
                        *best = f32::from_bits(value.widen().to_bits() & wins | best.to_bits() & !wins);
                        *best_tap = tap as u32 & wins | *best_tap & !wins;
                    }
                }
            }
            row_mut(y, out_x, channels).iter_mut().zip(&*best).for_each(|(y, &best)| *y = T::narrow(best));
            row_mut(winners, out_x, channels)
                .iter_mut()
                .zip(&*best_taps)
                .for_each(|(winner, &tap)| *winner = tap as u8);
        }
    });
}

impl OnCpu for FrozenMaxPool {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.0.width * self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => frozen_max_pool::<T>(&self.0, call));
    }
}

#[inline(always)]
fn largest(values: [f32; 3]) -> f32 {
    let larger = |a: f32, b: f32| if (b > a) | b.is_nan() { b } else { a };
    larger(larger(values[0], values[1]), values[2])
}

/// A task is one output row: down the three input rows, and then along. The middle stands in for padding.
fn frozen_max_pool<T: Float>(p: &Pooled, call: &mut Call<'_>) {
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

impl OnCpu for MaxPoolGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.0.channels }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => max_pool_grad::<T>(&self.0, call));
    }
}

/// A task is one input row. Each pixel gathers from the one to four windows that hold it.
fn max_pool_grad<T: Float>(p: &Pooled, call: &mut Call<'_>) {
    let dy = call.input::<T>(0);
    let winners = call.input::<u8>(1);
    let dx = call.output::<T>(0);
    let channels = p.channels;
    parallel!(call, chunks(dx, p.width * channels), |task, dx, sums| {
        let image = task / p.height;
        let y = task % p.height;
        for x in 0..p.width {
            sums.fill(0.0);
            for out_y in y / 2..p.out_height().min(y.div_ceil(2) + 1) {
                for out_x in x / 2..p.out_width().min(x.div_ceil(2) + 1) {
                    let tap = ((y + 1 - 2 * out_y) * 3 + x + 1 - 2 * out_x) as u8;
                    let window = (image * p.out_height() + out_y) * p.out_width() + out_x;
                    for ((sum, dy), &winner) in
                        sums.iter_mut().zip(row(dy, window, channels)).zip(row(winners, window, channels))
                    {
                        *sum += f32::from_bits(dy.widen().to_bits() & u32::from(winner == tap).wrapping_neg());
                    }
                }
            }
            row_mut(dx, x, channels).iter_mut().zip(&*sums).for_each(|(dx, &sum)| *dx = T::narrow(sum));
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
