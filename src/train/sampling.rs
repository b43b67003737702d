//! Which images an epoch shows, and in what order.

use crate::data::Sample;
use crate::engine::random::Stream;
use std::collections::HashMap;

/// As many images as `samples` has, shuffled. An image's weight is the size of its class to the power `-balance`, so 0
/// shows each once and 1 shows each class equally. Each comes as often as its weight says, to within one.
pub fn epoch_order(samples: &[Sample], balance: f64, stream: Stream) -> Vec<Sample> {
    let mut order = samples.to_vec();
    stream.shuffle(&mut order);
    if balance == 0.0 {
        return order;
    }
    let mut class_sizes = HashMap::new();
    samples.iter().for_each(|sample| *class_sizes.entry(sample.label).or_insert(0.0_f64) += 1.0);
    let weight = |sample: &Sample| class_sizes[&sample.label].powf(-balance);
    let scale = order.len() as f64 / order.iter().map(weight).sum::<f64>();
    let mut drawn = Vec::new();
    let mut due = 0.5;
    for sample in &order {
        due += scale * weight(sample);
        drawn.resize(due as usize, sample.clone());
    }
    stream.branch(1).shuffle(&mut drawn);
    drawn
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn balance_evens_out_the_classes_and_keeps_the_length() {
        let samples: Vec<Sample> =
            (0..100).map(|index| Sample { path: index.to_string().into(), label: usize::from(index < 10) }).collect();
        for (balance, expected) in [(0.0, 10), (0.5, 25), (1.0, 50)] {
            let epochs: Vec<_> = (0..50).map(|epoch| epoch_order(&samples, balance, Stream::new(epoch))).collect();
            let rare = epochs.iter().flatten().filter(|sample| sample.label == 1).count();
            assert!(epochs.iter().all(|epoch| epoch.len() == 100) && rare.abs_diff(50 * expected) < 25, "{rare}");
        }
    }
}
