use super::{GlobalNorm, Rule, Update};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

impl Reference for GlobalNorm {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let squares =
            inputs.iter().zip(&self.lengths).flat_map(|(gradient, &length)| (0..length).map(|i| gradient(i).powi(2)));
        vec![table(vec![squares.sum::<f64>().sqrt()])]
    }
}

impl Reference for Update {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let [rate, first_correction, second_correction] = [0, 1, 2].map(|i| inputs[0](i));
        let rule = self.rule;
        let clipping = (f64::from(self.clip) / (inputs[1](0) + 1e-6)).min(1.0);
        let mut results = Vec::new();
        for (number, slot) in inputs[2..].chunks(2 + rule.moments()).enumerate() {
            let rule = rule.with_decay_scaled(self.decay_scales[number]);
            let slot = slot.to_vec();
            let rate = rate * f64::from(self.rate_scales[number]);
            let updated = move |i: usize| {
                let g = clipping * slot[0](i);
                let p = slot[1](i);
                let m = slot[2](i);
                match rule {
                    Rule::Sgd { momentum, decay } => {
                        let m = f64::from(momentum) * m + g + f64::from(decay) * p;
                        vec![p - rate * m, m]
                    }
                    Rule::AdamW { betas, epsilon, decay } => {
                        let [b1, b2] = betas.map(f64::from);
                        let m = b1 * m + (1.0 - b1) * g;
                        let v = b2 * slot[3](i) + (1.0 - b2) * g * g;
                        let direction = m / first_correction / ((v / second_correction).sqrt() + f64::from(epsilon));
                        vec![p * (1.0 - rate * f64::from(decay)) - rate * direction, m, v]
                    }
                }
            };
            results.extend(
                std::iter::repeat_n(updated, 1 + rule.moments())
                    .enumerate()
                    .map(|(state, updated)| formula(move |i| updated(i)[state])),
            );
        }
        results
    }

    fn domain(&self, input: usize) -> Domain {
        let second_moment = self.rule.moments() == 2 && input % 4 == 1;
        if input < 2 || second_moment { Domain::Positive } else { Domain::Signed(1.0) }
    }
}
