//! An image file, whole or box by box, as upright RGB bytes. The format is told by content, never by name.

use super::bands::{Alpha, Bands, mask_of};
use super::letterbox::{letterbox, letterbox_into};
use super::limits::{Cause, require_memory, require_within_limit, reserve};
use super::photo::Photo;
use super::side_cars::{Overrides, mask_file};
use super::tiff::Tiff;
use super::{BoxFrame, Imagery, Reading, Readings, View, Window, is_cut_chip, is_synthetic};
use crate::engine::ops::crop::{Pixels, SampleType, Toned};
use crate::error::{AtPath, Result};
use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, RgbImage};
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

enum Source {
    Photo(Photo),
    Tiff(Box<Tiff>),
}

/// A TIFF is read only where it is asked for. The other formats are decoded at once.
pub struct Scene {
    name: PathBuf,
    source: Source,
    /// From a `.msk` file beside it.
    mask: Option<Tiff>,
    overrides: Overrides,
}

/// A damaged file can make a decoder panic, and one bad file must not stop the rest.
fn guarded<T>(name: &Path, work: impl FnOnce() -> std::result::Result<T, Cause>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("is damaged".into())).at(name)
}

fn is_tiff(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

fn open_mask(path: &Path) -> std::result::Result<Tiff, Cause> {
    Tiff::open(path).map_err(|cause| format!("its mask {} {cause}", path.display()).into())
}

impl Scene {
    /// Opens an image file, with the side-car files beside it.
    pub fn open(path: &Path) -> Result<Self> {
        let source = guarded(path, || {
            if !std::fs::metadata(path)?.is_file() {
                return Err("is not a regular file".into());
            }
            let mut file = BufReader::new(File::open(path)?);
            Ok(if is_tiff(file.fill_buf()?) {
                Source::Tiff(Tiff::open(path)?.into())
            } else {
                Source::Photo(Photo::decode(file)?)
            })
        })?;
        let mask = mask_file(path).map(|mask| guarded(path, || open_mask(&mask))).transpose()?;
        let overrides = Overrides::of(path).map_err(|cause| format!("its side-car {cause}")).at(path)?;
        let scene = Self { name: path.into(), source, mask, overrides };
        if scene.mask.as_ref().is_some_and(|mask| mask.sides != scene.describe().0) {
            return Err("its .msk file is of another size").at(path);
        }
        Ok(scene)
    }

    /// `name` stands in errors.
    pub fn from_bytes(name: &Path, bytes: &[u8]) -> Result<Self> {
        let source = guarded(name, || {
            Ok(if is_tiff(bytes) {
                Source::Tiff(Tiff::from_bytes(bytes)?.into())
            } else {
                Source::Photo(Photo::decode(Cursor::new(bytes))?)
            })
        })?;
        Ok(Self { name: name.into(), source, mask: None, overrides: Overrides::default() })
    }

    /// Its width and height as stored, its bands, and what turns it upright.
    fn describe(&self) -> ([usize; 2], &Bands, Orientation) {
        match &self.source {
            Source::Photo(photo) => (photo.sides, &photo.bands, photo.orientation),
            Source::Tiff(tiff) => (tiff.sides, &tiff.bands, tiff.orientation),
        }
    }

    /// The kind of file that it is, which decides whether a model's remembered reading applies.
    pub fn imagery(&self) -> Imagery {
        let Bands { count, sample, .. } = *self.describe().1;
        let photograph = matches!(self.source, Source::Photo(_)) && sample == SampleType::U8;
        Imagery { bands: count, sample, photograph }
    }

    /// Whether going back to an earlier row means decompressing from the top, so that boxes are best read in turn.
    pub fn is_sequential(&self) -> bool {
        matches!(&self.source, Source::Tiff(tiff) if tiff.is_sequential())
    }

    fn nodata(&self) -> Option<f64> {
        self.overrides.nodata.or(self.describe().1.nodata)
    }

    /// GDAL's mask band under the window: the TIFF's own, or else the one beside it.
    fn mask(&self, window: Window) -> std::result::Result<Option<Vec<u8>>, Cause> {
        let own = if let Source::Tiff(tiff) = &self.source { tiff.mask(window)? } else { None };
        match (own, &self.mask) {
            (None, Some(file)) => {
                mask_of(&file.samples(window)?, window.width * window.height, |pixel| pixel).map(Some)
            }
            (own, _) => Ok(own),
        }
    }

    pub fn whole(&self) -> Window {
        Window::whole(self.describe().0)
    }

    /// The picture that boxes were measured on. An image that is shown turned needs a `frame`.
    pub fn view(&self, frame: Option<BoxFrame>) -> Result<View> {
        let (stored_sides, _, orientation) = self.describe();
        match (orientation.to_exif(), frame) {
            (1, _) | (_, Some(BoxFrame::Stored)) => Ok(View { stored_sides, exif: 1 }),
            (exif, Some(BoxFrame::Displayed)) => Ok(View { stored_sides, exif }),
            (_, None) => {
                let remedy = "say what the boxes were measured on, with --box-frame stored or displayed";
                Err(format!("has an orientation tag; {remedy}")).at(&self.name)
            }
        }
    }

    /// Gives `work` the stored pixels under `window`.
    fn with_pixels<T>(
        &self,
        window: Window,
        asked: Option<[u16; 3]>,
        work: impl FnOnce(Pixels<'_>) -> std::result::Result<T, Cause>,
    ) -> Result<T> {
        guarded(&self.name, || {
            let (sides, bands, _) = self.describe();
            let Window { x, y, width, height } = window;
            require_within_limit([width, height])?;
            let colours = bands.chosen(asked)?;
            let pixel_bytes = bands.count * bands.sample.size();
            let copied = &mut Vec::new();
            let (bytes, stride) = match &self.source {
                Source::Photo(photo) => (&photo.samples[(y * sides[0] + x) * pixel_bytes..], sides[0] * pixel_bytes),
                Source::Tiff(tiff) => {
                    *copied = tiff.samples(window)?;
                    (&copied[..], width * pixel_bytes)
                }
            };
            let mut mask = self.mask(window)?;
            let mut alpha = None;
            let size = bands.sample.size();
            match bands.alpha {
                // A band that was asked for is a colour, whatever the file calls it.
                Some(Alpha::Opacity(band)) if !colours.contains(&band) => alpha = Some(band),
                Some(Alpha::Coverage(band)) if asked.is_none() && mask.is_none() => {
                    mask = Some(mask_of(bytes, width * height, |pixel| &pixel[band * size..][..size])?);
                }
                _ => {}
            }
            let sample = bands.sample;
            let channels = bands.count;
            let mask = mask.as_deref();
            work(Pixels { bytes, width, height, stride, sample, channels, colours, alpha, mask, chroma: None })
        })
    }

    fn reading(&self, readings: &dyn Readings) -> Reading {
        // A chip that we have made is plain RGB, whatever sensor its scene or the files beside it are from.
        if is_synthetic(&self.name) || is_cut_chip(&self.name) {
            Reading::default()
        } else {
            readings.of(self.imagery())
        }
    }

    /// Gives `work` the pixels under `window`, with the stretch that makes bytes of them. Deep samples are stretched by
    /// what is in the window alone, so a box and a file of its pixels agree.
    fn with_toned<T>(
        &self,
        window: Window,
        readings: &dyn Readings,
        work: impl FnOnce(Toned<'_>) -> std::result::Result<T, Cause>,
    ) -> Result<T> {
        let reading = self.reading(readings);
        self.with_pixels(window, reading.bands, |pixels| {
            work(pixels.toned(reading.levels(self.nodata())).ok_or("holds nothing but no-data pixels")?)
        })
    }

    fn is_upright(&self) -> bool {
        self.describe().2 == Orientation::NoTransforms
    }

    fn turned_upright(&self, mut image: DynamicImage) -> std::result::Result<DynamicImage, Cause> {
        if !self.is_upright() {
            require_memory(image.as_bytes().len())?;
            image.apply_orientation(self.describe().2);
        }
        Ok(image)
    }

    /// The picture under `window`, upright.
    pub fn read(&self, window: Window, readings: &dyn Readings) -> Result<RgbImage> {
        self.with_toned(window, readings, |toned| self.upright_picture(&toned))
    }

    fn upright_picture(&self, toned: &Toned<'_>) -> std::result::Result<RgbImage, Cause> {
        let [width, height] = toned.sides();
        let mut rgb = reserve(3 * width * height)?;
        rgb.chunks_exact_mut(3 * width).enumerate().for_each(|(y, line)| toned.line(y, line));
        let image = RgbImage::from_raw(width as u32, height as u32, rgb).ok_or("is too large")?;
        Ok(self.turned_upright(image.into())?.into_rgb8())
    }

    /// Every `step`th pixel of every `step`th row, upright and under one stretch. It holds one row of a TIFF at a time.
    pub fn read_sparsely(&self, step: usize, readings: &dyn Readings) -> Result<RgbImage> {
        let reading = self.reading(readings);
        let whole = self.whole();
        let mut bytes = Vec::new();
        let mut mask = Vec::new();
        let mut form = Pixels::rgb(&[], [0, 0]);
        for y in (0..whole.height).step_by(step) {
            self.with_pixels(Window { y, height: 1, ..whole }, reading.bands, |row| {
                let Pixels { sample, channels, colours, alpha, .. } = row;
                let pixels = row.bytes.chunks_exact(channels * sample.size()).take(row.width);
                bytes.extend(pixels.step_by(step).flatten());
                mask.extend(row.mask.into_iter().flatten().step_by(step));
                form = Pixels { sample, channels, colours, alpha, ..form };
                Ok(())
            })?;
        }
        let [width, height] = [whole.width, whole.height].map(|side| side.div_ceil(step));
        let mask = Some(&mask[..]).filter(|mask| !mask.is_empty());
        let pixels = Pixels { bytes: &bytes, width, height, stride: bytes.len() / height, mask, ..form };
        let toned = pixels.toned(reading.levels(self.nodata())).ok_or("holds nothing but no-data pixels");
        self.upright_picture(&toned.at(&self.name)?).at(&self.name)
    }

    /// Letterboxes the picture under `window` into a `chip` of `size` × `size` RGB bytes.
    pub fn read_chip(&self, window: Window, readings: &dyn Readings, size: usize, chip: &mut [u8]) -> Result<()> {
        if !self.is_upright() {
            chip.copy_from_slice(&letterbox(&self.read(window, readings)?, size));
            return Ok(());
        }
        self.with_toned(window, readings, |toned| {
            letterbox_into(&toned, size, chip);
            Ok(())
        })
    }

    /// 255 for what lies above half of the largest value present, and 0 for the rest. Nothing is stretched.
    pub fn read_mask(&self) -> Result<GrayImage> {
        self.with_pixels(self.whole(), None, |pixels @ Pixels { width, height, .. }| {
            let mut mask = reserve(width * height)?;
            let mut largest = 0.0_f32;
            let nodata = self.nodata().map(|value| value as f32);
            pixels.for_each_brightest(nodata, |_, value| largest = largest.max(value));
            pixels.for_each_brightest(nodata, |pixel, value| mask[pixel] = 255 * u8::from(value > largest / 2.0));
            let image = GrayImage::from_raw(width as u32, height as u32, mask).ok_or("is too large")?;
            Ok(self.turned_upright(image.into())?.into_luma8())
        })
    }

    /// Where it lies, by its tags or the files beside it.
    #[cfg(feature = "cli")]
    pub fn georeference(&self) -> Result<super::Georeference> {
        let tags = if let Source::Tiff(tiff) = &self.source { Some(tiff.tags()) } else { None };
        super::Georeference::of(&self.name, tags, &self.overrides, self.describe().0).at(&self.name)
    }
}
