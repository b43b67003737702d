//! Samples of any type to RGB bytes: the choice of bands, no-data, the stretch of deep samples, and alpha.

use super::{Chroma, Resize, letterbox_sides};
use crate::engine::device::cpu::math::to_byte;

/// The type of one band's value in a pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SampleType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
}

impl SampleType {
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    fn opaque(self) -> f32 {
        let signed = matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64);
        if self.is_float() { 1.0 } else { (u64::MAX >> (64 - 8 * self.size() + usize::from(signed))) as f32 }
    }
}

/// Which samples hold data, and which become black and white.
#[derive(Clone, Copy, Debug, Default)]
pub struct Levels {
    /// The deep samples that become 0 and 255. Without it they are percentiles.
    pub range: Option<[f32; 2]>,
    /// Without it, 0 for deep samples, and nothing for bytes.
    pub nodata: Option<f32>,
}

/// Interleaved samples in the processor's byte order, at any alignment.
#[derive(Clone, Copy)]
pub struct Pixels<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
    pub height: usize,
    pub stride: usize,
    pub sample: SampleType,
    pub channels: usize,
    /// The channels that are red, green and blue.
    pub colours: [usize; 3],
    /// The channel that composites them onto black.
    pub alpha: Option<usize>,
    /// A byte for each pixel, which is 0 where there is no data.
    pub mask: Option<&'a [u8]>,
    /// With it, the one channel is the luma of NV12, whose chroma lies in `bytes` too.
    pub chroma: Option<Chroma>,
}

/// Pixels that know how they become bytes: `(sample − low) · scale`.
pub struct Toned<'a> {
    pixels: Pixels<'a>,
    nodata: Option<f32>,
    low: f32,
    scale: f32,
}

impl<'a> Pixels<'a> {
    /// Plain RGB bytes, with no gap between their rows.
    pub fn rgb(bytes: &'a [u8], [width, height]: [usize; 2]) -> Self {
        Self {
            bytes,
            width,
            height,
            stride: 3 * width,
            sample: SampleType::U8,
            channels: 3,
            colours: [0, 1, 2],
            alpha: None,
            mask: None,
            chroma: None,
        }
    }

    /// Calls `visit(x, rgb)` for each pixel of a line of NV12.
    #[inline(always)]
    fn for_each_yuv(&self, chroma: Chroma, y: usize, mut visit: impl FnMut(usize, [u8; 3])) {
        let lumas = &self.bytes[y * self.stride..][..self.width];
        let pairs = self.bytes[chroma.place(0, y, self.stride)..].as_chunks().0;
        for (x, &luma) in lumas.iter().enumerate() {
            visit(x, chroma.matrix.rgb(luma, pairs[(x + chroma.odd_x) / 2]));
        }
    }

    /// Copies the colours of a line of bytes. The usual layouts have loops of their own, which vectorise.
    #[inline(always)]
    fn copy_line(&self, y: usize, rgb: &mut [[u8; 3]]) {
        let line = &self.bytes[y * self.stride..][..self.width * self.channels];
        macro_rules! pick {
            ($channels:expr, $colours:expr) => {
                for (rgb, pixel) in rgb.iter_mut().zip(line.chunks_exact($channels)) {
                    *rgb = [pixel[$colours[0]], pixel[$colours[1]], pixel[$colours[2]]];
                }
            };
        }
        match (self.chroma, self.channels, self.colours) {
            (Some(chroma), ..) => self.for_each_yuv(chroma, y, |x, colour| rgb[x] = colour),
            (_, 1, _) => pick!(1, [0; 3]),
            (_, 3, [0, 1, 2]) => rgb.as_flattened_mut().copy_from_slice(line),
            (_, 3, [2, 1, 0]) => pick!(3, [2, 1, 0]),
            (_, 4, [0, 1, 2]) => pick!(4, [0, 1, 2]),
            (_, 4, [2, 1, 0]) => pick!(4, [2, 1, 0]),
            (_, channels, colours) => pick!(channels, colours),
        }
    }

    /// Calls `visit(pixel, value)` with the largest colour, over black, of each pixel that holds data.
    pub fn for_each_brightest(self, nodata: Option<f32>, mut visit: impl FnMut(usize, f32)) {
        for y in 0..self.height {
            Toned { pixels: self, nodata, low: 0.0, scale: 1.0 }.for_each_pixel(y, |x, [red, green, blue], alpha| {
                visit(y * self.width + x, red.max(green).max(blue) * alpha)
            });
        }
    }

    /// `None` if no pixel holds data.
    pub fn toned(self, levels: Levels) -> Option<Toned<'a>> {
        let nodata = levels.nodata.or((self.sample != SampleType::U8).then_some(0.0));
        let plain = Toned { pixels: self, nodata, low: 0.0, scale: 1.0 };
        let mut count = 0;
        let mut are_bytes = self.sample == SampleType::U16;
        if plain.keeps_every_pixel() {
            return (self.width * self.height > 0).then_some(plain);
        }
        plain.for_each_sample(|sample| {
            count += 1;
            are_bytes &= (sample as u32).is_multiple_of(257);
        });
        let (low, span) = match levels.range {
            _ if count == 0 => return None,
            _ if self.sample == SampleType::U8 => (0.0, 255.0),
            _ if are_bytes => (0.0, 65535.0),
            Some([low, high]) => (low, high - low),
            None => {
                let [low, high] = plain.at_ranks([(count - 1) / 200, count - 1 - (count - 1) / 200]);
                // Without a floor, the noise of an empty sea would be stretched from black to white.
                (low, (high - low).max(high.abs() / 4.0).max(if self.sample.is_float() { 1e-30 } else { 64.0 }))
            }
        };
        Some(Toned { low, scale: 255.0 / span, ..plain })
    }
}

impl Toned<'_> {
    /// The width and the height.
    pub fn sides(&self) -> [usize; 2] {
        [self.pixels.width, self.pixels.height]
    }

    fn keeps_every_pixel(&self) -> bool {
        self.nodata.is_none() && self.pixels.alpha.is_none() && self.pixels.mask.is_none()
    }

    /// Floats match as in GDAL, to within the rounding of a value that was written as text.
    #[inline(always)]
    fn is_nodata(&self, sample: f32) -> bool {
        self.nodata.is_some_and(|nodata| {
            // Near the largest float the sum overflows. That is what lets -3.40282e38 stand for it, as it does in GDAL.
            let is_near = || (sample - nodata).abs() < 2.0 * f32::EPSILON * (sample + nodata).abs();
            sample == nodata || (self.pixels.sample.is_float() && is_near())
        })
    }

    /// Calls `visit(x, colour, alpha)` for each pixel of a line that holds data.
    #[inline(always)]
    fn for_each_pixel(&self, y: usize, mut visit: impl FnMut(usize, [f32; 3], f32)) {
        let Pixels { bytes, width, stride, sample, channels, colours, alpha, mask, .. } = self.pixels;
        if let Some(chroma) = self.pixels.chroma {
            return self.pixels.for_each_yuv(chroma, y, |x, colour| {
                if !colour.iter().all(|&value| self.is_nodata(value.into())) {
                    visit(x, colour.map(f32::from), 1.0);
                }
            });
        }
        let line = &bytes[y * stride..][..width * channels * sample.size()];
        let opaque = sample.opaque();
        macro_rules! as_type {
            ($read:expr) => {
                for (x, pixel) in line.as_chunks().0.chunks_exact(channels).enumerate() {
                    let value = |channel: usize| -> f32 { $read(pixel[channel]) };
                    let colour = colours.map(value);
                    let alpha = alpha.map_or(1.0, |channel| (value(channel) / opaque).min(1.0));
                    if !colour.iter().all(|&value| self.is_nodata(value))
                        && mask.is_none_or(|mask| mask[y * width + x] != 0)
                        && colour.iter().all(|value| value.is_finite())
                        && alpha > 0.0
                    {
                        visit(x, colour, alpha);
                    }
                }
            };
        }
        match sample {
            SampleType::U8 => as_type!(|bytes| u8::from_ne_bytes(bytes).into()),
            SampleType::I8 => as_type!(|bytes| i8::from_ne_bytes(bytes).into()),
            SampleType::U16 => as_type!(|bytes| u16::from_ne_bytes(bytes).into()),
            SampleType::I16 => as_type!(|bytes| i16::from_ne_bytes(bytes).into()),
            SampleType::U32 => as_type!(|bytes| u32::from_ne_bytes(bytes) as f32),
            SampleType::I32 => as_type!(|bytes| i32::from_ne_bytes(bytes) as f32),
            SampleType::U64 => as_type!(|bytes| u64::from_ne_bytes(bytes) as f32),
            SampleType::I64 => as_type!(|bytes| i64::from_ne_bytes(bytes) as f32),
            SampleType::F16 => as_type!(|bytes| half::f16::from_ne_bytes(bytes).into()),
            SampleType::F32 => as_type!(f32::from_ne_bytes),
            SampleType::F64 => as_type!(|bytes| f64::from_ne_bytes(bytes) as f32),
        }
    }

    /// Those that decide the stretch. Where bands end at different places, one band's -9999 must not be among them.
    fn for_each_sample(&self, mut visit: impl FnMut(f32)) {
        let counts = |&sample: &f32| sample == 0.0 || !self.is_nodata(sample);
        for y in 0..self.pixels.height {
            self.for_each_pixel(y, |_, colour, _| colour.into_iter().filter(counts).for_each(&mut visit));
        }
    }

    /// The samples at these places in their sorted order, found a byte at a time, so that nothing is copied.
    fn at_ranks(&self, mut ranks: [usize; 2]) -> [f32; 2] {
        let short = self.pixels.sample == SampleType::U16;
        let mut found = [0_u64; 2];
        // A float's bits sort as the float does, once a positive one's sign is flipped and all of a negative one.
        let key = |sample: f32| {
            if short { sample as u32 } else { sample.to_bits() ^ ((sample.to_bits() as i32 >> 31) as u32 | 1 << 31) }
        };
        for byte in (0..if short { 2 } else { 4 }).rev() {
            let mut counts = [[0_usize; 256]; 2];
            self.for_each_sample(|sample| {
                let leading = u64::from(key(sample)) >> (8 * byte);
                (0..2).for_each(|which| {
                    counts[which][leading as usize & 255] += usize::from(leading >> 8 == found[which])
                });
            });
            for which in 0..2 {
                found[which] <<= 8;
                for count in counts[which] {
                    let Some(rest) = ranks[which].checked_sub(count) else { break };
                    ranks[which] = rest;
                    found[which] += 1;
                }
            }
        }
        found
            .map(|key| key as u32)
            .map(|key| if short { key as f32 } else { f32::from_bits(key ^ ((!key as i32 >> 31) as u32 | 1 << 31)) })
    }

    /// Writes line `y` as RGB bytes. What holds no data is black, and alpha composites onto black.
    #[inline(always)]
    pub fn line(&self, y: usize, rgb: &mut [u8]) {
        let rgb = rgb.as_chunks_mut::<3>().0;
        if self.pixels.sample == SampleType::U8 && self.keeps_every_pixel() {
            self.pixels.copy_line(y, rgb);
        } else {
            self.stretch_line(y, rgb);
        }
    }

    fn stretch_line(&self, y: usize, rgb: &mut [[u8; 3]]) {
        rgb.fill([0; 3]);
        self.for_each_pixel(y, |x, colour, alpha| {
            rgb[x] = colour.map(|sample| to_byte(f32::from(to_byte((sample - self.low) * self.scale)) * alpha));
        });
    }

    /// Scales them to fit a square chip, and centres them on black. [`Resize::letterbox_scratch_words`] sizes `scratch`.
    #[inline(always)]
    pub fn letterbox(&self, size: usize, chip: &mut [u8], scratch: &mut [u32]) {
        let source = self.sides();
        let target = letterbox_sides(source, size);
        let corner = 3 * ((size - target[1]) / 2 * size + (size - target[0]) / 2);
        chip.fill(0);
        Resize { source, target }.run(
            #[inline(always)]
            |y, line| self.line(y, line),
            &mut chip[corner..],
            3 * size,
            scratch,
        );
    }
}
