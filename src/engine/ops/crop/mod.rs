//! Boxes of raw frames to letterboxed RGB bytes. Every device gives the same bytes, and files take the same steps.

mod cost;
mod cpu;
mod cuda;
mod pixels;
mod reference;
mod resize;

pub use pixels::{Levels, Pixels, SampleType, Toned};
pub use resize::{Resize, letterbox_sides};

use crate::engine::tape::Op;
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The longest side of a box, for which the CPU keeps working memory.
pub const MAX_SIDE: usize = 1 << 15;

/// One box, which is a row of the op's table. One with no width gives a black chip.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cut {
    /// Of its first pixel: in the device's memory if `absolute`, and else within the op's pool.
    pub address: u64,
    pub absolute: bool,
    pub stride: u32,
    pub width: u32,
    pub height: u32,
    /// 1 or 3.
    pub channels: u32,
    pub blue_first: bool,
    pub deep: bool,
    pub levels: Levels,
}

impl Cut {
    pub const WORDS: usize = 12;

    /// As `Cut` of `kernels/crop.cu`. What is not set is NaN.
    pub fn to_words(self) -> [u32; Self::WORDS] {
        let [low, high] = self.levels.range.unwrap_or([f32::NAN; 2]);
        let nodata = self.levels.nodata.unwrap_or(f32::NAN);
        let Self { address, absolute, stride, width, height, channels, blue_first, deep, .. } = self;
        let [absolute, blue_first, deep] = [absolute, blue_first, deep].map(u32::from);
        [
            address as u32,
            (address >> 32) as u32,
            absolute,
            stride,
            width,
            height,
            channels,
            blue_first,
            deep,
            nodata.to_bits(),
            low.to_bits(),
            high.to_bits(),
        ]
    }

    fn from_words(words: [u32; Self::WORDS]) -> Self {
        let [first, second, absolute, stride, width, height, channels, blue_first, deep, ..] = words;
        let [nodata, low, high] =
            [9, 10, 11].map(|word| Some(f32::from_bits(words[word])).filter(|value| !value.is_nan()));
        let address = u64::from(second) << 32 | u64::from(first);
        let levels = Levels { range: low.zip(high).map(Into::into), nodata };
        Self {
            address,
            absolute: absolute != 0,
            stride,
            width,
            height,
            channels,
            blue_first: blue_first != 0,
            deep: deep != 0,
            levels,
        }
    }

    pub fn line_bytes(&self) -> usize {
        self.width as usize * self.channels as usize * (1 + usize::from(self.deep))
    }

    /// From its first byte to its last.
    pub fn extent(&self) -> usize {
        (self.height as usize).saturating_sub(1) * self.stride as usize + self.line_bytes()
    }

    /// `bytes` starts at its first pixel.
    pub fn pixels<'a>(&self, bytes: &'a [u8]) -> Pixels<'a> {
        let [width, height, stride, channels] =
            [self.width, self.height, self.stride, self.channels].map(|count| count as usize);
        let colours = if channels == 1 {
            [0; 3]
        } else if self.blue_first {
            [2, 1, 0]
        } else {
            [0, 1, 2]
        };
        let sample = if self.deep { SampleType::U16 } else { SampleType::U8 };
        Pixels { bytes, width, height, stride, sample, channels, colours, alpha: None, mask: None }
    }
}

impl Tape {
    /// The chips, `u8[N, size, size, 3]`, and for each a `u32` that is 1 if it holds any data.
    ///
    /// `table` is `u32[N, Cut::WORDS]`. Whoever writes it answers for its boxes lying in live memory or in `pool`.
    pub(crate) fn crop(&mut self, table: Tensor, pool: Tensor, size: usize) -> Result<[Tensor; 2]> {
        let [batch, _] = self.dims("crop", table)?;
        self.expect("crop", table, &Spec::new(DType::U32, &[batch, Cut::WORDS]))?;
        self.expect("crop", pool, &Spec::new(DType::U8, &[self.spec(pool).elements()]))?;
        let outputs = [Spec::new(DType::U8, &[batch, size, size, 3]), Spec::new(DType::U32, &[batch])];
        Ok(self.push(Crop { batch, size }, &[table, pool], outputs))
    }
}

/// `(table, pool) → (chips, has data)`
#[derive(Clone, Copy, Debug)]
pub struct Crop {
    batch: usize,
    size: usize,
}

impl Op for Crop {}
