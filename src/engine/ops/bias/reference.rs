use super::{Bias, BiasGrad};
use crate::engine::tape::{Reference, Values, formula};

impl Reference for Bias {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { channels, activation, .. } = *self;
        let x = inputs[0].clone();
        let bias = inputs[1].clone();
        vec![formula(move |index| activation.exactly(x(index) + bias(index % channels)))]
    }
}

impl Reference for BiasGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Bias { rows, channels, activation, .. } = self.0;
        let dy = inputs[0].clone();
        let kept = inputs[1].clone();
        let bias = inputs[2].clone();
        let dx = formula(move |index| {
            let shift = if activation.keeps_input() { bias(index % channels) } else { 0.0 };
            dy(index) * activation.exact_derivative(kept(index) + shift)
        });
        vec![dx.clone(), formula(move |c| (0..rows).map(|row| dx(row * channels + c)).sum())]
    }
}
