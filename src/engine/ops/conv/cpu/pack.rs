//! Packs a KRSC filter into the micro-kernel's panels, `[panel][depth][column]` words, padded with zeros.
//! For Winograd's method there is such a set of f32 panels for each position of the transformed filter.

use super::per_word;
use super::slab::paired;
use super::transforms::{GROUP, Group, Minimal, Transforms, both_axes};
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, chunks, parallel, tasks, tile};
use crate::engine::ops::conv::PackFilter;
use crate::engine::ops::norm::frozen_scale_and_shift;
use crate::engine::tensor::{Float, with_float};

/// The words of depth that are packed at a time, so that the lines being filled stay in the L1 cache.
pub const STRETCH: usize = 64;
const STAGED_GROUPS: usize = 16;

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
        Scratch { shared: 0, per_thread: (9 * STRETCH * tile::columns(isa)).max(self.channels) }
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

/// Fills a panel's line with a `word` from each pair of weights, and with zeros once those run out.
#[inline(always)]
fn fill_line(line: &mut [f32], [first, second]: [&[f32]; 2], word: impl Fn(f32, f32) -> f32) {
    if first.len() < line.len() {
        line.fill(0.0);
        line.iter_mut().zip(first).zip(second).for_each(|((slot, &first), &second)| *slot = word(first, second));
        return;
    }
    // A line is too short for the compiler's own vector loop.
    let groups = line.as_chunks_mut::<GROUP>().0.iter_mut();
    for ((slots, first), second) in groups.zip(first.as_chunks::<GROUP>().0).zip(second.as_chunks::<GROUP>().0) {
        *slots = std::array::from_fn(|c| word(first[c], second[c]));
    }
}

/// A task is a few lines of every panel, so that it reads whole rows of the filter.
fn pack_transposed<T: Float>(op: &PackFilter, call: &mut Call<'_>) {
    const LINES: usize = 16;
    let filter = call.input::<f32>(0);
    let columns = tile::columns(call.isa());
    let depth = op.panel_shape(columns)[1];
    let panels = Shared::new(call.output::<f32>(0));
    parallel!(call, tasks(depth.div_ceil(LINES)), |task, (), zeros| {
        // Worked out in here it is a constant; captured, it would cost a division for each weight.
        let per_word = per_word(T::DTYPE);
        let first_line = task * LINES;
        let lines = LINES.min(depth - first_line);
        zeros[..op.channels].fill(0.0);
        let rows: [&[f32]; 2 * LINES] = std::array::from_fn(|index| {
            let value = first_line * per_word + index;
            let tap = value / op.filters;
            if tap < op.taps {
                row(filter, value % op.filters * op.taps + tap, op.channels)
            } else {
                &zeros[..op.channels]
            }
        });
        for first in (0..op.channels).step_by(columns) {
            // SAFETY: no other task has these lines of any panel.
            let words = unsafe { panels.slice(first * depth + first_line * columns, lines * columns) };
            for (words, rows) in words.chunks_exact_mut(columns).zip(rows.chunks_exact(per_word)) {
                let word = |first: f32, second: f32| {
                    if per_word == 1 { first } else { paired(T::narrow(first), T::narrow(second)) }
                };
                fill_line(words, [&rows[0][first..], &rows[per_word - 1][first..]], word);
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
                    let weights = &row(filter, 9 * k + 8 - tap, target)[first..];
                    fill_line(line, [weights; 2], |weight, _| rounded(weight));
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
        // The positions of the packed filter share cache sets, so each gets a run of groups at once.
        let mut staged = [[[[0.0; GROUP]; STAGED_GROUPS]; N]; N];
        for first_group in (0..length / GROUP).step_by(STAGED_GROUPS) {
            let groups = STAGED_GROUPS.min(length / GROUP - first_group);
            for group in 0..groups {
                both_axes(
                    #[inline(always)]
                    |line| <Minimal as Transforms<M, N>>::filter(line),
                    #[inline(always)]
                    |y, x| Group(taps[(3 * y + x) * (length / GROUP) + first_group + group]),
                    #[inline(always)]
                    |y, x, values| staged[y][x][group] = values.0,
                );
            }
            for (position, run) in staged.as_flattened().iter().enumerate() {
                // SAFETY: no other task has this stretch of this panel.
                unsafe { packed.slice(position * position_length + place + first_group * GROUP, groups * GROUP) }
                    .copy_from_slice(run[..groups].as_flattened());
            }
        }
    });
}
