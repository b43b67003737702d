use super::{Linear, LinearGrad};
use crate::engine::device::cpu::math::{add_scaled, dot, row, sum_rows};
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};

impl OnCpu for Linear {
    fn run(&self, call: &mut Call<'_>) {
        let x = call.input(0);
        let weight = call.input(1);
        let bias = self.bias.then(|| call.input::<f32>(2));
        let y = call.output::<f32>(0);
        parallel!(call, chunks(y, self.outputs), |n, y, _| {
            for (k, y) in y.iter_mut().enumerate() {
                *y = dot(row(x, n, self.channels), row(weight, k, self.channels)) + bias.map_or(0.0, |bias| bias[k]);
            }
        });
    }
}

impl OnCpu for LinearGrad {
    fn run(&self, call: &mut Call<'_>) {
        let Linear { rows, channels, outputs, .. } = self.0;
        let [dy, x, weight] = [0, 1, 2].map(|index| call.input::<f32>(index));
        let [dx, dweight, dbias] = [0, 1, 2].map(|index| call.output::<f32>(index));
        parallel!(call, chunks(dx, channels), |n, dx, _| {
            dx.fill(0.0);
            (0..outputs).for_each(|k| add_scaled(dx, dy[n * outputs + k], row(weight, k, channels)));
        });
        parallel!(call, chunks(dweight, channels), |k, dweight, _| {
            dweight.fill(0.0);
            (0..rows).for_each(|n| add_scaled(dweight, dy[n * outputs + k], row(x, n, channels)));
        });
        sum_rows(dbias, dy);
    }
}
