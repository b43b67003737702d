use super::{SHORTEST, SpectralNorm, SpectralNormGrad};
use crate::engine::device::cpu::math::{add_scaled, dot, row};
use crate::engine::device::cpu::{Call, OnCpu, carve, chunks, parallel};

/// Gives the length that it had.
fn make_unit(vector: &mut [f32]) -> f32 {
    let length = dot(vector, vector).sqrt().max(SHORTEST);
    vector.iter_mut().for_each(|value| *value /= length);
    length
}

impl OnCpu for SpectralNorm {
    fn run(&self, call: &mut Call<'_>) {
        let Self { rows, columns } = *self;
        let weight = call.input::<f32>(0);
        // SAFETY: `u` is an input that only this op touches.
        let state = unsafe { call.inputs().state(1).slice(0, rows) };
        let [u, v, sigma] = carve(call.output::<f32>(1), [rows, columns, 1]);
        let y = call.output::<f32>(0);
        v.fill(0.0);
        weight.chunks_exact(columns).zip(&*state).for_each(|(weights, &u)| add_scaled(v, u, weights));
        make_unit(v);
        u.iter_mut().zip(weight.chunks_exact(columns)).for_each(|(u, weights)| *u = dot(weights, v));
        sigma[0] = make_unit(u);
        state.copy_from_slice(u);
        let scale = sigma[0].recip();
        parallel!(call, chunks(y, 16 * columns), |block, y, _| {
            y.iter_mut().zip(&weight[block * 16 * columns..]).for_each(|(y, weight)| *y = weight * scale);
        });
    }
}

impl OnCpu for SpectralNormGrad {
    fn run(&self, call: &mut Call<'_>) {
        let SpectralNorm { rows, columns } = self.0;
        let [dy, y, saved] = [0, 1, 2].map(|at| call.input::<f32>(at));
        let along: f32 = (0..rows).map(|i| dot(row(dy, i, columns), row(y, i, columns))).sum();
        let scale = saved[rows + columns].recip();
        let dweight = call.output::<f32>(0);
        parallel!(call, chunks(dweight, columns), |i, dweight, _| {
            for ((dweight, dy), v) in dweight.iter_mut().zip(row(dy, i, columns)).zip(&saved[rows..]) {
                *dweight = (dy - along * saved[i] * v) * scale;
            }
        });
    }
}
