//! How near a picture is to the truth, and the plain colour transfer that a harmonizer has to beat.

use crate::engine::device::cpu::math::to_byte;
use crate::synth::Chip;
use image::{GrayImage, RgbImage};

/// Keeps the PSNR of an exact picture finite, at 88 dB.
const LEAST_MSE: f64 = 1e-4;

/// The PSNR, the mean squared error and that of the foreground alone, in levels of 255.
pub fn fidelity(image: &RgbImage, truth: &Chip) -> [f64; 3] {
    let mut all = 0;
    let mut inside = 0;
    let mut area = 0;
    for ((found, real), &ship) in image.pixels().zip(truth.image.pixels()).zip(truth.mask.iter()) {
        let error = (0..3).map(|c| u64::from(found[c].abs_diff(real[c])).pow(2)).sum::<u64>();
        let ship = u64::from(ship > 0);
        all += error;
        inside += ship * error;
        area += ship;
    }
    let mse = all as f64 / image.len() as f64;
    [10.0 * (255.0 * 255.0 / mse.max(LEAST_MSE)).log10(), mse, inside as f64 / (3 * area).max(1) as f64]
}

/// Intersection over union, which is 1 for two empty masks.
pub fn overlap(a: &GrayImage, b: &GrayImage) -> f64 {
    let count = |both: fn(bool, bool) -> bool| a.iter().zip(b.iter()).filter(|&(&a, &b)| both(a > 0, b > 0)).count();
    let either = count(|a, b| a || b);
    if either == 0 { 1.0 } else { count(|a, b| a && b) as f64 / either as f64 }
}

/// Gives each channel of the foreground the mean and the variance of the background's.
pub fn colour_transfer(Chip { image, mask }: &Chip) -> RgbImage {
    let mut transferred = image.clone();
    for c in 0..3 {
        let mut sums = [[0.0; 3]; 2];
        for (pixel, &ship) in image.pixels().zip(mask.iter()) {
            let sums = &mut sums[usize::from(ship > 0)];
            let level = f64::from(pixel[c]);
            *sums = [sums[0] + 1.0, sums[1] + level, sums[2] + level * level];
        }
        let [(to, spread), (from, own)] =
            sums.map(|[count, sum, squares]| (sum / count, (squares / count - (sum / count).powi(2)).max(1e-6).sqrt()));
        for (pixel, _) in transferred.pixels_mut().zip(mask.iter()).filter(|&(_, &ship)| ship > 0 && to.is_finite()) {
            pixel[c] = to_byte(((f64::from(pixel[c]) - from) / own * spread + to) as f32);
        }
    }
    transferred
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(levels: [u8; 4]) -> RgbImage {
        RgbImage::from_fn(4, 1, |x, _| [levels[x as usize]; 3].into())
    }

    #[test]
    fn the_measures_match_a_worked_example() {
        let mask = |levels: [u8; 4]| GrayImage::from_raw(4, 1, levels.into()).unwrap();
        let truth = Chip { image: line([10, 30, 100, 200]), mask: mask([0, 0, 255, 255]) };
        let [psnr, mse, foreground] = fidelity(&line([10, 32, 106, 192]), &truth);
        assert!((psnr - 33.981).abs() < 1e-3 && (mse, foreground) == (26.0, 50.0));
        assert_eq!(colour_transfer(&truth), line([10, 30, 10, 30]));
        assert_eq!(overlap(&truth.mask, &mask([0, 255, 255, 0])), 1.0 / 3.0);
    }
}
