//! Packs a KRSC filter into the micro-kernel's panels, `[panel][depth][column]` words, padded with zeros.
//! For Winograd's method there is such a set of f32 panels for each position of the transformed filter.

use super::per_word;
use super::transforms::{GROUP, Group, Minimal, Transforms, both_axes};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, chunks, parallel, tasks, tile};
use crate::engine::ops::conv::PackFilter;
use crate::engine::ops::norm::frozen_scale_and_shift;
use crate::engine::tensor::{Float, with_float};

/// The words of depth that are packed at a time, so that the lines being filled stay in the L1 cache.
pub const STRETCH: usize = 64;

impl PackFilter {
    /// The channels that the packed convolution writes, and those that it reads.
    fn target_and_source(&self) -> (usize, usize) {
        if self.transposed { (self.channels, self.filters) } else { (self.filters, self.channels) }
    }

    pub(in crate::engine::ops::conv) fn panel_shape(&self, columns: usize) -> [usize; 3] {
        let (target, source) = self.target_and_source();
        match self.winograd_side {
            Some(side) => [(side + 2).pow(2) * target.div_ceil(columns), source, columns],
            None => [target.div_ceil(columns), (self.taps * source).div_ceil(per_word(self.dtype)), columns],
        }
    }
}

impl OnCpu for PackFilter {
    fn scratch(&self, isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: 9 * STRETCH * tile::columns(isa) }
    }

    fn run(&self, call: &mut Call<'_>) {
        let norm = self.fold.then(|| (call.input::<f32>(1), call.input::<f32>(2)));
        if let Some((affine, running)) = norm {
            for (k, bias) in call.output::<f32>(1).iter_mut().enumerate() {
                *bias = if k < self.filters { frozen_scale_and_shift(affine, running, k).1 } else { 0.0 };
            }
        }
        let scale = |filter| norm.map_or(1.0, |(affine, running)| frozen_scale_and_shift(affine, running, filter).0);
        with_float!(self.dtype, T => match self.winograd_side {
            Some(4) => transform::<T, 4, 6>(self, call, scale),
            Some(_) => transform::<T, 2, 4>(self, call, scale),
            None if self.transposed => pack_transposed::<T>(self, call),
            None => pack::<T>(self, call, scale),
        });
    }
}

/// Fills `lines` of `columns` words, so that column `k` holds what `words(k, …)` writes, or zeros from `used` on.
#[inline(always)]
pub fn transpose(lines: &mut [f32], columns: usize, used: usize, words: impl Fn(usize, &mut [f32])) {
    let depth = lines.len() / columns;
    let mut rows = [[0.0; STRETCH]; GROUP];
    for first in (0..columns).step_by(GROUP) {
        for (k, row) in (first..).zip(&mut rows) {
            if k < used { words(k, &mut row[..depth]) } else { row.fill(0.0) }
        }
        for (d, line) in (0..STRETCH).zip(lines.chunks_exact_mut(columns)) {
            line[first..][..GROUP].iter_mut().zip(&rows).for_each(|(word, row)| *word = row[d]);
        }
    }
}

/// A task is one panel.
fn pack<T: Float>(op: &PackFilter, call: &mut Call<'_>, scale: impl Fn(usize) -> f32 + Sync) {
    let filter = call.input::<f32>(0);
    let columns = tile::columns(call.isa());
    let length = op.taps * op.channels;
    let panels = chunks(call.output::<f32>(0), op.panel_shape(columns)[1] * columns);
    parallel!(call, panels, |task, panel, _| {
        let first = task * columns;
        for (stretch, lines) in panel.chunks_mut(STRETCH * columns).enumerate() {
            transpose(
                lines,
                columns,
                op.filters - first,
                #[inline(always)]
                |k, words| {
                    let weights = &row(filter, first + k, length)[stretch * STRETCH * per_word(T::DTYPE)..];
                    let values = bytemuck::cast_slice_mut::<f32, T>(words);
                    let scale = scale(first + k);
                    values.last_mut().into_iter().for_each(|odd_one| *odd_one = T::zeroed());
                    values.iter_mut().zip(weights).for_each(|(value, weight)| *value = T::narrow(weight * scale));
                },
            );
        }
    });
}

fn pack_transposed<T: Float>(op: &PackFilter, call: &mut Call<'_>) {
    let filter = call.input::<f32>(0);
    let columns = tile::columns(call.isa());
    let panels = chunks(call.output::<f32>(0), op.panel_shape(columns)[1] * columns);
    parallel!(call, panels, |task, panel, _| {
        // Worked out in here it is a constant; captured, it would cost a division for each weight.
        let per_word = per_word(T::DTYPE);
        let first = task * columns;
        let panel = bytemuck::cast_slice_mut::<f32, T>(panel);
        let used = columns.min(op.channels - first);
        if used < columns || !(op.taps * op.filters).is_multiple_of(per_word) {
            panel.fill(T::zeroed());
        }
        for k in 0..op.filters {
            for tap in 0..op.taps {
                let value = tap * op.filters + k;
                let weights = &row(filter, k * op.taps + tap, op.channels)[first..][..used];
                let line = panel[value / per_word * per_word * columns + value % per_word..].chunks_mut(per_word);
                line.zip(weights).for_each(|(word, &weight)| word[0] = T::narrow(weight));
            }
        }
    });
}

/// A task is one stretch of one panel, for every position. The weights are first rounded to `T`, as the others are.
fn transform<T: Float, const M: usize, const N: usize>(
    op: &PackFilter,
    call: &mut Call<'_>,
    scale: impl Fn(usize) -> f32 + Sync,
) where
    Minimal: Transforms<M, N>,
{
    let filter = call.input::<f32>(0);
    let columns = tile::columns(call.isa());
    let (target, source) = op.target_and_source();
    let packed = Shared::new(call.output::<f32>(0));
    let stretches = source.div_ceil(STRETCH);
    let position_length = target.next_multiple_of(columns) * source;
    parallel!(call, tasks(target.div_ceil(columns) * stretches), |task, (), taps| {
        let first = task / stretches * columns;
        let start = task % stretches * STRETCH;
        let length = STRETCH.min(source - start) * columns;
        for tap in 0..9 {
            let lines = row_mut(taps, tap, length);
            let rounded = |weight: f32| T::narrow(weight).widen();
            if op.transposed {
                // The input's gradient is a convolution with the filter turned half round.
                for (k, line) in (start..).zip(lines.chunks_exact_mut(columns)) {
                    line.fill(0.0);
                    line.iter_mut()
                        .zip(&row(filter, 9 * k + 8 - tap, target)[first..])
                        .for_each(|(word, &weight)| *word = rounded(weight));
                }
            } else {
                transpose(
                    lines,
                    columns,
                    target - first,
                    #[inline(always)]
                    |k, words| {
                        let weights = &row(filter, 9 * (first + k) + tap, source)[start..];
                        let scale = scale(first + k);
                        words.iter_mut().zip(weights).for_each(|(word, weight)| *word = rounded(weight * scale));
                    },
                );
            }
        }
        let taps = taps.as_chunks::<GROUP>().0;
        let place = first * source + start * columns;
        for group in 0..length / GROUP {
            both_axes(
                #[inline(always)]
                |line| <Minimal as Transforms<M, N>>::filter(line),
                #[inline(always)]
                |y, x| Group(taps[(3 * y + x) * (length / GROUP) + group]),
                #[inline(always)]
                |y, x, values| {
                    // SAFETY: no other task has this stretch of this panel.
                    unsafe { packed.slice((y * N + x) * position_length + place + group * GROUP, GROUP) }
                        .copy_from_slice(&values.0);
                },
            );
        }
    });
}
