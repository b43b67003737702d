//! Attention, drawn over the chip that it is of.

use crate::data::resize;
use image::{Rgb, RgbImage};

/// The chip in grey, turning through red to yellow as one `map`, or the sum of all, rises from zero to its largest value.
/// `attention` is `[side][side][maps]`.
pub fn overlay(chip: &RgbImage, attention: &[f32], [side, maps]: [usize; 2], map: Option<usize>) -> RgbImage {
    let values: Vec<f32> =
        attention.chunks_exact(maps).map(|all| map.map_or_else(|| all.iter().sum(), |map| all[map])).collect();
    let side = side as u32;
    let largest = values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let coarse =
        RgbImage::from_fn(side, side, |x, y| Rgb([(255.0 * values[(y * side + x) as usize] / largest) as u8; 3]));
    let smooth = resize(&coarse, [chip.width(), chip.height()].map(|side| side as usize));
    RgbImage::from_fn(chip.width(), chip.height(), |x, y| {
        let heat = f32::from(smooth[3 * (y * chip.width() + x) as usize]) / 255.0;
        let grey = chip.get_pixel(x, y).0.map(f32::from).iter().sum::<f32>() / 3.0;
        Rgb([255.0, 230.0 * heat * heat, 0.0].map(|tint| (grey + 0.55 * heat * (tint - grey)) as u8))
    })
}
