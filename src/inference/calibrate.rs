//! Finds the scales at which a model's activations lose least as bytes.

use crate::Result;
use crate::engine::{DType, Program, Spec, Tape};
use crate::models::{ActivationScales, Classifier};

/// A magnitude's bin is its exponent and the first six bits of its fraction.
const DROPPED_BITS: u32 = 17;

struct Histogram(Vec<u64>);

impl Histogram {
    fn new() -> Self {
        Self(vec![0; 1 << (31 - DROPPED_BITS)])
    }

    fn add(&mut self, values: &[f32]) {
        values.iter().for_each(|value| self.0[(value.abs().to_bits() >> DROPPED_BITS) as usize] += 1);
    }

    /// The scale with the least squared error, from rounding and from clipping at `levels` of them.
    fn best_scale(&self, levels: f64) -> f32 {
        let middle = |bin: usize| f64::from(f32::from_bits((2 * bin as u32 + 1) << (DROPPED_BITS - 1)));
        let filled = self.0.iter().enumerate().filter(|&(_, &count)| count > 0);
        let bins: Vec<(f64, f64)> = filled.map(|(bin, &count)| (middle(bin), count as f64)).collect();
        let error = |limit: f64| -> f64 {
            let rounding = (limit / levels).powi(2) / 12.0;
            let of_one = |value: f64| if value > limit { (value - limit).powi(2) } else { rounding.min(value * value) };
            bins.iter().map(|&(value, count)| count * of_one(value)).sum()
        };
        let best =
            bins.iter().rev().take(512).map(|&(limit, _)| (error(limit), limit)).min_by(|a, b| a.0.total_cmp(&b.0));
        // A layer that only ever gave zeros can have any scale.
        (best.map_or(0.0, |(_, limit)| limit / levels) as f32).max(1e-6)
    }
}

/// Runs the backbone in f32 on each letterboxed chip.
pub fn calibrate(model: &Classifier, chips: impl Iterator<Item = Result<Vec<u8>>>) -> Result<ActivationScales> {
    let mut tape = Tape::new();
    let size = model.architecture().size;
    let pixels = tape.input(Spec::new(DType::U8, &[1, size, size, 3]));
    let views = tape.views(pixels, None, model.normalisation(), DType::F32)?;
    let mut layers = Vec::new();
    for activation in model.activations(&mut tape, views)? {
        tape.output(activation.tensor);
        layers.push((tape.spec(activation.tensor).elements(), activation, Histogram::new()));
    }
    let mut program = Program::new(model.device(), tape)?;
    let mut values = Vec::new();
    for chip in chips {
        program.write(pixels, &chip?)?;
        program.run()?;
        for (length, activation, histogram) in &mut layers {
            values.resize(*length, 0.0);
            program.read(activation.tensor, &mut values)?;
            histogram.add(&values);
        }
    }
    Ok(layers
        .into_iter()
        .map(|(_, activation, histogram)| {
            (activation.layer, histogram.best_scale(if activation.signed { 127.0 } else { 255.0 }))
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::Histogram;

    #[test]
    fn a_lone_outlier_is_clipped_and_an_even_spread_is_not() {
        let mut histogram = Histogram::new();
        histogram.add(&(0..4_000_000).map(|index| index as f32 / 4e6).collect::<Vec<_>>());
        assert!((0.98..1.01).contains(&(255.0 * histogram.best_scale(255.0))));
        histogram.add(&[3.0]);
        assert!(255.0 * histogram.best_scale(255.0) < 1.01);
    }
}
