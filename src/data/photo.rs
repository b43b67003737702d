//! JPEG, PNG, BMP and WebP.

use super::bands::{Alpha, Bands};
use super::limits::{Cause, MAX_PIXELS, damaged, require_memory, require_within_limit, reserve};
use crate::engine::ops::crop::SampleType;
use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageFormat, ImageReader, Limits};
use std::io::{BufRead, Read, Seek};
use zune_core::options::DecoderOptions;

/// A picture that has been decoded whole.
pub struct Photo {
    pub sides: [usize; 2],
    pub bands: Bands,
    pub orientation: Orientation,
    pub samples: Vec<u8>,
}

impl Photo {
    pub fn decode(mut file: impl BufRead + Seek) -> Result<Self, Cause> {
        if file.fill_buf()?.is_empty() {
            return Err("is empty".into());
        }
        let mut reader = ImageReader::new(&mut file).with_guessed_format()?;
        let format = reader
            .format()
            .filter(ImageFormat::reading_enabled)
            .ok_or("is not a JPEG, PNG, BMP, TIFF or WebP image")?;
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(8 * MAX_PIXELS);
        reader.limits(limits);
        let mut decoder = reader.into_decoder().map_err(damaged)?;
        let sides = <[u32; 2]>::from(decoder.dimensions()).map(|side| side as usize);
        require_within_limit(sides)?;
        let orientation = decoder.orientation().map_err(damaged)?;
        let stored = decoder.color_type();
        let colour = if format == ImageFormat::Jpeg { ColorType::Rgb8 } else { stored };
        let mut samples = reserve(sides[0] * sides[1] * usize::from(colour.bytes_per_pixel()))?;
        if format == ImageFormat::Jpeg {
            drop(decoder);
            file.rewind()?;
            decode_jpeg(file, &mut samples)?;
        } else {
            // WebP's decoder keeps whole pictures of its own.
            require_memory(if format == ImageFormat::WebP { 2 * samples.len() } else { 0 })?;
            decoder.read_image(&mut samples).map_err(damaged)?;
        }
        let count = usize::from(colour.channel_count());
        let bands = Bands {
            sample: if usize::from(colour.bytes_per_pixel()) == count { SampleType::U8 } else { SampleType::U16 },
            count,
            colours: Some(if stored.has_color() { [0, 1, 2] } else { [0; 3] }),
            alpha: colour.has_alpha().then_some(Alpha::Opacity(count - 1)),
            nodata: None,
        };
        Ok(Self { sides, bands, orientation, samples })
    }
}

/// `image` decodes leniently, and would fill the missing part of a truncated file with grey.
fn decode_jpeg(mut file: impl Read, rgb: &mut [u8]) -> Result<(), Cause> {
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(zune_core::bytestream::ZCursor::new(&bytes), options);
    // Some cameras leave stray bytes between the headers, which loses nothing.
    decoder.decode_headers().map_err(damaged)?;
    if decoder.output_buffer_size() != Some(rgb.len()) {
        return Err(damaged("its colours are not RGB"));
    }
    // A progressive file's coefficients take twice the picture's memory, and the decoder would abort without it.
    require_memory(2 * rgb.len())?;
    decoder.set_options(options.set_strict_mode(true));
    decoder.decode_into(rgb).map_err(damaged)
}
