//! Antialiased bilinear scaling. The arithmetic is that of Pillow, which the PyTorch reference uses. Pillow 13 takes
//! the two axes of a tall picture in the other order, which can change a byte by one.

use image::RgbImage;

const FRACTION_BITS: u32 = 22;

/// Scales `image` to fit `size` × `size` and centres it on black.
pub fn letterbox(image: &RgbImage, size: usize) -> Vec<u8> {
    let sides = [image.width(), image.height()].map(|side| side as usize);
    let longest = sides[0].max(sides[1]).max(1);
    let [width, height] = sides.map(|side| ((2 * side * size + longest) / (2 * longest)).max(1));
    let mut chip = vec![0; 3 * size * size];
    let corner = 3 * ((size - height) / 2 * size + (size - width) / 2);
    resize(image, [width, height], &mut chip[corner..], 3 * size);
    chip
}

/// Writes the scaled rows of `image` into `target`, `stride` bytes apart.
pub(super) fn resize(image: &RgbImage, [width, height]: [usize; 2], target: &mut [u8], stride: usize) {
    if image.is_empty() {
        return;
    }
    let columns: Vec<_> = (0..width).map(|x| weights(x, image.width() as usize, width)).collect();
    let mut narrowed = Vec::with_capacity(3 * width * image.height() as usize);
    for line in image.as_chunks::<3>().0.chunks_exact(image.width() as usize) {
        for (first, weights) in &columns {
            let mut sums = [0; 3];
            for (pixel, weight) in line[*first..].iter().zip(weights) {
                (0..3).for_each(|c| sums[c] += u32::from(pixel[c]) * weight);
            }
            narrowed.extend(sums.map(to_byte));
        }
    }
    let mut sums = vec![0; 3 * width];
    for (y, line) in target.chunks_mut(stride).take(height).enumerate() {
        let (first, weights) = weights(y, image.height() as usize, height);
        sums.fill(0);
        for (source, weight) in narrowed.chunks_exact(3 * width).skip(first).zip(weights) {
            sums.iter_mut().zip(source).for_each(|(sum, &value)| *sum += u32::from(value) * weight);
        }
        line.iter_mut().zip(&sums).for_each(|(byte, &sum)| *byte = to_byte(sum));
    }
}

fn to_byte(sum: u32) -> u8 {
    ((sum + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS).min(255) as u8
}

/// The first source position under a target position, and the fixed-point weights from there on.
fn weights(position: usize, source_side: usize, target_side: usize) -> (usize, Vec<u32>) {
    let scale = source_side as f64 / target_side as f64;
    let (centre, radius) = ((position as f64 + 0.5) * scale, scale.max(1.0));
    let covered = (centre - radius + 0.5) as usize..source_side.min((centre + radius + 0.5) as usize);
    let tent = |source: usize| (1.0 - ((source as f64 - centre + 0.5) * radius.recip()).abs()).max(0.0);
    let total: f64 = covered.clone().map(tent).sum();
    (covered.start, covered.map(|source| (tent(source) / total * f64::from(1 << FRACTION_BITS) + 0.5) as u32).collect())
}
