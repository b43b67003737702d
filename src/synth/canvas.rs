//! Between a chip of any size and the square that a network works on.
//!
//! A chip is stretched to the square by area, so no part of it is padding and the smallest ship keeps some weight. What
//! the network finds is then interpolated onto the chip's own pixels.

use crate::engine::device::cpu::math::to_byte;
use crate::engine::ops::crop::oriented;
use image::{GrayImage, RgbImage};

/// A picture, and the mask of its ship.
#[derive(Clone)]
pub struct Chip {
    pub image: RgbImage,
    /// 255 on the ship, and 0 elsewhere.
    pub mask: GrayImage,
}

/// A chip as a network sees it: square, and in floats.
#[derive(Clone)]
pub struct Canvas {
    pub side: usize,
    /// Each runs from −1 to 1.
    pub colours: Vec<[f32; 3]>,
    /// The share of each pixel that is ship.
    pub mask: Vec<f32>,
}

/// Which cells of `side` each of `length` pixels overlaps, and by how much, where a cell measures `length`.
fn overlaps(length: usize, side: usize) -> Vec<(usize, usize, u64)> {
    let of_pixel = |pixel: usize| {
        let start = pixel * side;
        let end = (pixel + 1) * side;
        let overlap =
            move |cell: usize| (pixel, cell, (end.min((cell + 1) * length) - start.max(cell * length)) as u64);
        (start / length..end.div_ceil(length)).map(overlap)
    };
    (0..length).flat_map(of_pixel).collect()
}

/// The two cells of `side` around the centre of each of `length` pixels, and their weights.
fn neighbours(length: usize, side: usize) -> Vec<[(usize, f32); 2]> {
    let around = |pixel: usize| {
        let place = ((pixel as f64 + 0.5) * side as f64 / length as f64 - 0.5).clamp(0.0, (side - 1) as f64);
        [(place as usize, 1.0 - place.fract() as f32), (place.ceil() as usize, place.fract() as f32)]
    };
    (0..length).map(around).collect()
}

/// Calls `visit(pixel, cells)` with the four cells around each pixel of an image, and their weights.
fn for_each_pixel((width, height): (u32, u32), side: usize, mut visit: impl FnMut(usize, [(usize, f32); 4])) {
    let columns = neighbours(width as usize, side);
    for (y, rows) in neighbours(height as usize, side).into_iter().enumerate() {
        for (x, columns) in columns.iter().enumerate() {
            let cell = |at: usize| (rows[at / 2].0 * side + columns[at % 2].0, rows[at / 2].1 * columns[at % 2].1);
            visit(y * width as usize + x, std::array::from_fn(cell));
        }
    }
}

impl Chip {
    pub fn unmasked(image: RgbImage) -> Self {
        Self { mask: GrayImage::new(image.width(), image.height()), image }
    }
}

impl Canvas {
    /// The sums are whole numbers, so a cell that is all ship is exactly 1.
    pub fn of(Chip { image, mask }: &Chip, side: usize) -> Self {
        let width = image.width() as usize;
        let height = image.height() as usize;
        let columns = overlaps(width, side);
        let mut sums = vec![[0_u64; 4]; side * side];
        let mut line = vec![[0_u64; 4]; side];
        for rows in overlaps(height, side).chunk_by(|a, b| a.0 == b.0) {
            let colours = &image.as_chunks::<3>().0[rows[0].0 * width..];
            let ship = &mask.as_raw()[rows[0].0 * width..];
            line.fill([0; 4]);
            for &(x, cell, overlap) in &columns {
                let values = [colours[x][0], colours[x][1], colours[x][2], ship[x]];
                (0..4).for_each(|c| line[cell][c] += overlap * u64::from(values[c]));
            }
            for &(_, row, overlap) in rows {
                let pairs = sums[row * side..].as_flattened_mut().iter_mut().zip(line.as_flattened());
                pairs.for_each(|(sum, part)| *sum += overlap * part);
            }
        }
        let share = |sum: u64| (sum as f64 / (255 * width * height) as f64) as f32;
        let colours = sums.iter().map(|sums| [0, 1, 2].map(|c| 2.0 * share(sums[c]) - 1.0)).collect();
        Self { side, colours, mask: sums.iter().map(|sums| share(sums[3])).collect() }
    }

    /// One of its eight flips and quarter turns.
    pub fn turned(&self, view: usize) -> Self {
        let sources = (0..self.mask.len()).map(|pixel| oriented(pixel, self.side, view));
        let (colours, mask) = sources.map(|source| (self.colours[source], self.mask[source])).unzip();
        Self { side: self.side, colours, mask }
    }

    /// The share of each pixel that is ship, or with `on_ship` false, that is not.
    pub fn region(&self, on_ship: bool) -> Vec<f32> {
        self.mask.iter().map(|&share| if on_ship { share } else { 1.0 - share }).collect()
    }

    /// The chip with a `change`, three gains and three offsets for each cell, made to one of its regions. The pixels of
    /// the other region are never written.
    pub fn retouch(&self, chip: &Chip, on_ship: bool, change: &[[f32; 6]]) -> RgbImage {
        let region = self.region(on_ship);
        let mut image = chip.image.clone();
        let pixels = image.as_chunks_mut::<3>().0;
        for_each_pixel(chip.image.dimensions(), self.side, |pixel, cells| {
            if (chip.mask.as_raw()[pixel] > 0) == on_ship {
                // A cell outside the region was never trained, so it has no say.
                let cells = cells.map(|(cell, weight)| (change[cell], weight * region[cell]));
                let total = cells.iter().map(|cell| cell.1).sum::<f32>().max(f32::MIN_POSITIVE);
                let mixed = |at: usize| cells.iter().map(|(change, weight)| change[at] * weight).sum::<f32>() / total;
                for (c, byte) in pixels[pixel].iter_mut().enumerate() {
                    let level = f32::from(*byte);
                    *byte = to_byte(level + mixed(c) * (level - 127.5) + mixed(3 + c) * 127.5);
                }
            }
        });
        image
    }

    /// The mask of an image of these `dimensions`, from the share of each cell that is ship.
    pub fn outline(&self, dimensions: (u32, u32), shares: &[f32]) -> GrayImage {
        let mut mask = GrayImage::new(dimensions.0, dimensions.1);
        let pixels: &mut [u8] = &mut mask;
        for_each_pixel(dimensions, self.side, |pixel, cells| {
            pixels[pixel] =
                255 * u8::from(cells.iter().map(|&(cell, weight)| weight * shares[cell]).sum::<f32>() > 0.5);
        });
        mask
    }
}
