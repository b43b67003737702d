//! TIFF, BigTIFF and GeoTIFF. `tiff-reader` gets the samples out; this says what they mean.

use super::Window;
use super::scene::{Bands, Cause, MAX_PIXELS, damaged, reserve};
use crate::engine::ops::crop::SampleType;
use image::metadata::Orientation;
use std::path::Path;
use tiff_reader::{ExtraSample, Ifd, OpenOptions, TiffFile};

const NEW_SUBFILE_TYPE: u16 = 254;
const ORIENTATION: u16 = 274;
const GDAL_METADATA: u16 = 42112;
const GDAL_NODATA: u16 = 42113;
// Photometric interpretations.
const BLACK_IS_ZERO: u16 = 1;
const RGB: u16 = 2;
const PALETTE: u16 = 3;

pub struct Tiff {
    file: TiffFile,
    /// The first image that is no thumbnail, overview or mask.
    index: usize,
    /// Its samples are not colours until the reader has converted them.
    converted: bool,
    /// The palette entry that marks no data.
    blank_entry: Option<u8>,
    pub sides: [usize; 2],
    pub bands: Bands,
    pub orientation: Orientation,
}

fn options() -> OpenOptions {
    OpenOptions { decode_output_bytes: 8 * MAX_PIXELS as usize, ..OpenOptions::default() }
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
        Self::new(TiffFile::open_with_options(path, options()).map_err(damaged)?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Cause> {
        let mut copy = reserve(bytes.len())?;
        copy.copy_from_slice(bytes);
        Self::new(TiffFile::from_bytes_with_options(copy, options()).map_err(damaged)?)
    }

    fn new(file: TiffFile) -> Result<Self, Cause> {
        let is_main =
            |tags: &Ifd| tags.tag(NEW_SUBFILE_TYPE).and_then(|tag| tag.value.as_u32()).unwrap_or(0) & 0b101 == 0;
        let index = file.ifds().iter().position(is_main).unwrap_or(0);
        let tags = file.ifd(index).map_err(damaged)?;
        let (stored, photometric) =
            (tags.raster_layout().map_err(damaged)?, tags.photometric_interpretation().unwrap_or(BLACK_IS_ZERO));
        let converted = !matches!(photometric, BLACK_IS_ZERO | RGB) || stored.bits_per_sample < 8;
        let layout = if converted { tags.decoded_raster_layout().map_err(damaged)? } else { stored };
        let sample = sample_type(layout.sample_format, layout.bytes_per_sample)
            .ok_or("holds samples that are neither integers nor real numbers")?;

        let (count, extras) = (layout.samples_per_pixel, tags.extra_samples().map_err(damaged)?);
        let marked = |kind| {
            extras.iter().rev().position(|extra| *extra == kind).and_then(|from_end| count.checked_sub(from_end + 1))
        };
        let (alpha, premultiplied) = (marked(ExtraSample::UnassociatedAlpha), marked(ExtraSample::AssociatedAlpha));
        let named = ["red", "green", "blue"].map(|colour| band_named(tags, colour).filter(|&band| band < count));
        let colours = match (named, count - usize::from(alpha.or(premultiplied) == Some(count - 1))) {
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
        let (sides, bands) = ([layout.width, layout.height], Bands { sample, count, colours, alpha, nodata });
        Ok(Self {
            file,
            index,
            converted,
            blank_entry,
            sides,
            bands,
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
        })
    }

    pub fn tags(&self) -> &Ifd {
        &self.file.ifds()[self.index]
    }

    /// Interleaved. Only the strips or tiles under the window are read.
    pub fn samples(&self, Window { x, y, width, height }: Window) -> Result<Vec<u8>, Cause> {
        let stored = || self.file.read_window_bytes(self.index, y, x, height, width).map_err(damaged);
        if !self.converted {
            return stored();
        }
        let mut samples = self.file.read_decoded_window_bytes(self.index, y, x, height, width).map_err(damaged)?;
        if let Some(blank) = self.blank_entry {
            let (entries, pixel_bytes) = (stored()?, samples.len() / (width * height));
            let pixels =
                samples.chunks_exact_mut(pixel_bytes).zip(entries.iter().step_by(entries.len() / (width * height)));
            pixels.filter(|(_, entry)| **entry == blank).for_each(|(pixel, _)| pixel.fill(0));
        }
        Ok(samples)
    }
}
