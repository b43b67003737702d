use super::{BatchNorm, BatchNormGrad, EPSILON, FrozenNorm, MOMENTUM, Norm, is_blocked};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

impl Norm {
    /// Each channel's mean of `term(index, channel)`.
    fn channel_means(&self, term: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let mut means = vec![0.0; self.channels];
        for row in 0..self.rows {
            for (c, mean) in means.iter_mut().enumerate() {
                *mean += term(row * self.channels + c, c) / self.rows as f64;
            }
        }
        means
    }

    fn mask_of(self, y: Values) -> Values {
        let pack = self.mask_pack();
        formula(move |byte| (0..pack).filter(|bit| y(byte * pack + bit) > 0.0).map(|bit| f64::from(1 << bit)).sum())
    }

    fn output(self, inputs: &[Values], statistics: Values) -> Values {
        let x = inputs[0].clone();
        let affine = inputs[1].clone();
        let residual = inputs.get(3).cloned();
        let channels = self.channels;
        formula(move |i| {
            let c = i % channels;
            let y = affine(c) * (x(i) - statistics(c)) * statistics(channels + c) + affine(channels + c);
            let y = y + residual.as_ref().map_or(0.0, |residual| residual(i));
            if self.epilogue.relu && y < 0.0 { 0.0 } else { y }
        })
    }
}

fn inverse_deviation(variance: f64, epsilon: f32) -> f64 {
    (variance + f64::from(epsilon)).powf(-0.5)
}

fn domain(input: usize) -> Domain {
    if input == 2 { Domain::Positive } else { Domain::Signed(1.0) }
}

impl Reference for BatchNorm {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let norm = self.0;
        let x = &inputs[0];
        let running = &inputs[2];
        let means = norm.channel_means(|i, _| x(i));
        let variances = norm.channel_means(|i, c| (x(i) - means[c]).powi(2));
        let statistics = table(
            means
                .iter()
                .copied()
                .chain(variances.iter().map(|&variance| inverse_deviation(variance, norm.epsilon)))
                .collect(),
        );
        let unbiased = variances.iter().map(|variance| variance * norm.rows as f64 / (norm.rows.max(2) - 1) as f64);
        let batch = means.iter().copied().chain(unbiased).enumerate();
        let updated = batch.map(|(i, value)| running(i) + f64::from(MOMENTUM) * (value - running(i)));
        let y = norm.output(inputs, statistics.clone());
        let mask = norm.keeps_mask().then(|| norm.mask_of(y.clone()));
        [y, statistics].into_iter().chain(mask).chain([table(updated.collect())]).collect()
    }

    fn domain(&self, input: usize) -> Domain {
        domain(input)
    }
}

impl Reference for FrozenNorm {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let running = inputs[2].clone();
        let channels = self.0.channels;
        vec![self.0.output(
            inputs,
            formula(move |i| if i < channels { running(i) } else { inverse_deviation(running(i), EPSILON) }),
        )]
    }

    fn domain(&self, input: usize) -> Domain {
        domain(input)
    }
}

impl Reference for BatchNormGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let [dy, x, affine, statistics] = std::array::from_fn(|index| inputs[index].clone());
        let op = *self;
        let norm = self.norm;
        let channels = self.norm.channels;
        let deviations = statistics.clone();
        let all = inputs.to_vec();
        let masked = formula(move |i| {
            let c = i % channels;
            let single = |input: usize, index| all[input](index) as f32;
            let gate = || {
                is_blocked(single(1, i) - single(3, c), single(2, c) * single(3, channels + c), single(2, channels + c))
            };
            let is_masked = || all[4](i / norm.mask_pack()) as u8 >> (i % norm.mask_pack()) & 1 == 0;
            let blocked = if norm.keeps_mask() { is_masked() } else { op.gates_by_x() && gate() };
            match (blocked, all.get(5)) {
                (true, _) => 0.0,
                (false, Some(addend)) => op.norm.dtype.round(dy(i) + addend(i)),
                (false, None) => dy(i),
            }
        });
        let normalised = move |i: usize, c: usize| (x(i) - statistics(c)) * statistics(channels + c);
        let along_x = norm.channel_means(|i, c| masked(i) * normalised(i, c));
        let along_one = norm.channel_means(|i, _| masked(i));
        let daffine = table(along_x.iter().chain(&along_one).map(|mean| mean * norm.rows as f64).collect());
        let dresidual = norm.keeps_mask().then(|| masked.clone());
        let dx = formula(move |i| {
            let c = i % channels;
            affine(c) * deviations(channels + c) * (masked(i) - along_one[c] - normalised(i, c) * along_x[c])
        });
        [dx, daffine].into_iter().chain(dresidual).collect()
    }

    fn domain(&self, input: usize) -> Domain {
        match input {
            3 => Domain::Positive,
            4 => Domain::Below(256),
            _ => Domain::Signed(1.0),
        }
    }
}
