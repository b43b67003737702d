use super::{ChannelDot, Join, Part, Weigh};
use crate::engine::device::cpu::math::row;
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};
use crate::engine::tensor::{Element, Float, with_float};

const BLOCK_ROWS: usize = 512;

/// Calls `write(index, row)` for each row of the output.
fn for_each_row<T: Element>(call: &mut Call<'_>, channels: usize, write: impl Fn(usize, &mut [T]) + Sync) {
    let y = call.output::<T>(0);
    parallel!(call, chunks(y, BLOCK_ROWS * channels), |block, y, _| {
        (block * BLOCK_ROWS..).zip(y.chunks_exact_mut(channels)).for_each(|(index, y)| write(index, y));
    });
}

impl OnCpu for Join {
    fn run(&self, call: &mut Call<'_>) {
        let first = self.first.channels;
        let more = self.more;
        with_float!(self.first.dtype, T => {
                    let a = call.input::<T>(0);
        let b = call.input::<T>(1);
                    for_each_row::<T>(call, first + more, |index, y| {
                        y[..first].copy_from_slice(row(a, index, first));
                        y[first..].copy_from_slice(row(b, index, more));
                    });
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
                    let a = call.input::<T>(0);
        let b = call.input::<T>(1);
                    for_each_row::<f32>(call, 1, |index, sum| {
                        sum[0] = row(a, index, channels).iter().zip(row(b, index, channels)).map(|(a, b)| a.widen() * b.widen()).sum();
                    });
                });
    }
}
