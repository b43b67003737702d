//! What the samples of a stored pixel mean, in any format.

use super::limits::{Cause, reserve};
use crate::engine::ops::crop::SampleType;

/// Whether each pixel holds data, which it does where the bytes that `pick` gives of it are not all 0.
pub(super) fn mask_of(samples: &[u8], pixels: usize, pick: impl Fn(&[u8]) -> &[u8]) -> Result<Vec<u8>, Cause> {
    let mut mask = reserve(pixels)?;
    for (holds_data, pixel) in mask.iter_mut().zip(samples.chunks_exact(samples.len() / pixels)) {
        *holds_data = pick(pixel).iter().any(|&byte| byte != 0).into();
    }
    Ok(mask)
}

/// The kinds of alpha band, each with its place among the bands.
#[derive(Clone, Copy)]
pub(super) enum Alpha {
    /// A photograph's, which composites it onto black.
    Opacity(usize),
    /// A TIFF's, which only marks no data by 0. GDAL calls any fourth band of bytes alpha, near infrared included.
    Coverage(usize),
}

/// What the samples of a pixel mean.
pub(super) struct Bands {
    pub sample: SampleType,
    pub count: usize,
    /// Red, green and blue, if the file says which they are.
    pub colours: Option<[usize; 3]>,
    pub alpha: Option<Alpha>,
    pub nodata: Option<f64>,
}

impl Bands {
    /// A grey image has nothing to choose from, so it can go with files of several bands.
    pub fn chosen(&self, asked: Option<[u16; 3]>) -> Result<[usize; 3], Cause> {
        let count = self.count;
        let grey = self.colours == Some([0; 3]);
        match asked.filter(|_| !grey).map(|bands| bands.map(|band| usize::from(band).wrapping_sub(1))) {
            Some(bands) if bands.iter().all(|&band| band < count) => Ok(bands),
            Some(bands) => Err(format!("has {count} bands, and bands {:?} were asked for; see --bands", bands.map(|band| band.wrapping_add(1))).into()),
            None => self.colours.ok_or_else(|| {
                let example = if count < 3 { "1" } else { "3,2,1" };
                format!("has {count} bands and does not say which are red, green and blue; name them, as in --bands {example}").into()
            }),
        }
    }
}
