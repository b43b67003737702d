//! The same picture gives the same pixels however it was saved, and what cannot be read exactly is refused.

use crate::support::{Workspace, encode, seeded};
use c2net::data::{decode, letterbox};
use c2net::engine::random::Stream;
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, RgbImage, RgbaImage};
use proptest::prelude::*;
use sha2::{Digest, Sha256};

fn noise(width: u32, height: u32) -> RgbImage {
    RgbImage::from_raw(width, height, (0..3 * width * height).map(|i| Stream::new(0).bits(i as usize) as u8).collect())
        .unwrap()
}

fn decoded(bytes: &[u8]) -> Result<RgbImage, String> {
    let workspace = Workspace::new();
    workspace.write("misnamed.gif", bytes);
    decode(&workspace.path("misnamed.gif"), &c2net::Reading::default()).map_err(|error| error.to_string())
}

const LOSSLESS: [ImageFormat; 4] = [ImageFormat::Png, ImageFormat::Bmp, ImageFormat::Tiff, ImageFormat::WebP];

#[test]
fn formats_are_told_by_content_and_grey_repeats() {
    let colour = DynamicImage::from(noise(13, 7));
    for picture in [colour.clone(), colour.to_luma8().into(), colour.to_rgba8().into()] {
        for format in LOSSLESS {
            assert!(
                decoded(&encode(&picture, format)).unwrap() == picture.to_rgb8(),
                "{format:?} {:?}",
                picture.color()
            );
        }
    }
    let grey = decoded(&encode(&colour.to_luma8().into(), ImageFormat::Jpeg)).unwrap();
    assert!(grey.dimensions() == (13, 7) && grey.pixels().all(|pixel| pixel[0] == pixel[1] && pixel[1] == pixel[2]));
}

#[test]
fn big_tiff_and_stray_bytes_in_a_jpeg_change_nothing() {
    let picture = noise(13, 7);
    let mut big = std::io::Cursor::new(Vec::new());
    tiff::encoder::TiffEncoder::new_big(&mut big)
        .unwrap()
        .write_image::<tiff::encoder::colortype::RGB8>(13, 7, &picture)
        .unwrap();
    assert!(decoded(big.get_ref()).unwrap() == picture);
    let clean = encode(&picture.into(), ImageFormat::Jpeg);
    let tables = clean.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap();
    assert!(
        decoded(&[&clean[..tables], &[0; 5], &clean[tables..], b"trailer"].concat()).unwrap()
            == decoded(&clean).unwrap()
    );
}

#[test]
fn alpha_composites_onto_black() {
    let picture = RgbaImage::from_raw(2, 1, vec![200, 100, 50, 0, 200, 100, 50, 128]).unwrap();
    assert_eq!(decoded(&encode(&picture.into(), ImageFormat::Png)).unwrap().into_raw(), [0, 0, 0, 100, 50, 25]);
}

#[test]
fn exif_orientation_is_applied() {
    let picture = noise(24, 16);
    let mut tagged = Vec::new();
    let mut encoder = JpegEncoder::new(&mut tagged);
    encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into()).unwrap();
    encoder.encode_image(&picture).unwrap();
    assert!(
        decoded(&tagged).unwrap()
            == image::imageops::rotate90(&decoded(&encode(&picture.into(), ImageFormat::Jpeg)).unwrap())
    );
}

#[test]
fn a_truncated_file_is_an_error_or_has_lost_no_pixel() {
    for format in LOSSLESS.into_iter().chain([ImageFormat::Jpeg]) {
        let bytes = encode(&noise(40, 33).into(), format);
        let whole = decoded(&bytes).unwrap();
        for length in (0..bytes.len()).step_by(37).chain(bytes.len() - 40..bytes.len()) {
            assert!(
                decoded(&bytes[..length]).ok().is_none_or(|pixels| pixels == whole),
                "{format:?} cut to {length} of {}",
                bytes.len()
            );
        }
    }
}

#[test]
fn bytes_saved_in_16_bits_are_bytes() {
    let picture = DynamicImage::from(noise(9, 4));
    for deep in [picture.to_rgb16().into(), picture.to_rgba16().into()] {
        assert!(decoded(&encode(&deep, ImageFormat::Png)).unwrap() == noise(9, 4));
    }
}

#[test]
fn an_oversized_image_is_refused_from_its_header() {
    let mut huge = encode(&noise(2, 2).into(), ImageFormat::Bmp);
    huge[18..26].copy_from_slice(bytemuck::cast_slice(&[30_000_u32, 30_000]));
    assert!(decoded(&huge).unwrap_err().contains("misnamed.gif: is 30000×30000, over the limit of 500 megapixels"));
}

#[test]
fn letterbox_gives_the_bytes_of_the_pytorch_reference() {
    // From `letterbox` in tests/reference/c2net_torch.py, on the same noise.
    for ((width, height), size, digest) in
        [((97, 41), 32, "66a1b3cb85319f7e"), ((13, 29), 64, "fd108efcbb2b6d0d"), ((300, 1), 33, "faee3f91980799ad")]
    {
        assert_eq!(&format!("{:x}", Sha256::digest(letterbox(&noise(width, height), size)))[..16], digest);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn letterbox_centres_without_cropping_or_stretching(width in 1..200u32, height in 1..200u32, size in 1..80usize) {
        let chip = letterbox(&RgbImage::from_pixel(width, height, [255, 7, 128].into()), size);
        let lit: Vec<usize> = (0..size * size).filter(|pixel| chip[3 * pixel..][..3] != [0; 3]).collect();
        prop_assert!(lit.iter().all(|pixel| chip[3 * pixel..][..3] == [255, 7, 128]));
        let first = lit[0];
let last = lit[lit.len() - 1];
        for (start, end, side) in [(first % size, last % size, width), (first / size, last / size, height)] {
            let exact = f64::from(side) * size as f64 / f64::from(width.max(height));
            prop_assert!(((end + 1 - start) as f64 - exact.max(1.0)).abs() <= 0.5 && start.abs_diff(size - 1 - end) <= 1);
        }
    }

    #[test]
    fn a_damaged_file_never_panics(format in 0..5usize, damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = encode(&noise(9, 9).into(), LOSSLESS.get(format).copied().unwrap_or(ImageFormat::Jpeg));
        damage.into_iter().for_each(|(place, value)| *place.get_mut(&mut bytes) = value);
        prop_assert!(decoded(&bytes).map_or_else(|error| error.contains("misnamed.gif: "), |pixels| !pixels.is_empty()));
    }
}
