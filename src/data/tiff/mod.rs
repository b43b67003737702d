//! TIFF, BigTIFF and GeoTIFF. `tiff-reader` gets the samples out; this says what they mean.

mod retiled;
mod streams;

use super::Window;
use super::bands::{Alpha, Bands, mask_of};
use super::limits::{Cause, MAX_PIXELS, damaged, out_of_memory, require_memory, reserve};
use crate::engine::ops::crop::SampleType;
use image::metadata::Orientation;
use retiled::Retiled;
use std::path::Path;
use std::sync::Arc;
use tiff_reader::source::{BytesSource, FileSource, SharedSource};
use tiff_reader::{ExtraSample, Ifd, OpenOptions, TiffError, TiffFile};

const NEW_SUBFILE_TYPE: u16 = 254;
const ORIENTATION: u16 = 274;
const GDAL_METADATA: u16 = 42112;
const GDAL_NODATA: u16 = 42113;
// Bits of the subfile type.
const REDUCED: u32 = 1;
const MASK: u32 = 4;
// Photometric interpretations.
const BLACK_IS_ZERO: u16 = 1;
const RGB: u16 = 2;
const PALETTE: u16 = 3;

/// An open TIFF, whose pixels are read on request.
pub struct Tiff {
    /// The first image that is no thumbnail, overview or mask.
    main: Image,
    mask: Option<Image>,
    /// Its samples are not colours until the reader has converted them.
    converted: bool,
    /// The palette entry that marks no data.
    blank_entry: Option<u8>,
    pub sides: [usize; 2],
    pub bands: Bands,
    pub orientation: Orientation,
}

/// One of a file's images.
struct Image {
    file: Arc<TiffFile>,
    index: usize,
    /// The same pixels in tiles, where a box would otherwise read much more than it touches.
    retiled: Option<Retiled>,
}

fn open(source: SharedSource) -> Result<TiffFile, Cause> {
    // A strip is often one row, and the cache must hold those of a whole box for the next box to use.
    let options =
        OpenOptions { decode_output_bytes: 8 * MAX_PIXELS as usize, block_cache_slots: 4096, ..OpenOptions::default() };
    TiffFile::from_source_with_options(source, options).map_err(failure)
}

fn failure(error: TiffError) -> Cause {
    match error {
        TiffError::DecodeOutputAllocationFailed { requested, .. } => out_of_memory(requested),
        TiffError::DecodeOutputTooLarge { requested, limit } => {
            format!("needs {} MiB at once, over the limit of {} MiB", requested >> 20, limit >> 20).into()
        }
        other => damaged(other),
    }
}

impl Image {
    fn new(source: &SharedSource, file: &Arc<TiffFile>, index: usize) -> Result<Self, Cause> {
        let retiled = Retiled::of(source, file.byte_order(), &file.ifds()[index])?;
        Ok(Self { file: file.clone(), index, retiled })
    }

    /// As they are stored, or `converted` to colours.
    fn read(&self, Window { x, y, width, height }: Window, converted: bool) -> Result<Vec<u8>, Cause> {
        let (file, index) = self.retiled.as_ref().map_or((&*self.file, self.index), |retiled| (&retiled.file, 0));
        let tags = &file.ifds()[index];
        let layout = tags.raster_layout().map_err(failure)?;
        let strip_rows = tags.rows_per_strip().min(tags.height());
        let block = [tags.tile_width().unwrap_or(tags.width()), tags.tile_height().unwrap_or(strip_rows)];
        let pixel_bytes = layout.samples_per_pixel * layout.bytes_per_sample;
        // The reader decodes a strip or tile whole, and keeps up to three forms of it.
        let block_bytes = (block[0] as usize * block[1] as usize).saturating_mul(3 * pixel_bytes);
        require_memory(block_bytes.saturating_add(width * height * pixel_bytes))?;
        let read = if converted { TiffFile::read_decoded_window_bytes } else { TiffFile::read_window_bytes };
        read(file, index, y, x, height, width).map_err(failure)
    }
}

fn text(tags: &Ifd, code: u16) -> Option<&str> {
    Some(tags.tag(code)?.value.as_str()?.trim_matches(['\0', ' ']))
}

/// The band that GDAL's metadata calls by this colour's name.
fn band_named(tags: &Ifd, colour: &str) -> Option<usize> {
    let band = |item: &str| {
        let (attributes, value) = item.split_once('>')?;
        let named =
            attributes.contains("role=\"colorinterp\"") && value.split('<').next()?.trim().eq_ignore_ascii_case(colour);
        attributes.split_once("sample=\"")?.1.split('"').next()?.parse().ok().filter(|_| named)
    };
    text(tags, GDAL_METADATA)?.split("<Item").find_map(band)
}

fn sample_type(format: u16, bytes: usize) -> Option<SampleType> {
    use SampleType::*;
    let of_format: &[SampleType] = match format {
        1 => &[U8, U16, U32, U64],
        2 => &[I8, I16, I32, I64],
        3 => &[F16, F32, F64],
        _ => &[],
    };
    of_format.iter().copied().find(|sample| sample.size() == bytes)
}

impl Tiff {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        Self::new(Arc::new(FileSource::open(path).map_err(failure)?))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Cause> {
        let mut copy = reserve(bytes.len())?;
        copy.copy_from_slice(bytes);
        Self::new(Arc::new(BytesSource::new(copy)))
    }

    fn new(source: SharedSource) -> Result<Self, Cause> {
        let file = Arc::new(open(source.clone())?);
        let role =
            |tags: &Ifd| tags.tag(NEW_SUBFILE_TYPE).and_then(|tag| tag.value.as_u32()).unwrap_or(0) & (REDUCED | MASK);
        let index = file.ifds().iter().position(|tags| role(tags) == 0).unwrap_or(0);
        let tags = file.ifd(index).map_err(damaged)?;
        let is_its_mask =
            |other: &Ifd| role(other) == MASK && (other.width(), other.height()) == (tags.width(), tags.height());
        let mask = file.ifds().iter().position(is_its_mask).filter(|&mask| mask != index);
        let stored = tags.raster_layout().map_err(damaged)?;
        let photometric = tags.photometric_interpretation().unwrap_or(BLACK_IS_ZERO);
        let converted = !matches!(photometric, BLACK_IS_ZERO | RGB) || stored.bits_per_sample < 8;
        let layout = if converted { tags.decoded_raster_layout().map_err(damaged)? } else { stored };
        let sample = sample_type(layout.sample_format, layout.bytes_per_sample)
            .ok_or("holds samples that are neither integers nor real numbers")?;

        let count = layout.samples_per_pixel;
        let extras = tags.extra_samples().map_err(damaged)?;
        let marked = |kind| {
            extras.iter().rev().position(|extra| *extra == kind).and_then(|from_end| count.checked_sub(from_end + 1))
        };
        let alpha = marked(ExtraSample::UnassociatedAlpha).or(marked(ExtraSample::AssociatedAlpha));
        let named = ["red", "green", "blue"].map(|colour| band_named(tags, colour).filter(|&band| band < count));
        let colours = match (named, count - usize::from(alpha == Some(count - 1))) {
            ([Some(red), Some(green), Some(blue)], _) => Some([red, green, blue]),
            (_, 1) => Some([0; 3]),
            (_, others) => (others == 3 || (photometric >= RGB && others > 3)).then_some([0, 1, 2]),
        };
        let tagged = text(tags, GDAL_NODATA).filter(|text| !text.is_empty()).map(str::parse::<f64>);
        let tagged = tagged.transpose().map_err(|_| "has a GDAL_NODATA tag that is not a number")?;
        let blank_entry =
            tagged.filter(|_| photometric == PALETTE && stored.bytes_per_sample == 1).map(|entry| entry as u8);
        let nodata = if blank_entry.is_some() { Some(0.0) } else { tagged };
        let orientation =
            tags.tag(ORIENTATION).and_then(|tag| Orientation::from_exif(tag.value.as_u16()?.try_into().ok()?));
        let sides = [layout.width, layout.height];
        let bands = Bands { sample, count, colours, alpha: alpha.map(Alpha::Coverage), nodata };
        Ok(Self {
            main: Image::new(&source, &file, index)?,
            mask: mask.map(|mask| Image::new(&source, &file, mask)).transpose()?,
            converted,
            blank_entry,
            sides,
            bands,
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
        })
    }

    #[cfg(feature = "cli")]
    pub fn tags(&self) -> &Ifd {
        &self.main.file.ifds()[self.main.index]
    }

    pub fn is_sequential(&self) -> bool {
        [Some(&self.main), self.mask.as_ref()]
            .into_iter()
            .flatten()
            .flat_map(|image| &image.retiled)
            .any(|retiled| retiled.is_sequential)
    }

    /// A byte for each pixel, which is 0 where the file's mask band says that there is no data.
    pub fn mask(&self, window: Window) -> Result<Option<Vec<u8>>, Cause> {
        let read = |mask: &Image| mask_of(&mask.read(window, false)?, window.width * window.height, |pixel| pixel);
        self.mask.as_ref().map(read).transpose()
    }

    /// Interleaved. Only the strips or tiles under the window are read.
    pub fn samples(&self, window @ Window { width, height, .. }: Window) -> Result<Vec<u8>, Cause> {
        let mut samples = self.main.read(window, self.converted)?;
        if let Some(blank) = self.blank_entry {
            let entries = self.main.read(window, false)?;
            let pixel_bytes = samples.len() / (width * height);
            let pixels =
                samples.chunks_exact_mut(pixel_bytes).zip(entries.iter().step_by(entries.len() / (width * height)));
            pixels.filter(|(_, entry)| **entry == blank).for_each(|(pixel, _)| pixel.fill(0));
        }
        Ok(samples)
    }
}
