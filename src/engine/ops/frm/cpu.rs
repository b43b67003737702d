//! A task is one image. The weights' gradient is summed over images afterwards, in order.

use super::{Frm, FrmGrad};
use crate::engine::device::cpu::math::{add_scaled, dot, relu, row, row_mut, sigmoid, sum_rows};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, carve, chunks, parallel};
use crate::engine::ops::strip::cpu::{convolve, convolve_grad, strips, strips_grad};
use crate::engine::ops::strip::pieces;

/// One image's tensors, or their gradients. Each array holds the row, column and channel branches.
struct Work<'a> {
    x: &'a mut [f32],
    pooled: [&'a mut [f32]; 3],
    hidden: [&'a mut [f32]; 3],
    /// After the forward pass the channel branch holds the gates.
    expanded: [&'a mut [f32]; 3],
}

impl Frm {
    fn work_lengths(&self) -> [usize; 10] {
        let Self { height: h, width: w, channels: d, maps: m, .. } = *self;
        let p = self.positions();
        [p * d, h * d, w * d, p, h * m, w * m, p * m, h * d, w * d, p * d]
    }

    pub(in crate::engine::ops) fn work_length(&self) -> usize {
        self.work_lengths().iter().sum()
    }

    #[inline(always)]
    fn work<'a>(&self, scratch: &'a mut [f32]) -> Work<'a> {
        let [x, p0, p1, p2, h0, h1, h2, e0, e1, e2] = carve(scratch, self.work_lengths());
        Work { x, pooled: [p0, p1, p2], hidden: [h0, h1, h2], expanded: [e0, e1, e2] }
    }

    #[inline(always)]
    fn forward<'a>(&self, features: &[f32], attention: &[f32], weights: &[f32], scratch: &'a mut [f32]) -> Work<'a> {
        let channels = self.channels;
        let maps = self.maps;
        let group = self.channels / self.maps;
        let w = pieces(weights, self.weight_lengths());
        let mut work = self.work(scratch);
        for ((x, features), attention) in
            work.x.chunks_exact_mut(group).zip(features.chunks_exact(group)).zip(attention)
        {
            x.iter_mut().zip(features).for_each(|(x, feature)| *x = feature * attention);
        }
        let [rows, columns, plane] = &mut work.pooled;
        strips(work.x, channels, rows, columns);
        plane
            .iter_mut()
            .zip(work.x.chunks_exact(channels))
            .for_each(|(mean, x)| *mean = x.iter().sum::<f32>() / channels as f32);
        convolve(rows, w[0], w[1], work.hidden[0]);
        convolve(columns, w[4], w[5], work.hidden[1]);
        for (position, hidden) in work.hidden[2].chunks_exact_mut(maps).enumerate() {
            let patch: [f32; 9] =
                std::array::from_fn(|tap| self.neighbour(position, tap).map_or(0.0, |other| plane[other]));
            hidden.iter_mut().enumerate().for_each(|(m, hidden)| *hidden = w[9][m] + dot(&patch, row(w[8], m, 9)));
        }
        for (branch, (hidden, expanded)) in work.hidden.iter_mut().zip(&mut work.expanded).enumerate() {
            for (hidden, expanded) in hidden.chunks_exact_mut(maps).zip(expanded.chunks_exact_mut(channels)) {
                expanded.copy_from_slice(w[4 * branch + 3]);
                for (m, hidden) in hidden.iter_mut().enumerate() {
                    *hidden = relu(*hidden);
                    add_scaled(expanded, *hidden, row(w[4 * branch + 2], m, channels));
                }
            }
        }
        let [rows, columns, gates] = &mut work.expanded;
        for (position, gates) in gates.chunks_exact_mut(channels).enumerate() {
            let strips =
                row(rows, position / self.width, channels).iter().zip(row(columns, position % self.width, channels));
            gates.iter_mut().zip(strips).for_each(|(gate, (row, column))| *gate = sigmoid(row + column + *gate));
        }
        work
    }

    /// Gates, refines and pools one image.
    #[inline(always)]
    pub(in crate::engine::ops) fn pool(
        &self,
        features: &[f32],
        attention: &[f32],
        weights: &[f32],
        pooled: &mut [f32],
        scratch: &mut [f32],
    ) {
        let work = self.forward(features, attention, weights, scratch);
        pooled.fill(0.0);
        for (x, gates) in work.x.chunks_exact(self.channels).zip(work.expanded[2].chunks_exact(self.channels)) {
            pooled.iter_mut().zip(x).zip(gates).for_each(|((pooled, x), gate)| *pooled += x * gate);
        }
        pooled.iter_mut().for_each(|pooled| *pooled /= self.positions() as f32);
    }

    /// Leaves the gradient of `x` in `grad.x`. `grad` and `dweights` start as zeros.
    #[inline(always)]
    fn backward(&self, work: &Work<'_>, weights: &[f32], dpooled: &[f32], grad: &mut Work<'_>, dweights: &mut [f32]) {
        let channels = self.channels;
        let maps = self.maps;
        let w = pieces(weights, self.weight_lengths());
        let dw = carve(dweights, self.weight_lengths());
        let [drows, dcolumns, dlogits] = &mut grad.expanded;
        for position in 0..self.positions() {
            let dlogits = row_mut(dlogits, position, channels);
            let dx = row_mut(grad.x, position, channels);
            let x = row(work.x, position, channels);
            let gates = row(work.expanded[2], position, channels);
            for d in 0..channels {
                dx[d] = dpooled[d] / self.positions() as f32 * gates[d];
                dlogits[d] = dx[d] * x[d] * (1.0 - gates[d]);
            }
            add_scaled(row_mut(drows, position / self.width, channels), 1.0, dlogits);
            add_scaled(row_mut(dcolumns, position % self.width, channels), 1.0, dlogits);
        }
        for branch in 0..3 {
            for (line, dexpanded) in grad.expanded[branch].chunks_exact(channels).enumerate() {
                add_scaled(dw[4 * branch + 3], 1.0, dexpanded);
                for (m, &hidden) in
                    row(work.hidden[branch], line, maps).iter().enumerate().filter(|(_, hidden)| **hidden > 0.0)
                {
                    add_scaled(row_mut(dw[4 * branch + 2], m, channels), hidden, dexpanded);
                    grad.hidden[branch][line * maps + m] = dot(dexpanded, row(w[4 * branch + 2], m, channels));
                }
            }
        }
        let [drow_filter, drow_bias, _, _, dcolumn_filter, dcolumn_bias, _, _, dplane_filter, dplane_bias, _, _] = dw;
        let [drows, dcolumns, dplane] = &mut grad.pooled;
        convolve_grad(work.pooled[0], w[0], grad.hidden[0], [drows, drow_filter, drow_bias]);
        convolve_grad(work.pooled[1], w[4], grad.hidden[1], [dcolumns, dcolumn_filter, dcolumn_bias]);
        for (position, dhidden) in grad.hidden[2].chunks_exact(maps).enumerate() {
            add_scaled(dplane_bias, 1.0, dhidden);
            for (tap, other) in (0..9).filter_map(|tap| Some((tap, self.neighbour(position, tap)?))) {
                for (m, dhidden) in dhidden.iter().enumerate() {
                    dplane_filter[m * 9 + tap] += dhidden * work.pooled[2][other];
                    dplane[other] += dhidden * w[8][m * 9 + tap];
                }
            }
        }
        strips_grad(grad.x, channels, drows, dcolumns);
        for (dx, dmean) in grad.x.chunks_exact_mut(channels).zip(&**dplane) {
            dx.iter_mut().for_each(|dx| *dx += dmean / channels as f32);
        }
    }
}

impl OnCpu for Frm {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.work_length() }
    }

    fn run(&self, call: &mut Call<'_>) {
        let [features, attention, weights] = [0, 1, 2].map(|index| call.input::<f32>(index));
        let pooled = call.output::<f32>(0);
        let positions = self.positions();
        let channels = self.channels;
        parallel!(call, chunks(pooled, channels), |image, pooled, scratch| {
            self.pool(
                row(features, image, positions * channels),
                row(attention, image, positions * self.maps),
                weights,
                pooled,
                scratch,
            );
        });
    }
}

impl OnCpu for FrmGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: self.0.batch * self.0.weight_count(), per_thread: 2 * self.0.work_length() }
    }

    fn run(&self, call: &mut Call<'_>) {
        let op = &self.0;
        let by_image = call.shared_scratch();
        let image_features = op.positions() * op.channels;
        let image_attention = op.positions() * op.maps;
        let group = op.channels / op.maps;
        let [features, attention, weights, dpooled] = [0, 1, 2, 3].map(|index| call.input::<f32>(index));
        let inputs = (chunks(call.output::<f32>(0), image_features), chunks(call.output::<f32>(1), image_attention));
        parallel!(
            call,
            (inputs, chunks(by_image, op.weight_count())),
            |image, ((dfeatures, dattention), dweights), scratch| {
                let features = row(features, image, image_features);
                let attention = row(attention, image, image_attention);
                let (forward_scratch, scratch) = scratch.split_at_mut(op.work_length());
                scratch.fill(0.0);
                dweights.fill(0.0);
                let work = op.forward(features, attention, weights, forward_scratch);
                let mut grad = op.work(scratch);
                op.backward(&work, weights, row(dpooled, image, op.channels), &mut grad, dweights);
                for (index, (dx, dfeatures)) in
                    grad.x.chunks_exact(group).zip(dfeatures.chunks_exact_mut(group)).enumerate()
                {
                    dattention[index] = dot(dx, row(features, index, group));
                    dfeatures.iter_mut().zip(dx).for_each(|(dfeature, dx)| *dfeature = dx * attention[index]);
                }
            }
        );
        sum_rows(call.output(2), by_image);
    }
}
