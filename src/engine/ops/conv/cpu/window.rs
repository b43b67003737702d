//! Which source pixels a target pixel reads, for the forward pass and for the input's gradient.

use crate::engine::ops::conv::Geometry;
use crate::engine::tensor::Element;

/// A place in a batch of maps.
#[derive(Clone, Copy)]
pub struct Pixel {
    pub image: usize,
    pub y: usize,
    pub x: usize,
}

/// The sides of one image's activations.
#[derive(Clone, Copy)]
pub struct Map {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Map {
    /// The index of a pixel's first channel.
    #[inline(always)]
    pub fn offset(&self, Pixel { image, y, x }: Pixel) -> usize {
        ((image * self.height + y) * self.width + x) * self.channels
    }
}

/// A convolution seen from the map that it writes, in either direction.
#[derive(Clone, Copy)]
pub struct Window {
    pub geometry: Geometry,
    pub source: Map,
    pub target: Map,
    /// It runs from the convolution's output back to its input.
    pub backward: bool,
}

impl Window {
    pub fn new(geometry: Geometry, backward: bool) -> Self {
        let input = Map { height: geometry.height, width: geometry.width, channels: geometry.channels };
        let output = Map { height: geometry.out_height(), width: geometry.out_width(), channels: geometry.filters };
        let (source, target) = if backward { (output, input) } else { (input, output) };
        Self { geometry, source, target, backward }
    }

    /// The values that one target pixel reads, padding included.
    pub fn patch_length(&self) -> usize {
        self.geometry.taps() * self.source.channels
    }

    /// Along one axis of length `side`, the source position that a target position meets under `tap`.
    #[inline(always)]
    pub fn along(&self, position: usize, tap: usize, side: usize) -> Option<usize> {
        let Geometry { stride, padding, .. } = self.geometry;
        let source = if self.backward {
            let scaled = (position + padding).checked_sub(tap)?;
            // The usual strides avoid a division.
            match stride {
                1 => scaled,
                2 => (scaled % 2 == 0).then_some(scaled / 2)?,
                _ => (scaled % stride == 0).then_some(scaled / stride)?,
            }
        } else {
            (position * stride + tap).checked_sub(padding)?
        };
        (source < side).then_some(source)
    }

    /// Copies `patch.len()` values of a target pixel's patch, starting at value `first`. Padding reads as zero.
    #[inline(always)]
    pub fn gather<T: Element>(&self, source: &[T], pixel: Pixel, first: usize, patch: &mut [T]) {
        let Geometry { kernel, stride, padding, .. } = self.geometry;
        let channels = self.source.channels;
        let end = first + patch.len();
        let mut filled = 0;
        let mut copy = |tap: usize, taps: usize, from: Pixel| {
            let start = (tap * channels).max(first);
            let stop = ((tap + taps) * channels).min(end);
            if start < stop {
                let from = self.source.offset(from) + start - tap * channels;
                zero(&mut patch[filled..start - first]);
                patch[start - first..stop - first].copy_from_slice(&source[from..][..stop - start]);
                filled = stop - first;
            }
        };
        for r in 0..kernel {
            let Some(y) = self.along(pixel.y, r, self.source.height) else { continue };
            if self.backward {
                for s in 0..kernel {
                    if let Some(x) = self.along(pixel.x, s, self.source.width) {
                        copy(r * kernel + s, 1, Pixel { y, x, ..pixel });
                    }
                }
            } else {
                // The taps of one filter row are neighbours in memory.
                let left = pixel.x * stride;
                let from = padding.saturating_sub(left);
                let to = (self.source.width + padding).saturating_sub(left).min(kernel);
                copy(r * kernel + from, to.saturating_sub(from), Pixel { y, x: left + from - padding, ..pixel });
            }
        }
        zero(&mut patch[filled..]);
    }
}

#[inline(always)]
fn zero<T: Element>(values: &mut [T]) {
    if !values.is_empty() {
        values.fill(T::zeroed());
    }
}

/// An order in which to visit target pixels.
#[derive(Clone, Copy)]
pub struct Walk {
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    /// Visits `(top + y * step, left + x * step)`.
    pub step: usize,
    pub top: usize,
    pub left: usize,
    /// The same position of this many images comes in a row.
    pub abreast: usize,
}

impl Walk {
    pub fn row_major(batch: usize, map: Map) -> Self {
        Self { batch, height: map.height, width: map.width, step: 1, top: 0, left: 0, abreast: 1 }
    }

    pub fn length(&self) -> usize {
        self.batch * self.height * self.width
    }

    /// The pixels from position `start` on, which must lie inside the walk. The caller takes what it needs.
    #[inline(always)]
    pub fn starting_at(self, start: usize) -> impl Iterator<Item = Pixel> {
        let area = self.height * self.width;
        let mut first_image = start / (area * self.abreast) * self.abreast;
        let within = start - first_image * area;
        let images = self.abreast.min(self.batch - first_image);
        let mut image = first_image + within % images;
        let mut y = within / images / self.width;
        let mut x = within / images % self.width;
        std::iter::repeat_with(move || {
            let pixel = Pixel { image, y: self.top + y * self.step, x: self.left + x * self.step };
            image += 1;
            if image >= self.batch.min(first_image + self.abreast) {
                (y, x) = if x + 1 < self.width { (y, x + 1) } else { (y + 1, 0) };
                if y == self.height {
                    y = 0;
                    first_image = image;
                }
                image = first_image;
            }
            pixel
        })
    }
}
