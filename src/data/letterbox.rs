//! Scaling decoded pictures, by the routine that the engine uses on raw frames.

use crate::engine::device::cpu::math::row;
use crate::engine::ops::crop::{Levels, Pixels, Resize, SampleType};
use image::RgbImage;

/// Scales `image` to fit `size` × `size` and centres it on black.
pub fn letterbox(image: &RgbImage, size: usize) -> Vec<u8> {
    let mut chip = vec![0; 3 * size * size];
    let [width, height] = sides(image);
    let bytes = image.as_raw();
    let sample = SampleType::U8;
    let pixels = Pixels {
        bytes,
        width,
        height,
        stride: 3 * width,
        sample,
        channels: 3,
        colours: [0, 1, 2],
        alpha: None,
        mask: None,
    };
    if let Some(toned) = pixels.toned(Levels::default()) {
        toned.letterbox(
            size,
            &mut chip,
            &mut vec![0; Resize { source: [width, height], target: [size; 2] }.scratch_words()],
        );
    }
    chip
}

/// Scales `image`, which is not empty, to exactly this width and height.
pub fn resize(image: &RgbImage, target: [usize; 2]) -> Vec<u8> {
    let resize = Resize { source: sides(image), target };
    let mut scaled = vec![0; 3 * target[0] * target[1]];
    let read = |y, line: &mut [u8]| line.copy_from_slice(row(image.as_raw(), y, line.len()));
    resize.run(read, &mut scaled, 3 * target[0], &mut vec![0; resize.scratch_words()]);
    scaled
}

fn sides(image: &RgbImage) -> [usize; 2] {
    [image.width(), image.height()].map(|side| side as usize)
}
