//! The work in each kernel, for profiles.

use super::Geometry;
use super::quantized::{Dequantize, PackQuantized, PackedQuantizedConv, Quantize};
use super::{ConvFilterGrad, PackFilter, PackedConv, PackedInputGrad};
use crate::engine::DType;
use crate::engine::device::Cost;

impl Geometry {
    /// Taps that fall on padding count too, as is usual, and so do the products that Winograd's method saves.
    pub(in crate::engine::ops) fn flops(&self) -> usize {
        2 * self.out_pixels() * self.filters * self.taps() * self.channels
    }
}

impl Cost for PackedConv {
    fn flops(&self) -> usize {
        self.0.geometry.flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.geometry.dtype
    }
}

impl Cost for PackedInputGrad {
    fn flops(&self) -> usize {
        self.0.geometry.flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.geometry.dtype
    }
}

impl Cost for ConvFilterGrad {
    fn flops(&self) -> usize {
        self.0.flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.dtype
    }
}

impl Cost for PackFilter {
    fn flops(&self) -> usize {
        usize::from(self.fold) * self.filters * self.taps * self.channels
    }
}

impl Cost for PackedQuantizedConv {
    fn flops(&self) -> usize {
        self.0.geometry.flops()
    }

    fn arithmetic(&self) -> DType {
        DType::U8
    }
}

impl Cost for PackQuantized {
    fn flops(&self) -> usize {
        self.filters * self.length
    }
}

impl Cost for Quantize {
    fn flops(&self) -> usize {
        2 * self.length
    }
}

impl Cost for Dequantize {
    fn flops(&self) -> usize {
        2 * self.length
    }
}
