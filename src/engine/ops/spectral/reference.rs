use super::{SHORTEST, SpectralNorm, SpectralNormGrad};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

/// The vector scaled to length 1, and the length that it had.
fn unit(vector: Vec<f64>) -> (Vec<f64>, f64) {
    let length = vector.iter().map(|value| value * value).sum::<f64>().sqrt().max(SHORTEST.into());
    (vector.into_iter().map(|value| value / length).collect(), length)
}

impl Reference for SpectralNorm {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { rows, columns } = *self;
        let weight = inputs[0].clone();
        let u = &inputs[1];
        let (v, _) = unit((0..columns).map(|j| (0..rows).map(|i| weight(i * columns + j) * u(i)).sum()).collect());
        let (u, sigma) = unit((0..rows).map(|i| (0..columns).map(|j| weight(i * columns + j) * v[j]).sum()).collect());
        vec![formula(move |index| weight(index) / sigma), table([&u[..], &v, &[sigma]].concat()), table(u)]
    }
}

impl Reference for SpectralNormGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let SpectralNorm { rows, columns } = self.0;
        let [dy, y, saved] = [0, 1, 2].map(|at| inputs[at].clone());
        let along: f64 = (0..rows * columns).map(|index| dy(index) * y(index)).sum();
        vec![formula(move |i| (dy(i) - along * saved(i / columns) * saved(rows + i % columns)) / saved(rows + columns))]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 0 { Domain::Signed(1.0) } else { Domain::Saved }
    }
}
