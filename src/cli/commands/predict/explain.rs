//! `--explain`: what the network saw, and where it looked.

use super::chips::Item;
use crate::report::overlay;
use anyhow::{Context, Result};
use image::{GenericImage, ImageFormat, RgbImage};
use std::path::{Path, PathBuf};

const GAP: u32 = 2;

/// Writes the pictures of each answer.
pub struct Explainer {
    folder: PathBuf,
    size: usize,
    /// The side of a map, and how many there are.
    attention_shape: [usize; 2],
}

fn write_png(path: &Path, picture: &RgbImage) -> Result<()> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    picture.write_to(&mut bytes, ImageFormat::Png)?;
    Ok(crate::files::write_atomically(path, |file| file.write_all(bytes.get_ref()))?)
}

impl Explainer {
    pub fn new(folder: &Path, size: usize, attention_shape: [usize; 2]) -> Result<Self> {
        std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        Ok(Self { folder: folder.into(), size, attention_shape })
    }

    /// Returns the files. The position in their names keeps images of one name, and shards, apart.
    pub fn write(&self, item: &Item, chip: &[u8], attention: &[f32]) -> Result<Vec<PathBuf>> {
        let stem: String = item.path.file_stem().unwrap_or_default().to_string_lossy().chars().take(48).collect();
        let of_box = item.label.as_ref().map(|label| format!("-box{}", label.number + 1)).unwrap_or_default();
        let size = self.size as u32;
        let maps = self.attention_shape[1];
        let chip = RgbImage::from_raw(size, size, chip.into()).context("a chip is square")?;
        let mut pictures = Vec::new();
        if maps > 0 {
            let total = overlay(&chip, attention, self.attention_shape, None);
            let across = (maps as f64).sqrt().ceil() as u32;
            let mut sheet =
                RgbImage::new(across * (size + GAP) - GAP, (maps as u32).div_ceil(across) * (size + GAP) - GAP);
            for (map, place) in (0..maps).zip(0..) {
                sheet.copy_from(
                    &overlay(&chip, attention, self.attention_shape, Some(map)),
                    place % across * (size + GAP),
                    place / across * (size + GAP),
                )?;
            }
            pictures.extend([("attention", total), ("maps", sheet)]);
        }
        let write = |(kind, picture): (&str, RgbImage)| {
            let path = self.folder.join(format!("{:06}-{stem}{of_box}-{kind}.png", item.position));
            write_png(&path, &picture).map(|()| path)
        };
        std::iter::once(("input", chip)).chain(pictures).map(write).collect()
    }
}
