//! Image files to upright 8-bit RGB. The format is told by content, never by name.

use crate::error::{AtPath, Result};
use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use tiff::tags::Tag;
use zune_core::options::DecoderOptions;

pub const MAX_PIXELS: u64 = 500_000_000;

type Cause = Box<dyn std::error::Error>;

pub fn decode(path: &Path) -> Result<RgbImage> {
    // A damaged file can make a decoder panic, and one bad file must not stop the rest.
    std::panic::catch_unwind(|| decode_upright(path)).unwrap_or_else(|_| Err("is damaged".into())).at(path)
}

fn open(path: &Path) -> std::io::Result<BufReader<File>> {
    File::open(path).map(BufReader::new)
}

fn decode_upright(path: &Path) -> std::result::Result<RgbImage, Cause> {
    if !std::fs::metadata(path)?.is_file() {
        return Err("is not a regular file".into());
    }
    let mut file = open(path)?;
    // `image` decodes BigTIFF, but does not know its signature.
    let mut reader = match file.fill_buf()? {
        [b'I', b'I', 43, 0, ..] | [b'M', b'M', 0, 43, ..] => ImageReader::with_format(file, ImageFormat::Tiff),
        _ => ImageReader::new(file).with_guessed_format()?,
    };
    let format =
        reader.format().filter(ImageFormat::reading_enabled).ok_or("is not a JPEG, PNG, BMP, TIFF or WebP image")?;
    if format == ImageFormat::Tiff {
        require_plain_tiff(path)?;
    }
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(8 * MAX_PIXELS);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    match u64::from(width) * u64::from(height) {
        0 => return Err("has no pixels".into()),
        1..=MAX_PIXELS => {}
        _ => return Err(format!("is {width}×{height}, over the limit of 500 megapixels").into()),
    }
    if !matches!(decoder.color_type(), ColorType::L8 | ColorType::La8 | ColorType::Rgb8 | ColorType::Rgba8) {
        return Err("has more than 8 bits a sample; only 8-bit images are read".into());
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = match format {
        ImageFormat::Jpeg => decode_jpeg(path, width, height)?.into(),
        _ => DynamicImage::from_decoder(decoder).map_err(damaged)?,
    };
    image.apply_orientation(orientation);
    Ok(if image.has_alpha() { onto_black(image) } else { image.into_rgb8() })
}

fn damaged(cause: impl std::fmt::Display) -> Cause {
    format!("is truncated, damaged or of an unsupported kind ({})", cause.to_string().trim()).into()
}

/// `image` decodes leniently, and would fill the missing part of a truncated file with grey.
fn decode_jpeg(path: &Path, width: u32, height: u32) -> std::result::Result<RgbImage, Cause> {
    let options = DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let bytes = std::fs::read(path)?;
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(zune_core::bytestream::ZCursor::new(bytes), options);
    // Some cameras leave stray bytes between the headers, which loses nothing.
    decoder.decode_headers().map_err(damaged)?;
    decoder.set_options(options.set_strict_mode(true));
    RgbImage::from_raw(width, height, decoder.decode().map_err(damaged)?)
        .ok_or_else(|| damaged("its colours are not RGB"))
}

/// Refuses the TIFF layouts for which the decoder returns wrong pixels without an error.
fn require_plain_tiff(path: &Path) -> std::result::Result<(), Cause> {
    let mut tiff = tiff::decoder::Decoder::new(open(path)?).map_err(damaged)?;
    let mut tag = |tag, default: u16| -> std::result::Result<Vec<u16>, Cause> {
        tiff.find_tag(tag)
            .and_then(|value| value.map_or(Ok(vec![default]), |value| value.into_u16_vec()))
            .map_err(damaged)
    };
    let (bands, colours) = (tag(Tag::SamplesPerPixel, 1)?, tag(Tag::PhotometricInterpretation, 1)?);
    let (extra, planar) = (tag(Tag::ExtraSamples, 0)?, tag(Tag::PlanarConfiguration, 1)?);
    if tag(Tag::BitsPerSample, 1)?.iter().any(|&bits| bits > 8) {
        return Err("has more than 8 bits a sample; only 8-bit images are read".into());
    }
    let plain = match (&bands[..], &colours[..]) {
        ([1], [0 | 1]) => true,
        ([3], [2]) => planar == [1],
        ([4], [2]) => planar == [1] && extra == [2],
        _ => false,
    };
    let wanted =
        "is a TIFF of a kind that is not read; save it as interleaved grey, RGB, or RGB with unassociated alpha";
    if plain { Ok(()) } else { Err(wanted.into()) }
}

fn onto_black(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u16::from);
        [red, green, blue].map(|colour| ((colour * alpha + 127) / 255) as u8).into()
    })
}
