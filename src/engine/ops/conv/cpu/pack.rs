//! Packs a KRSC filter into the micro-kernel's panels, `[panel][depth][column]` words, padded with zeros.

use super::per_word;
use crate::engine::device::cpu::math::row;
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel, tile};
use crate::engine::ops::conv::PackFilter;
use crate::engine::ops::norm::frozen_scale_and_shift;
use crate::engine::tensor::{Float, with_float};

impl PackFilter {
    /// The channels that the packed convolution writes, and those that it reads.
    fn target_and_source(&self) -> (usize, usize) {
        if self.transposed { (self.channels, self.filters) } else { (self.filters, self.channels) }
    }

    pub(in crate::engine::ops::conv) fn panel_shape(&self, columns: usize) -> [usize; 3] {
        let (target, source) = self.target_and_source();
        [target.div_ceil(columns), (self.taps * source).div_ceil(per_word(self.dtype)), columns]
    }
}

impl OnCpu for PackFilter {
    fn run(&self, call: &mut Call<'_>) {
        let norm = self.fold.then(|| (call.input::<f32>(1), call.input::<f32>(2)));
        if let Some((affine, running)) = norm {
            for (filter, bias) in call.output::<f32>(1).iter_mut().enumerate() {
                *bias = frozen_scale_and_shift(affine, running, filter).1;
            }
        }
        let scale = |filter| norm.map_or(1.0, |(affine, running)| frozen_scale_and_shift(affine, running, filter).0);
        with_float!(self.dtype, T => pack::<T>(self, call, scale));
    }
}

fn pack<T: Float>(op: &PackFilter, call: &mut Call<'_>, scale: impl Fn(usize) -> f32 + Sync) {
    let (filter, columns) = (call.input::<f32>(0), tile::columns(call.isa()));
    let ([_, depth, _], (target, source)) = (op.panel_shape(columns), op.target_and_source());
    let packed: &mut [T] = bytemuck::cast_slice_mut(call.output::<f32>(0));
    parallel!(call, chunks(packed, depth * columns * per_word(T::DTYPE)), |task, panel, _| {
        // Worked out in here it is a constant; captured, it would cost a division for each weight.
        let per_word = per_word(T::DTYPE);
        let (first, length) = (task * columns, op.taps * source);
        let used = columns.min(target - first);
        if used < columns || length % per_word != 0 {
            panel.fill(T::zeroed());
        }
        let place = |value: usize, column: usize| (value / per_word * columns + column) * per_word + value % per_word;
        if op.transposed {
            for k in 0..op.filters {
                for tap in 0..op.taps {
                    let weights = &row(filter, k * op.taps + tap, op.channels)[first..][..used];
                    let line = panel[place(tap * op.filters + k, 0)..].chunks_mut(per_word);
                    line.zip(weights).for_each(|(word, &weight)| word[0] = T::narrow(weight));
                }
            }
        } else {
            // A stretch at a time, so that the lines being filled stay in the L1 cache.
            for start in (0..length).step_by(64) {
                for column in 0..used {
                    let (weights, scale) = (row(filter, first + column, length), scale(first + column));
                    for value in start..length.min(start + 64) {
                        panel[place(value, column)] = T::narrow(weights[value] * scale);
                    }
                }
            }
        }
    });
}
