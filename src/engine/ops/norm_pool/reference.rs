use super::{NormPool, NormPoolGrad};
use crate::engine::ops::norm::{BatchNorm, is_blocked};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

impl Reference for NormPool {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let pooled = self.pooled;
        let normalised = BatchNorm(self.norm).reference(inputs);
        let [map, statistics, running] = std::array::from_fn(|index| normalised[index].clone());
        let [x, affine] = std::array::from_fn(|index| inputs[index].clone());
        let taps = move |index| (0..9).filter_map(move |tap| Some((tap, pooled.source(index, tap)?)));
        let y = formula(move |index| taps(index).map(|(_, source)| map(source)).fold(0.0, f64::max));
        let values = x.clone();
        let best = move |index| {
            let key = |source| values(source) * affine(index % pooled.channels);
            taps(index).reduce(|best, next| if key(next.1) > key(best.1) { next } else { best }).unwrap_or_default()
        };
        let winner = best.clone();
        let chosen = formula(move |index| x(best(index).1));
        vec![y, statistics, chosen, formula(move |index| winner(index).0 as f64), running]
    }

    fn domain(&self, input: usize) -> Domain {
        BatchNorm(self.norm).domain(input)
    }
}

impl Reference for NormPoolGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let NormPool { norm, pooled } = self.0;
        let channels = norm.channels;
        let [dy, x, affine, statistics, chosen, winners] = std::array::from_fn(|index| inputs[index].clone());
        let per_channel = |values: &Values, row: usize| (0..channels).map(|c| values(row * channels + c)).collect();
        let [gammas, shifts, means, deviations]: [Vec<f64>; 4] =
            [(&affine, 0), (&affine, 1), (&statistics, 0), (&statistics, 1)]
                .map(|(values, row)| per_channel(values, row));
        let scales: Vec<f64> = (0..channels).map(|c| gammas[c] * deviations[c]).collect();
        // For an element of a channel: whether ReLU let it through, and its normalised value.
        let element = move |x: f64, c: usize| {
            let scale = gammas[c] as f32 * deviations[c] as f32;
            let passes = !is_blocked(x as f32 - means[c] as f32, scale, shifts[c] as f32);
            (f64::from(u8::from(passes)), (x - means[c]) * deviations[c])
        };

        let mut daffine = vec![0.0; 2 * channels];
        let mut reaching = vec![0.0; norm.rows * channels];
        for index in 0..pooled.out_pixels() * channels {
            let c = index % channels;
            let (passes, normalised) = element(chosen(index), c);
            daffine[c] += passes * dy(index) * normalised;
            daffine[channels + c] += passes * dy(index);
            if let Some(source) = pooled.source(index, winners(index) as usize) {
                reaching[source] += dy(index);
            }
        }
        let averages: Vec<f64> = daffine.iter().map(|sum| sum / norm.rows as f64).collect();
        let dx = formula(move |index| {
            let c = index % channels;
            let (passes, normalised) = element(x(index), c);
            scales[c] * (passes * reaching[index] - averages[channels + c] - normalised * averages[c])
        });
        vec![dx, table(daffine)]
    }

    fn domain(&self, input: usize) -> Domain {
        match input {
            3 => Domain::Positive,
            5 => Domain::Below(9),
            _ => Domain::Signed(1.0),
        }
    }
}
