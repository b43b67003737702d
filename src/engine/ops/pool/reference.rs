use super::{FrozenMaxPool, MaxPool, MaxPoolGrad, MeanPool, MeanPoolGrad, Pooled};
use crate::engine::tape::{Domain, Reference, Values, formula};

impl Pooled {
    /// The input element that an output element meets under a tap, unless that is padding.
    fn source(&self, index: usize, tap: usize) -> Option<usize> {
        let pixel = index / self.channels;
        let c = index % self.channels;
        let row = pixel / self.out_width();
        let x = pixel % self.out_width();
        let y = (row % self.out_height() * 2 + tap / 3).checked_sub(1).filter(|&y| y < self.height)?;
        let x = (x * 2 + tap % 3).checked_sub(1).filter(|&x| x < self.width)?;
        Some(((row / self.out_height() * self.height + y) * self.width + x) * self.channels + c)
    }
}

impl Reference for MaxPool {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let pooled = self.0;
        let x = inputs[0].clone();
        let best = move |index| {
            let candidates = (0..9).filter_map(|tap| Some((x(pooled.source(index, tap)?), tap as f64)));
            candidates.fold((f64::NEG_INFINITY, 4.0), |best, next| if next.0 > best.0 { next } else { best })
        };
        let winner = best.clone();
        vec![formula(move |index| best(index).0), formula(move |index| winner(index).1)]
    }
}

impl Reference for FrozenMaxPool {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        MaxPool(self.0).reference(inputs)[..1].to_vec()
    }
}

impl Reference for MaxPoolGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let p = self.0;
        let dy = inputs[0].clone();
        let winners = inputs[1].clone();
        vec![formula(move |index| {
            let image = index / (p.positions() * p.channels);
            let c = index % p.channels;
            let y = index / p.channels / p.width % p.height;
            let x = index / p.channels % p.width;
            let mut sum = 0.0;
            for out_y in y / 2..p.out_height().min(y / 2 + 2) {
                for out_x in x / 2..p.out_width().min(x / 2 + 2) {
                    let out = ((image * p.out_height() + out_y) * p.out_width() + out_x) * p.channels + c;
                    if p.source(out, winners(out) as usize) == Some(index) {
                        sum += dy(out);
                    }
                }
            }
            sum
        })]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 1 { Domain::Below(9) } else { Domain::Signed(1.0) }
    }
}

impl Reference for MeanPool {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let positions = self.0.positions();
        let channels = self.0.channels;
        let x = inputs[0].clone();
        vec![formula(move |i| {
            (0..positions).map(|p| x((i / channels * positions + p) * channels + i % channels)).sum::<f64>()
                / positions as f64
        })]
    }
}

impl Reference for MeanPoolGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let positions = self.0.positions();
        let channels = self.0.channels;
        let dy = inputs[0].clone();
        vec![formula(move |i| dy(i / (positions * channels) * channels + i % channels) / positions as f64)]
    }
}
