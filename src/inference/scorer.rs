//! From logits and an embedding to an answer: calibrated probabilities, and how unlike the known classes a ship is.

use crate::Result;
use crate::engine::device::cpu::math::dot;
use crate::models::{Calibration, Classifier};

/// With fewer held-out images, a calibration would be noise.
pub const LEAST_TO_CALIBRATE: usize = 20;
/// The share of known ships whose novelty is under the threshold.
const KNOWN_SHARE: f64 = 0.95;

/// Turns a model's raw outputs into probabilities and a novelty.
#[derive(Clone)]
pub struct Scorer {
    calibration: Option<Calibration>,
    /// Of unit length. A linear head has none.
    proxies: Vec<Vec<f32>>,
}

/// The likeliest class of one image, and how unlike every class it is.
#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    pub class: usize,
    pub novelty: f32,
    /// `None` for a model that has not been calibrated.
    pub is_novel: Option<bool>,
}

/// Writes the softmax of `logits / temperature`.
pub fn softmax(logits: &[f32], temperature: f32, probabilities: &mut [f32]) {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    probabilities.iter_mut().zip(logits).for_each(|(share, logit)| *share = ((logit - largest) / temperature).exp());
    let total: f32 = probabilities.iter().sum();
    probabilities.iter_mut().for_each(|share| *share /= total);
}

/// The first of the largest.
pub fn best(scores: &[f32]) -> usize {
    (0..scores.len()).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0)
}

impl Scorer {
    pub fn of(model: &Classifier) -> Result<Self> {
        let unit = |proxy: &[f32]| proxy.iter().map(|value| value / dot(proxy, proxy).sqrt().max(1e-12)).collect();
        let proxies = model.proxies()?.chunks_exact(model.embedding_length()).map(unit).collect();
        Ok(Self { calibration: model.architecture().calibration, proxies })
    }

    pub fn temperature(&self) -> f32 {
        self.calibration.map_or(1.0, |calibration| calibration.temperature)
    }

    /// For logits that have been divided by the temperature already.
    pub fn untempered(self) -> Self {
        Self {
            calibration: self.calibration.map(|calibration| Calibration { temperature: 1.0, ..calibration }),
            ..self
        }
    }

    /// Fills `probabilities`, and allocates nothing.
    pub fn score(&self, logits: &[f32], embedding: &[f32], probabilities: &mut [f32]) -> Prediction {
        softmax(logits, self.temperature(), probabilities);
        let class = best(logits);
        let length = dot(embedding, embedding).sqrt().max(1e-12);
        let nearest = self.proxies.iter().map(|proxy| dot(proxy, embedding) / length).reduce(f32::max);
        let novelty = (1.0 - nearest.unwrap_or(probabilities[class])).clamp(0.0, 1.0);
        Prediction {
            class,
            novelty,
            is_novel: self.calibration.map(|calibration| novelty > calibration.novelty_threshold),
        }
    }

    /// From the rows of logits and embeddings of held-out images, and their true classes.
    pub fn calibrate(self, logits: &[f32], embeddings: &[f32], labels: &[usize]) -> Option<Calibration> {
        if labels.len() < LEAST_TO_CALIBRATE {
            return None;
        }
        let classes = logits.len() / labels.len();
        let temperature = best_temperature(logits, labels);
        let scorer = Self { calibration: Some(Calibration { temperature, novelty_threshold: 0.0 }), ..self };
        let rows = logits.chunks_exact(classes).zip(embeddings.chunks_exact(embeddings.len() / labels.len()));
        let mut novelties: Vec<f32> =
            rows.map(|(logits, embedding)| scorer.score(logits, embedding, &mut vec![0.0; classes]).novelty).collect();
        novelties.sort_by(f32::total_cmp);
        Some(Calibration {
            temperature,
            novelty_threshold: novelties[(KNOWN_SHARE * labels.len() as f64).ceil() as usize - 1],
        })
    }
}

/// The one with the least cross-entropy. As in Platt's method each label is doubted a little, or a set without
/// mistakes would drive it to zero.
fn best_temperature(logits: &[f32], labels: &[usize]) -> f32 {
    let classes = logits.len() / labels.len();
    let doubt = 1.0 / (labels.len() + 2) as f64;
    let cross_entropy = |temperature: f64| -> f64 {
        let of_one = |(logits, &label): (&[f32], &usize)| {
            let scaled: Vec<f64> =
                logits.iter().map(|logit| f64::from(logit - logits[best(logits)]) / temperature).collect();
            let expected = (1.0 - doubt) * scaled[label] + doubt * scaled.iter().sum::<f64>() / classes as f64;
            scaled.iter().map(|logit| logit.exp()).sum::<f64>().ln() - expected
        };
        logits.chunks_exact(classes).zip(labels).map(of_one).sum()
    };
    // It has one minimum, so the higher end's third can be dropped each time.
    let mut low = 0.1;
    let mut high = 10.0;
    for _ in 0..30 {
        let left = low + (high - low) / 3.0;
        let right = high - (high - low) / 3.0;
        if cross_entropy(left) < cross_entropy(right) { high = right } else { low = left }
    }
    low as f32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::random::Stream;

    #[test]
    fn the_temperature_that_made_the_labels_is_found_again() {
        let logits: Vec<f32> = (0..20_000).map(|index| 6.0 * Stream::new(0).symmetric(index)).collect();
        for temperature in [0.5, 2.0] {
            let draw = |(index, logits): (usize, &[f32])| {
                let mut shares = [0.0; 4];
                softmax(logits, temperature, &mut shares);
                (1..4).filter(|&class| shares[..class].iter().sum::<f32>() < Stream::new(1).uniform(index)).count()
            };
            let labels: Vec<usize> = logits.chunks(4).enumerate().map(draw).collect();
            assert!((best_temperature(&logits, &labels) / temperature - 1.0).abs() < 0.08);
        }
    }

    #[test]
    fn one_known_ship_in_twenty_is_over_the_threshold() {
        let scorer = Scorer { calibration: None, proxies: vec![vec![1.0, 0.0]] };
        let embeddings: Vec<[f32; 2]> = (0..100).map(|index| [1.0, index as f32 / 50.0]).collect();
        let calibration = scorer.clone().calibrate(&[3.0, 0.0].repeat(100), embeddings.as_flattened(), &[0; 100]);
        assert!(
            calibration.unwrap().temperature > 0.3
                && scorer.clone().calibrate(&[3.0, 0.0], &[1.0, 0.0], &[0]).is_none()
        );
        let scorer = Scorer { calibration, ..scorer };
        let novel = embeddings
            .iter()
            .filter(|embedding| scorer.score(&[3.0, 0.0], *embedding, &mut [0.0; 2]).is_novel == Some(true));
        assert_eq!(novel.count(), 5);
    }
}
