//! Raw frames, as cameras and frame grabbers deliver them.

use super::BoxStatus;
use crate::data::{ModelReadings, Region, Window};
use crate::engine::ops::crop::{Chroma, Cut, MAX_SIDE, SampleType, YuvMatrix};
use crate::{Error, Result};

/// How a frame stores its pixels. 16-bit samples are in the processor's byte order.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum PixelFormat {
    /// One byte.
    Grey8 = 1,
    /// Red, green and blue bytes.
    Rgb8 = 2,
    /// Blue, green and red bytes, as in OpenCV.
    Bgr8 = 3,
    /// One 16-bit sample.
    Grey16 = 4,
    /// Red, green and blue 16-bit samples.
    Rgb16 = 5,
    /// Blue, green and red 16-bit samples.
    Bgr16 = 6,
    /// Red, green and blue bytes, and a fourth that is ignored, since cameras leave anything in it.
    Rgba8 = 7,
    /// Blue, green and red bytes, and a fourth that is ignored.
    Bgra8 = 8,
    /// `height` rows of luma bytes, and straight after them half as many rows of U and V pairs, at the same stride. The
    /// colours are BT.601's in the studio range, as OpenCV takes them.
    Nv12 = 9,
    /// The same with BT.709's colours, which most HD video has.
    Nv12Bt709 = 10,
}

impl PixelFormat {
    /// Every format.
    ///
    /// cbindgen:ignore
    pub const ALL: [Self; 10] = [
        Self::Grey8,
        Self::Rgb8,
        Self::Bgr8,
        Self::Grey16,
        Self::Rgb16,
        Self::Bgr16,
        Self::Rgba8,
        Self::Bgra8,
        Self::Nv12,
        Self::Nv12Bt709,
    ];

    fn channels(self) -> u32 {
        match self {
            Self::Grey8 | Self::Grey16 | Self::Nv12 | Self::Nv12Bt709 => 1,
            Self::Rgb8 | Self::Bgr8 | Self::Rgb16 | Self::Bgr16 => 3,
            Self::Rgba8 | Self::Bgra8 => 4,
        }
    }

    fn sample(self) -> SampleType {
        if matches!(self, Self::Grey16 | Self::Rgb16 | Self::Bgr16) { SampleType::U16 } else { SampleType::U8 }
    }

    fn yuv_matrix(self) -> Option<YuvMatrix> {
        match self {
            Self::Nv12 => Some(YuvMatrix::BT601),
            Self::Nv12Bt709 => Some(YuvMatrix::BT709),
            _ => None,
        }
    }

    /// The bytes from one pixel of a row to the next. In NV12 that is the one byte of luma.
    pub fn pixel_bytes(self) -> usize {
        self.channels() as usize * self.sample().size()
    }

    /// The least stride for a frame of this width. NV12 rounds the width up to a whole pair of chroma bytes.
    pub fn row_bytes(self, width: usize) -> usize {
        let rounding = if self.yuv_matrix().is_some() { width % 2 } else { 0 };
        width.saturating_add(rounding).saturating_mul(self.pixel_bytes())
    }
}

/// The shape of a frame in memory.
#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    /// How each pixel is stored.
    pub format: PixelFormat,
    /// The pixels in a row.
    pub width: usize,
    /// The rows of pixels.
    pub height: usize,
    /// The bytes from the start of one row to the next, which need not be aligned.
    pub stride: usize,
}

/// A raw frame in the host's memory.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// At least [`FrameLayout::bytes`] of them.
    pub pixels: &'a [u8],
    /// How those bytes are arranged.
    pub layout: FrameLayout,
}

impl FrameLayout {
    /// The layout of a frame whose rows follow one another without a gap.
    ///
    /// ```
    /// use c2net::{FrameLayout, PixelFormat};
    /// assert_eq!(FrameLayout::packed(PixelFormat::Nv12, 1920, 1080).bytes()?, 1920 * 1080 * 3 / 2);
    /// # Ok::<(), c2net::Error>(())
    /// ```
    pub fn packed(format: PixelFormat, width: usize, height: usize) -> Self {
        Self { format, width, height, stride: format.row_bytes(width) }
    }

    /// The bytes from the first of the frame to its last. It fails for a layout that no frame can have.
    pub fn bytes(&self) -> Result<usize> {
        let Self { width, height, stride, format } = *self;
        let line = format.row_bytes(width);
        if width == 0 || height == 0 {
            Err(Error::Setting(format!("the frame is {width}×{height}, and has no pixels")))
        } else if stride < line {
            Err(Error::Setting(format!("the frame's stride is {stride} bytes, and a row of it takes {line}")))
        } else if stride.max(height) > i32::MAX as usize {
            Err(Error::Setting("the frame's stride and height must each be under 2³¹".into()))
        } else {
            Ok((self.stored_rows() - 1) * stride + line)
        }
    }

    /// The rows in memory, with those of the chroma.
    pub(super) fn stored_rows(&self) -> usize {
        self.height + if self.format.yuv_matrix().is_some() { self.height.div_ceil(2) } else { 0 }
    }

    /// The pixels of the frame that a box covers, with that share of its sides around it.
    pub(super) fn window(&self, region: &Region, margin: f64) -> std::result::Result<Window, BoxStatus> {
        let window = region.with_margin(margin, [self.width, self.height])?;
        if window.width.max(window.height) > MAX_SIDE { Err(BoxStatus::TooLarge) } else { Ok(window) }
    }

    /// The least part of the frame that holds `window` and is a frame itself. In NV12 it starts at an even row and column.
    pub(super) fn patch_around(&self, window: Window) -> Window {
        let Window { x, y, width, height } = window;
        if self.format.yuv_matrix().is_none() {
            return window;
        }
        Window { x: x - x % 2, y: y - y % 2, width: width + x % 2, height: height + y % 2 }
    }

    /// The layout of a `patch` that has been copied out.
    pub(super) fn of_patch(&self, patch: Window) -> Self {
        Self::packed(self.format, patch.width, patch.height)
    }

    /// The bytes from the start of the frame to one of the stored rows of a `patch`.
    pub(super) fn patch_row_start(&self, patch: Window, row: usize) -> usize {
        let frame_row = match row.checked_sub(patch.height) {
            None => patch.y + row,
            Some(chroma_row) => self.height + patch.y / 2 + chroma_row,
        };
        frame_row * self.stride + patch.x * self.format.pixel_bytes()
    }

    /// Describes a window to the crop. Its address is counted from the frame's first byte.
    pub(super) fn cut(&self, window: Window, readings: &ModelReadings) -> Cut {
        let Window { x, y, width, height } = window;
        let format = self.format;
        let address = y * self.stride + x * format.pixel_bytes();
        let chroma = |matrix| {
            let pair = (self.height + y / 2) * self.stride + x - x % 2;
            Chroma { offset: pair - address, odd_x: x % 2, odd_y: y % 2, matrix }
        };
        Cut {
            address: address as u64,
            absolute: false,
            stride: self.stride as u32,
            width: width as u32,
            height: height as u32,
            channels: format.channels(),
            blue_first: matches!(format, PixelFormat::Bgr8 | PixelFormat::Bgr16 | PixelFormat::Bgra8),
            deep: format.sample() == SampleType::U16,
            chroma: format.yuv_matrix().map(chroma),
            levels: readings.for_frames(format.sample()),
        }
    }
}
