//! From light to the bytes of a chip: the sensor's resolution, its optics and its noise.

use super::pose::Pose;
use crate::engine::random::Stream;
use image::imageops::{FilterType, blur, resize};
use image::{Rgb32FImage, RgbImage};

pub fn capture(light: &Rgb32FImage, pose: &Pose, grain: Stream) -> RgbImage {
    let (width, height) = light.dimensions();
    let coarse = |side: u32| ((side as f32 / pose.coarseness).round() as u32).max(1);
    let focused = blur(&resize(light, coarse(width), coarse(height), FilterType::Triangle), pose.blur);
    // The sum of two uniform numbers is near enough to normal. Most of the noise is in the brightness.
    let normal = |stream: Stream, index: usize| 1.225 * (stream.symmetric(2 * index) + stream.symmetric(2 * index + 1));
    let brightness = grain.branch(0);
    let tint = grain.branch(1);
    let record = |(index, light): (usize, &f32)| {
        let noise = 0.9 * normal(brightness, index / 3) + 0.436 * normal(tint, index);
        (255.0 * light.sqrt() + pose.noise * noise + 0.5) as u8
    };
    let bytes = focused.iter().enumerate().map(record).collect();
    let recorded = RgbImage::from_raw(focused.width(), focused.height(), bytes).expect("a byte for each sample");
    resize(&recorded, width, height, FilterType::CatmullRom)
}
