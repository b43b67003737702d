use super::{ChannelDot, Join, Part, Transpose, Weigh};
use crate::engine::device::cpu::math::{row, rows_for};
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};
use crate::engine::tensor::{Element, Float, with_float};

/// Calls `write(index, row)` for each row of the output.
fn for_each_row<T: Element>(call: &mut Call<'_>, channels: usize, write: impl Fn(usize, &mut [T]) + Sync) {
    let y = call.output::<T>(0);
    let block_rows = rows_for(1 << 14, channels).min(512);
    parallel!(call, chunks(y, block_rows * channels), |block, y, _| {
        (block * block_rows..).zip(y.chunks_exact_mut(channels)).for_each(|(index, y)| write(index, y));
    });
}

impl OnCpu for Join {
    fn run(&self, call: &mut Call<'_>) {
        let first = self.first.channels;
        let more = self.more;
        with_float!(self.first.dtype, T => {
            let [a, b] = [0, 1].map(|input| call.input::<T>(input));
            for_each_row::<T>(call, first + more, |index, y| {
                y[..first].copy_from_slice(row(a, index, first));
                y[first..].copy_from_slice(row(b, index, more));
            });
        });
    }
}

impl Transpose {
    #[inline(always)]
    fn transpose<T: Element>(&self, x: &[T], y: &mut [T]) {
        let run = self.run;
        match self.sides {
            [2, half] if run == 1 => {
                let pairs = x.iter().zip(&x[half..]);
                y.as_chunks_mut().0.iter_mut().zip(pairs).for_each(|(pair, (&a, &b))| *pair = [a, b]);
            }
            [half, 2] if run == 1 => {
                let (first, second) = y.split_at_mut(half);
                first.iter_mut().zip(second).zip(x.as_chunks().0).for_each(|((a, b), pair)| [*a, *b] = *pair);
            }
            [down, across] => {
                for (entry, y) in y.chunks_exact_mut(run).enumerate() {
                    y.copy_from_slice(row(x, entry % down * across + entry / down, run));
                }
            }
        }
    }
}

impl OnCpu for Transpose {
    fn run(&self, call: &mut Call<'_>) {
        let length = self.sides[0] * self.sides[1] * self.run;
        with_float!(self.dtype, T => {
            let x = call.input::<T>(0);
            for_each_row::<T>(call, length, |index, y| self.transpose(row(x, index, length), y));
        });
    }
}

impl OnCpu for Part {
    fn run(&self, call: &mut Call<'_>) {
        let Self { whole, start, length } = *self;
        with_float!(whole.dtype, T => {
            let x = &call.input::<T>(0)[start..];
            for_each_row::<T>(call, length, |index, y| y.copy_from_slice(&x[index * whole.channels..][..length]));
        });
    }
}

impl OnCpu for Weigh {
    fn run(&self, call: &mut Call<'_>) {
        let channels = self.0.channels;
        let map = call.input::<f32>(1);
        with_float!(self.0.dtype, T => {
            let x = call.input::<T>(0);
            for_each_row::<T>(call, channels, |index, y| {
                let weight = map[index];
                y.iter_mut().zip(row(x, index, channels)).for_each(|(y, x)| *y = T::narrow(x.widen() * weight));
            });
        });
    }
}

impl OnCpu for ChannelDot {
    fn run(&self, call: &mut Call<'_>) {
        let channels = self.0.channels;
        with_float!(self.0.dtype, T => {
            let [a, b] = [0, 1].map(|input| call.input::<T>(input));
            for_each_row::<f32>(call, 1, |index, sum| {
                sum[0] = row(a, index, channels).iter().zip(row(b, index, channels)).map(|(a, b)| a.widen() * b.widen()).sum();
            });
        });
    }
}
