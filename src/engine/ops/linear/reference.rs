use super::{Linear, LinearGrad};
use crate::engine::tape::{Reference, Values, formula, table};

impl Reference for Linear {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Linear { channels, outputs, .. } = *self;
        let x = inputs[0].clone();
        let weight = inputs[1].clone();
        let bias = inputs.get(2).cloned();
        vec![formula(move |i| {
            let product: f64 =
                (0..channels).map(|c| x(i / outputs * channels + c) * weight(i % outputs * channels + c)).sum();
            product + bias.as_ref().map_or(0.0, |bias| bias(i % outputs))
        })]
    }
}

impl Reference for LinearGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Linear { rows, channels, outputs, .. } = self.0;
        let dy = &inputs[0];
        let x = &inputs[1];
        let weight = &inputs[2];
        let dx = |i| (0..outputs).map(|k| dy(i / channels * outputs + k) * weight(k * channels + i % channels)).sum();
        let dweight = |i| (0..rows).map(|n| dy(n * outputs + i / channels) * x(n * channels + i % channels)).sum();
        let dbias = |k| (0..rows).map(|n| dy(n * outputs + k)).sum();
        vec![
            table((0..rows * channels).map(dx).collect()),
            table((0..outputs * channels).map(dweight).collect()),
            table((0..outputs).map(dbias).collect()),
        ]
    }
}
