//! Scaling decoded pictures, by the routine that the engine uses on raw frames.

use crate::engine::device::cpu::Isa;
use crate::engine::device::cpu::math::row;
use crate::engine::ops::crop::{Levels, Pixels, Resize, Toned, letterbox_sides};
use image::RgbImage;
use std::cell::RefCell;

/// Lends the thread's working memory. Fresh memory for each picture would cost as much in page faults as the scaling.
#[inline(always)]
fn with_scratch(resize: Resize, work: impl FnOnce(&mut [u32])) {
    thread_local!(static SCRATCH: RefCell<Vec<u32>> = RefCell::default());
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(resize.scratch_words()), 0);
        Isa::with_best_vectors(
            #[inline(always)]
            || work(scratch),
        );
    });
}

/// Scales pixels to fit a `chip` of `size` × `size`, and centres them on black.
pub(super) fn letterbox_into(toned: &Toned<'_>, size: usize, chip: &mut [u8]) {
    let source = toned.sides();
    let resize = Resize { source, target: letterbox_sides(source, size) };
    with_scratch(
        resize,
        #[inline(always)]
        |scratch| toned.letterbox(size, chip, scratch),
    );
}

/// Scales `image` to fit `size` × `size`, and centres it on black.
pub fn letterbox(image: &RgbImage, size: usize) -> Vec<u8> {
    let mut chip = vec![0; 3 * size * size];
    if let Some(toned) = Pixels::rgb(image, sides(image)).toned(Levels::default()) {
        letterbox_into(&toned, size, &mut chip);
    }
    chip
}

/// Scales `image`, which is not empty, to exactly this width and height.
pub fn resize(image: &RgbImage, target: [usize; 2]) -> Vec<u8> {
    let resize = Resize { source: sides(image), target };
    let mut scaled = vec![0; 3 * target[0] * target[1]];
    let read = |y, line: &mut [u8]| line.copy_from_slice(row(image.as_raw(), y, line.len()));
    with_scratch(
        resize,
        #[inline(always)]
        |scratch| resize.run(read, &mut scaled, 3 * target[0], scratch),
    );
    scaled
}

fn sides(image: &RgbImage) -> [usize; 2] {
    [image.width(), image.height()].map(|side| side as usize)
}
