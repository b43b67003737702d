//! Raw frames, as cameras and frame grabbers deliver them.

use super::BoxStatus;
use crate::data::{ModelReadings, Region};
use crate::engine::ops::crop::{Cut, MAX_SIDE, SampleType};
use crate::{Error, Result};

/// 16-bit samples are in the processor's byte order.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PixelFormat {
    Grey8 = 1,
    Rgb8 = 2,
    Bgr8 = 3,
    Grey16 = 4,
    Rgb16 = 5,
    Bgr16 = 6,
}

impl PixelFormat {
    /// cbindgen:ignore
    pub const ALL: [Self; 6] = [Self::Grey8, Self::Rgb8, Self::Bgr8, Self::Grey16, Self::Rgb16, Self::Bgr16];

    fn channels(self) -> u32 {
        if matches!(self, Self::Grey8 | Self::Grey16) { 1 } else { 3 }
    }

    fn is_deep(self) -> bool {
        matches!(self, Self::Grey16 | Self::Rgb16 | Self::Bgr16)
    }

    pub fn pixel_bytes(self) -> usize {
        self.channels() as usize * (1 + usize::from(self.is_deep()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    pub format: PixelFormat,
    pub width: usize,
    pub height: usize,
    /// The bytes from the start of one row to the next, which need not be aligned.
    pub stride: usize,
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub pixels: &'a [u8],
    pub layout: FrameLayout,
}

impl FrameLayout {
    /// From the first byte of the frame to its last.
    pub fn bytes(&self) -> Result<usize> {
        let Self { width, height, stride, .. } = *self;
        let line = self.width.saturating_mul(self.format.pixel_bytes());
        if width == 0 || height == 0 {
            Err(Error::Setting(format!("the frame is {width}×{height}, and has no pixels")))
        } else if stride < line {
            Err(Error::Setting(format!("the frame's stride is {stride} bytes, and a row of it takes {line}")))
        } else if stride.max(height) > i32::MAX as usize {
            Err(Error::Setting("the frame's stride and height must each be under 2³¹".into()))
        } else {
            Ok((height - 1) * stride + line)
        }
    }

    /// Its address is counted from the frame's first byte.
    pub(super) fn cut(&self, region: &Region, readings: &ModelReadings) -> std::result::Result<Cut, BoxStatus> {
        let window = region.clipped([self.width, self.height])?;
        let format = self.format;
        if window.width.max(window.height) > MAX_SIDE {
            return Err(BoxStatus::TooLarge);
        }
        Ok(Cut {
            address: (window.y * self.stride + window.x * format.pixel_bytes()) as u64,
            absolute: false,
            stride: self.stride as u32,
            width: window.width as u32,
            height: window.height as u32,
            channels: format.channels(),
            blue_first: matches!(format, PixelFormat::Bgr8 | PixelFormat::Bgr16),
            deep: format.is_deep(),
            levels: readings.for_frames(if format.is_deep() { SampleType::U16 } else { SampleType::U8 }),
        })
    }
}
