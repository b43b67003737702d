//! Contact sheets, for judging many chips at a glance.

use super::Chip;
use crate::Result;
use crate::data::letterbox;
pub use crate::files::write_png;
use image::RgbImage;
use std::path::Path;

const CELL: u32 = 160;
const GAP: u32 = 4;

pub fn thumbnail(image: &RgbImage) -> RgbImage {
    RgbImage::from_raw(CELL, CELL, letterbox(image, CELL as usize)).expect("a letterbox is square")
}

/// A thumbnail with the mask tinted red.
pub fn masked_thumbnail(Chip { image, mask }: &Chip) -> RgbImage {
    let mut tinted = image.clone();
    for (pixel, _) in tinted.pixels_mut().zip(mask.iter()).filter(|&(_, &ship)| ship > 0) {
        pixel.0 = [128 + pixel[0] / 2, pixel[1] / 2, pixel[2] / 2];
    }
    thumbnail(&tinted)
}

/// Writes a contact sheet from rows of [`thumbnail`]s.
pub fn write_sheet(path: &Path, rows: &[Vec<RgbImage>]) -> Result<()> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let offset = |cells: usize| cells as u32 * (CELL + GAP) + GAP;
    let mut sheet = RgbImage::new(offset(columns), offset(rows.len()));
    for (y, row) in rows.iter().enumerate() {
        for (x, cell) in row.iter().enumerate() {
            image::imageops::replace(&mut sheet, cell, offset(x).into(), offset(y).into());
        }
    }
    write_png(path, &sheet)
}
