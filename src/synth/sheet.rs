//! A contact sheet, for judging many chips at a glance.

use crate::data::letterbox;
use image::RgbImage;

const CELL: u32 = 160;
const GAP: u32 = 4;

pub fn thumbnail(image: &RgbImage) -> RgbImage {
    RgbImage::from_raw(CELL, CELL, letterbox(image, CELL as usize)).expect("a letterbox is square")
}

/// From rows of [`thumbnail`]s.
pub fn contact_sheet(rows: &[Vec<RgbImage>]) -> RgbImage {
    let (columns, offset) =
        (rows.iter().map(Vec::len).max().unwrap_or(0), |cells: usize| cells as u32 * (CELL + GAP) + GAP);
    let mut sheet = RgbImage::new(offset(columns), offset(rows.len()));
    for (y, row) in rows.iter().enumerate() {
        for (x, cell) in row.iter().enumerate() {
            image::imageops::replace(&mut sheet, cell, offset(x).into(), offset(y).into());
        }
    }
    sheet
}
