use super::{Activation, Bias, BiasGrad};
use crate::engine::tape::{Reference, Values, formula};

impl Reference for Bias {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { channels, activation, .. } = *self;
        let x = inputs[0].clone();
        let bias = inputs[1].clone();
        vec![formula(move |index| match (activation, x(index) + bias(index % channels)) {
            (Activation::Leaky(slope), sum) => sum.max(f64::from(slope) * sum),
            (Activation::Sigmoid, sum) => 1.0 / (1.0 + (-sum).exp()),
        })]
    }
}

impl Reference for BiasGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Bias { rows, channels, activation, .. } = self.0;
        let dy = inputs[0].clone();
        let y = inputs[1].clone();
        let dx = formula(move |index| match activation {
            Activation::Leaky(slope) => dy(index) * if y(index) > 0.0 { 1.0 } else { slope.into() },
            Activation::Sigmoid => dy(index) * y(index) * (1.0 - y(index)),
        });
        vec![dx.clone(), formula(move |c| (0..rows).map(|row| dx(row * channels + c)).sum())]
    }
}
