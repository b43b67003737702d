use super::{LayerNorm, LayerNormGrad};
use crate::engine::tape::{Reference, Values, formula, table};

impl LayerNorm {
    fn row_means(&self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let channels = self.channels;
        (0..self.rows)
            .map(|row| (row * channels..(row + 1) * channels).map(&term).sum::<f64>() / channels as f64)
            .collect()
    }

    /// The normalised values, and each row's `1/√(σ² + ε)`.
    fn normalised(&self, x: &Values, bias: &Values) -> (Values, Vec<f64>) {
        let channels = self.channels;
        let shifted = |i: usize| x(i) + bias(i % channels);
        let means = self.row_means(shifted);
        let variances = self.row_means(|i| (shifted(i) - means[i / channels]).powi(2));
        let scales: Vec<f64> =
            variances.iter().map(|variance| (variance + f64::from(self.epsilon)).powf(-0.5)).collect();
        (
            table(
                (0..self.rows * channels).map(|i| (shifted(i) - means[i / channels]) * scales[i / channels]).collect(),
            ),
            scales,
        )
    }
}

impl Reference for LayerNorm {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let channels = self.channels;
        let (normalised, _) = self.normalised(&inputs[0], &inputs[1]);
        let affine = inputs[2].clone();
        vec![formula(move |i| normalised(i) * affine(i % channels) + affine(channels + i % channels))]
    }
}

impl Reference for LayerNormGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let LayerNorm { rows, channels, .. } = self.0;
        let dy = &inputs[0];
        let (normalised, scales) = self.0.normalised(&inputs[1], &inputs[2]);
        let scaled = |i: usize| dy(i) * inputs[3](i % channels);
        let along_one = self.0.row_means(scaled);
        let along_x = self.0.row_means(|i| scaled(i) * normalised(i));
        let dx = |i: usize| {
            scales[i / channels] * (scaled(i) - along_one[i / channels] - normalised(i) * along_x[i / channels])
        };
        let columns = |term: &dyn Fn(usize) -> f64| {
            (0..channels).map(|c| (0..rows).map(|row| term(row * channels + c)).sum()).collect()
        };
        let daffine: [Vec<f64>; 2] = [columns(&|i| dy(i) * normalised(i)), columns(&|i| dy(i))];
        vec![table((0..rows * channels).map(dx).collect()), table(columns(&dx)), table(daffine.concat())]
    }
}
