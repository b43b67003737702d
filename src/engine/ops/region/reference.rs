use super::{RegionPool, RegionPoolGrad};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

fn mean(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).sum::<f64>() / count as f64
}

impl Reference for RegionPool {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { batch, positions, maps, channels, .. } = *self;
        let attention = &inputs[0];
        let noise = &inputs[2];
        let strength = |n: usize, m: usize| mean(positions, |p| attention((n * positions + p) * maps + m));
        let fake = |pixel: usize| mean(maps, |m| 2.0 * noise(pixel * maps + m) * strength(pixel / positions, m));
        let fake = table((0..batch * positions).map(fake).collect());

        let attention = attention.clone();
        let trunk = inputs[1].clone();
        let regions = formula(move |i| {
            let n = i / (maps * channels);
            let m = i / channels % maps;
            let c = i % channels;
            mean(positions, |p| attention((n * positions + p) * maps + m) * trunk((n * positions + p) * channels + c))
        });
        let region = regions.clone();
        let local = formula(move |i| mean(maps, |m| region((i / channels * maps + m) * channels + i % channels)));
        let real = local.clone();
        let weights = fake.clone();
        let trunk = inputs[1].clone();
        let effect = formula(move |i| {
            let first = i / channels * positions;
            real(i) - mean(positions, |p| weights(first + p) * trunk((first + p) * channels + i % channels))
        });
        vec![regions, local, effect, fake]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 1 { Domain::Signed(1.0) } else { Domain::Positive }
    }
}

impl Reference for RegionPoolGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let RegionPool { positions, maps, channels, .. } = self.0;
        let [attention, trunk, fake, dregions, dlocal, deffect] = std::array::from_fn(|index| inputs[index].clone());
        let dfake = deffect.clone();
        // Everything that reaches a region, for each of its positions.
        let reaching = move |pixel: usize, m: usize, c: usize| {
            let n = pixel / positions;
            let i = pixel / positions * channels + c;
            (dregions((n * maps + m) * channels + c) + (dlocal(i) + deffect(i)) / maps as f64) / positions as f64
        };
        let reaching_too = reaching.clone();
        vec![
            formula(move |i| {
                (0..channels).map(|c| reaching(i / maps, i % maps, c) * trunk(i / maps * channels + c)).sum()
            }),
            formula(move |i| {
                let pixel = i / channels;
                let c = i % channels;
                let real: f64 = (0..maps).map(|m| reaching_too(pixel, m, c) * attention(pixel * maps + m)).sum();
                real - fake(pixel) * dfake(pixel / positions * channels + c) / positions as f64
            }),
        ]
    }
}
