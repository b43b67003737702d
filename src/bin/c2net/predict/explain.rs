//! `--explain`: what the network saw, and where it looked.

use super::chips::Item;
use anyhow::{Context, Result};
use c2net::data::resize;
use image::{GenericImage, ImageFormat, Rgb, RgbImage};
use std::path::{Path, PathBuf};

const GAP: u32 = 2;

pub struct Explainer {
    folder: PathBuf,
    size: usize,
    /// The side of a map, and how many there are.
    attention_shape: [usize; 2],
}

fn write_png(path: &Path, picture: &RgbImage) -> Result<()> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    picture.write_to(&mut bytes, ImageFormat::Png)?;
    Ok(c2net::files::write_atomically(path, |file| file.write_all(bytes.get_ref()))?)
}

impl Explainer {
    pub fn new(folder: &Path, size: usize, attention_shape: [usize; 2]) -> Result<Self> {
        std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        Ok(Self { folder: folder.into(), size, attention_shape })
    }

    /// The chip in grey, turning through red to yellow as the map rises from zero to its largest value.
    fn overlay(&self, chip: &RgbImage, map: &[f32]) -> RgbImage {
        let (side, largest) = (self.attention_shape[0] as u32, map.iter().copied().fold(f32::MIN_POSITIVE, f32::max));
        let coarse =
            RgbImage::from_fn(side, side, |x, y| Rgb([(255.0 * map[(y * side + x) as usize] / largest) as u8; 3]));
        let smooth = resize(&coarse, [self.size; 2]);
        RgbImage::from_fn(chip.width(), chip.height(), |x, y| {
            let heat = f32::from(smooth[3 * (y * chip.width() + x) as usize]) / 255.0;
            let grey = chip.get_pixel(x, y).0.map(f32::from).iter().sum::<f32>() / 3.0;
            Rgb([255.0, 230.0 * heat * heat, 0.0].map(|tint| (grey + 0.55 * heat * (tint - grey)) as u8))
        })
    }

    /// Returns the files. The position in their names keeps images of one name, and shards, apart.
    pub fn write(&self, item: &Item, chip: &[u8], attention: &[f32]) -> Result<Vec<PathBuf>> {
        let stem: String = item.path.file_stem().unwrap_or_default().to_string_lossy().chars().take(48).collect();
        let of_box = item.row.map(|row| format!("-box{}", row + 1)).unwrap_or_default();
        let (size, maps) = (self.size as u32, self.attention_shape[1]);
        let chip = RgbImage::from_raw(size, size, chip.into()).context("a chip is square")?;
        let mut pictures = Vec::new();
        if maps > 0 {
            let total: Vec<f32> = attention.chunks_exact(maps).map(|position| position.iter().sum()).collect();
            let across = (maps as f64).sqrt().ceil() as u32;
            let mut sheet =
                RgbImage::new(across * (size + GAP) - GAP, (maps as u32).div_ceil(across) * (size + GAP) - GAP);
            for (map, place) in (0..maps).zip(0..) {
                let values: Vec<f32> = attention[map..].iter().step_by(maps).copied().collect();
                sheet.copy_from(
                    &self.overlay(&chip, &values),
                    place % across * (size + GAP),
                    place / across * (size + GAP),
                )?;
            }
            pictures.extend([("attention", self.overlay(&chip, &total)), ("maps", sheet)]);
        }
        let write = |(kind, picture): (&str, RgbImage)| {
            let path = self.folder.join(format!("{:06}-{stem}{of_box}-{kind}.png", item.position));
            write_png(&path, &picture).map(|()| path)
        };
        std::iter::once(("input", chip)).chain(pictures).map(write).collect()
    }
}
