use super::{Combine, Convert, Fill, Rectify};
use crate::engine::tape::{Reference, Values, formula};

impl Reference for Fill {
    fn reference(&self, _inputs: &[Values]) -> Vec<Values> {
        let value = f64::from(self.value);
        vec![formula(move |_| value)]
    }
}

impl Reference for Convert {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let x = inputs[0].clone();
        let scale = f64::from(self.scale);
        vec![formula(move |i| scale * x(i))]
    }
}

impl Reference for Combine {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let a = inputs[0].clone();
        let b = inputs[1].clone();
        let weights = self.weights.map(f64::from);
        vec![formula(move |i| weights[0] * a(i) + weights[1] * b(i))]
    }
}

impl Reference for Rectify {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let x = inputs[0].clone();
        let gate = inputs[1].clone();
        let slope = f64::from(self.slope);
        vec![formula(move |i| if gate(i) > 0.0 { x(i) } else { slope * x(i) })]
    }
}
