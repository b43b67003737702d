use super::{MaxPool, MeanPool, MeanPoolGrad, Pooled};
use crate::engine::tape::{Reference, Values, formula};

impl Pooled {
    /// The input element that an output element meets under a tap, unless that is padding.
    pub(in crate::engine::ops) fn source(&self, index: usize, tap: usize) -> Option<usize> {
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
        vec![formula(move |index| {
            (0..9).filter_map(|tap| Some(x(pooled.source(index, tap)?))).fold(f64::NEG_INFINITY, f64::max)
        })]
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
