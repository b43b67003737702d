//! Mixup (Zhang et al. 2018), on the bytes of a batch before it is augmented, so that both views show the same blend.

use super::Settings;
use crate::engine::random::Stream;

/// The last steps of a run see only whole images, as inference will.
const MIXED_FRACTION: f64 = 0.9;

/// The larger of a draw from Beta(α, α) and 1 less it, by Jöhnk's method.
fn larger_share(alpha: f64, stream: Stream) -> f32 {
    // As logarithms, the powers of a small α do not underflow.
    let draw = |index: usize| (1.0 - f64::from(stream.uniform(index))).ln() / alpha;
    let mut pairs = (0..).map(|pair| [draw(2 * pair), draw(2 * pair + 1)]);
    let [a, b] = pairs.find(|[a, b]| a.exp() + b.exp() <= 1.0).unwrap_or_default();
    (1.0 / (1.0 + (-(a - b).abs()).exp())) as f32
}

/// The share of each image that is its own, at this one of a run's `steps`.
pub fn own_share(settings: &Settings, step: u64, steps: u64) -> f32 {
    if settings.mixup == 0.0 || step as f64 >= MIXED_FRACTION * steps as f64 {
        return 1.0;
    }
    larger_share(settings.mixup, Stream::new(settings.seed.into()).named("mixup").branch(step))
}

/// Blends each of a batch's `count` chips with the next, and the last with the first.
pub fn blend(chips: Vec<u8>, count: usize, own_share: f32) -> Vec<u8> {
    if own_share == 1.0 {
        return chips;
    }
    let mut blended = chips.clone();
    blended.rotate_left(chips.len() / count);
    for (other, own) in blended.iter_mut().zip(chips) {
        *other = (f32::from(*other) + own_share * (f32::from(own) - f32::from(*other)) + 0.5) as u8;
    }
    blended
}

#[cfg(test)]
mod tests {
    use super::{Stream, blend, larger_share};

    #[test]
    fn the_shares_have_the_variance_of_the_beta_distribution() {
        for alpha in [1e-3, 0.4, 1.0] {
            let squares = (0..20_000).map(|step| (f64::from(larger_share(alpha, Stream::new(step))) - 0.5).powi(2));
            assert!((squares.sum::<f64>() / 20_000.0 - 0.25 / (2.0 * alpha + 1.0)).abs() < 3e-3, "{alpha}");
        }
    }

    #[test]
    fn each_chip_is_blended_with_the_next() {
        assert_eq!(blend(vec![0, 4, 100, 104, 200, 255], 3, 0.75), [25, 29, 125, 142, 150, 192]);
    }
}
