use super::{Gate, GateGrad};
use crate::engine::tape::{Reference, Values, formula};

impl Reference for Gate {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { pixels, channels, .. } = *self;
        let [x, gates] = [0, 1].map(|input| inputs[input].clone());
        vec![formula(move |i| x(i) * gates(i / channels / pixels * channels + i % channels))]
    }
}

impl Reference for GateGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Gate { pixels, channels, .. } = self.0;
        let [dy, x] = [0, 1].map(|input| inputs[input].clone());
        vec![formula(move |gate| {
            let places = (0..pixels).map(|pixel| (gate / channels * pixels + pixel) * channels + gate % channels);
            places.map(|i| dy(i) * x(i)).sum()
        })]
    }
}
