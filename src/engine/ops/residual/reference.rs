use super::{Residual, ResidualGrad};
use crate::engine::tape::{Reference, Values, formula};

impl Residual {
    /// `keep`, for each element.
    fn keeps(self, draws: Values) -> Values {
        formula(move |i| self.keep(draws(i / self.channels / self.pixels) as f32).into())
    }
}

impl Reference for Residual {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let channels = self.channels;
        let [x, bias, scale, draws, skip] = std::array::from_fn(|input| inputs[input].clone());
        let keep = self.keeps(draws);
        vec![formula(move |i| skip(i) + keep(i) * scale(i % channels) * (x(i) + bias(i % channels)))]
    }
}

impl Reference for ResidualGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let channels = self.0.channels;
        let rows = self.0.rows();
        let [x, bias, scale, draws, dy] = std::array::from_fn(|input| inputs[input].clone());
        let keep = self.0.keeps(draws);
        let passed = formula(move |i| keep(i) * dy(i));
        let [for_x, for_scale] = [passed.clone(), passed];
        let dx = formula(move |i| for_x(i) * scale(i % channels));
        let along_x = formula(move |i| for_scale(i) * (x(i) + bias(i % channels)));
        let columns = |terms: Values| formula(move |c| (0..rows).map(|row| terms(row * channels + c)).sum());
        vec![dx.clone(), columns(dx), columns(along_x)]
    }
}
