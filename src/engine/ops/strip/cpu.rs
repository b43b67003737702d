//! A task is one image. The weights' gradient is summed over images afterwards, in order.

use super::{StripAttention, StripAttentionGrad, pieces, weight_lengths};
use crate::engine::device::cpu::math::{add_scaled, dot, relu, row, row_mut, sigmoid, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};

/// The row means `[H, C]` and column means `[W, C]` of one `[H, W, C]` map.
#[inline(always)]
pub fn strips(x: &[f32], channels: usize, rows: &mut [f32], columns: &mut [f32]) {
    let height = rows.len() / channels;
    let width = columns.len() / channels;
    rows.fill(0.0);
    columns.fill(0.0);
    for (position, x) in x.chunks_exact(channels).enumerate() {
        add_scaled(row_mut(rows, position / width, channels), 1.0 / width as f32, x);
        add_scaled(row_mut(columns, position % width, channels), 1.0 / height as f32, x);
    }
}

/// Adds the gradient of [`strips`] to `dx`.
#[inline(always)]
pub fn strips_grad(dx: &mut [f32], channels: usize, drows: &[f32], dcolumns: &[f32]) {
    let height = drows.len() / channels;
    let width = dcolumns.len() / channels;
    for (position, dx) in dx.chunks_exact_mut(channels).enumerate() {
        add_scaled(dx, 1.0 / width as f32, row(drows, position / width, channels));
        add_scaled(dx, 1.0 / height as f32, row(dcolumns, position % width, channels));
    }
}

/// For each output of a three-tap convolution: its index, its filter, and the ranges of the strip and of the weights
/// that meet there. Neighbouring taps are neighbours in memory, so each is one range.
#[inline(always)]
fn taps(
    length: usize,
    channels: usize,
    filters: usize,
) -> impl Iterator<Item = (usize, usize, [std::ops::Range<usize>; 2])> {
    (0..length * filters).map(move |output| {
        let position = output / filters;
        let k = output % filters;
        let first = position.saturating_sub(1);
        let end = length.min(position + 2);
        let first_tap = 3 * k + first + 1 - position;
        (output, k, [first * channels..end * channels, first_tap * channels..(first_tap + end - first) * channels])
    })
}

/// Convolves a strip `[L, C]` with a filter `[K, 3, C]`, with zero padding.
#[inline(always)]
pub fn convolve(strip: &[f32], filter: &[f32], bias: &[f32], y: &mut [f32]) {
    let length = y.len() / bias.len();
    for (output, k, [values, weights]) in taps(length, strip.len() / length, bias.len()) {
        y[output] = bias[k] + dot(&strip[values], &filter[weights]);
    }
}

/// Sets `dstrip`, and adds to `dfilter` and `dbias`.
#[inline(always)]
pub fn convolve_grad(strip: &[f32], filter: &[f32], dy: &[f32], [dstrip, dfilter, dbias]: [&mut [f32]; 3]) {
    let length = dy.len() / dbias.len();
    dstrip.fill(0.0);
    for (output, k, [values, weights]) in taps(length, strip.len() / length, dbias.len()) {
        dbias[k] += dy[output];
        add_scaled(&mut dfilter[weights.clone()], dy[output], &strip[values.clone()]);
        add_scaled(&mut dstrip[values], dy[output], &filter[weights]);
    }
}

/// What the forward pass leaves for one image.
struct Saved<'a> {
    x: &'a [f32],
    hidden: &'a [f32],
    gates: &'a [f32],
    row_means: &'a [f32],
    column_means: &'a [f32],
}

impl StripAttention {
    /// Three maps, and twice the row and column strips. The backward pass needs as much again.
    fn work_lengths(&self) -> [usize; 7] {
        let image = self.image_length();
        let rows = self.height * self.maps;
        let columns = self.width * self.maps;
        [image, image, image, rows, columns, rows, columns]
    }

    pub(in crate::engine::ops) fn work_length(&self) -> usize {
        self.work_lengths().iter().sum()
    }

    /// Turns one image's scores into attention.
    #[inline(always)]
    pub(in crate::engine::ops) fn attend(
        &self,
        scores: &[f32],
        weights: &[f32],
        attention: &mut [f32],
        work: &mut [f32],
    ) {
        let pass = self.forward(scores, weights, work);
        attention.iter_mut().zip(pass.x).zip(pass.gates).for_each(|((attention, x), gate)| *attention = x * gate);
    }

    #[inline(always)]
    fn forward<'a>(&self, scores: &[f32], weights: &[f32], work: &'a mut [f32]) -> Saved<'a> {
        let maps = self.maps;
        let positions = self.height * self.width;
        let [row_filter, row_bias, column_filter, column_bias, fuse, fuse_bias] = pieces(weights, weight_lengths(maps));
        let [x, hidden, gates, row_means, column_means, rows, columns] = carve(work, self.work_lengths());
        for m in 0..maps {
            let map = || (m..scores.len()).step_by(maps);
            let largest = map().map(|i| scores[i]).fold(f32::NEG_INFINITY, f32::max);
            map().for_each(|i| x[i] = (scores[i] - largest).exp());
            let scale = positions as f32 / map().map(|i| x[i]).sum::<f32>();
            map().for_each(|i| x[i] *= scale);
        }
        strips(x, maps, row_means, column_means);
        convolve(row_means, row_filter, row_bias, rows);
        convolve(column_means, column_filter, column_bias, columns);
        for (position, (hidden, gates)) in hidden.chunks_exact_mut(maps).zip(gates.chunks_exact_mut(maps)).enumerate() {
            let strips = row(rows, position / self.width, maps).iter().zip(row(columns, position % self.width, maps));
            hidden.iter_mut().zip(strips).for_each(|(hidden, (row, column))| *hidden = relu(row + column));
            gates
                .iter_mut()
                .enumerate()
                .for_each(|(m, gate)| *gate = sigmoid(fuse_bias[m] + dot(hidden, row(fuse, m, maps))));
        }
        Saved { x, hidden, gates, row_means, column_means }
    }
}

impl OnCpu for StripAttention {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.work_length() }
    }

    fn run(&self, call: &mut Call<'_>) {
        let scores = call.input(0);
        let weights = call.input(1);
        let attention = call.output::<f32>(0);
        let length = self.image_length();
        parallel!(call, chunks(attention, length), |image, attention, work| {
            self.attend(row(scores, image, length), weights, attention, work);
        });
    }
}

impl OnCpu for StripAttentionGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.batch * self.0.weight_count(), per_thread: 2 * self.0.work_length() }
    }

    fn run(&self, call: &mut Call<'_>) {
        let op = &self.0;
        let maps = self.0.maps;
        let length = self.0.image_length();
        let [scores, weights, dattention] = [0, 1, 2].map(|index| call.input::<f32>(index));
        let [row_filter, _, column_filter, _, fuse, _] = pieces(weights, weight_lengths(maps));
        let dscores = call.output::<f32>(0);
        let by_image = call.shared_scratch();
        parallel!(
            call,
            (chunks(dscores, length), chunks(by_image, op.weight_count())),
            |image, (dscores, dweights), work| {
                let (forward_work, work) = work.split_at_mut(op.work_length());
                let pass = op.forward(row(scores, image, length), weights, forward_work);
                let dattention = row(dattention, image, length);
                work.fill(0.0);
                dweights.fill(0.0);
                let [dx, dhidden, _, drow_means, dcolumn_means, drows, dcolumns] = carve(work, op.work_lengths());
                let [drow_filter, drow_bias, dcolumn_filter, dcolumn_bias, dfuse, dfuse_bias] =
                    carve(dweights, weight_lengths(maps));
                for (position, (hidden, dhidden)) in
                    pass.hidden.chunks_exact(maps).zip(dhidden.chunks_exact_mut(maps)).enumerate()
                {
                    for (m, i) in (position * maps..).take(maps).enumerate() {
                        dx[i] = dattention[i] * pass.gates[i];
                        let dlogit = dx[i] * pass.x[i] * (1.0 - pass.gates[i]);
                        dfuse_bias[m] += dlogit;
                        add_scaled(row_mut(dfuse, m, maps), dlogit, hidden);
                        add_scaled(dhidden, dlogit, row(fuse, m, maps));
                    }
                    for m in (0..maps).filter(|&m| hidden[m] > 0.0) {
                        drows[position / op.width * maps + m] += dhidden[m];
                        dcolumns[position % op.width * maps + m] += dhidden[m];
                    }
                }
                convolve_grad(pass.row_means, row_filter, drows, [drow_means, drow_filter, drow_bias]);
                convolve_grad(
                    pass.column_means,
                    column_filter,
                    dcolumns,
                    [dcolumn_means, dcolumn_filter, dcolumn_bias],
                );
                strips_grad(dx, maps, drow_means, dcolumn_means);
                for m in 0..maps {
                    let map = || (m..length).step_by(maps);
                    let shared = map().map(|i| dx[i] * pass.x[i]).sum::<f32>() / (op.height * op.width) as f32;
                    map().for_each(|i| dscores[i] = pass.x[i] * (dx[i] - shared));
                }
            }
        );
        sum_rows(call.output(1), by_image);
    }
}
