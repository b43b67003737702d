//! The work in each kernel, for profiles.

use super::Geometry;
use super::quantized::{Dequantize, PackQuantized, PackedQuantizedConv, Quantize};
use super::{FilterGrad, JoinedConv, PackFilter, PackedConv, PackedInputGrad};
use crate::engine::DType;
use crate::engine::device::Cost;
use crate::engine::ops::norm::Epilogue;

impl Geometry {
    /// Taps that fall on padding count too, as is usual, and so do the products that Winograd's method saves.
    pub(in crate::engine::ops) fn flops(&self) -> usize {
        2 * self.out_pixels() * self.filters * self.taps() * self.channels
    }

    /// Such as `3×3`, or with a stride `3×3/2`.
    pub(in crate::engine::ops) fn window_text(&self) -> String {
        let stride = if self.stride > 1 { format!("/{}", self.stride) } else { String::new() };
        format!("{0}×{0}{stride}", self.kernel)
    }
}

impl Cost for PackedConv {
    fn detail(&self) -> String {
        self.0.geometry.window_text()
            + self.0.norm.map_or("", Epilogue::text)
            + self.2.map_or("", |activation| activation.text())
    }

    fn flops(&self) -> usize {
        self.0.geometry.flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.geometry.dtype
    }
}

impl Cost for PackedInputGrad {
    fn detail(&self) -> String {
        self.0.geometry.window_text() + if self.0.addend { " +add" } else { "" }
    }

    fn flops(&self) -> usize {
        self.0.geometry.flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.geometry.dtype
    }
}

impl Cost for JoinedConv {
    fn detail(&self) -> String {
        self.main.window_text() + " +shortcut" + Epilogue { residual: false, relu: self.relu }.text()
    }

    fn flops(&self) -> usize {
        self.main.flops() + self.shortcut.flops()
    }

    fn arithmetic(&self) -> DType {
        self.main.dtype
    }
}

impl Cost for FilterGrad {
    fn detail(&self) -> String {
        self.0.window_text()
    }

    fn flops(&self) -> usize {
        self.0.flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.dtype
    }
}

impl Cost for PackFilter {
    fn detail(&self) -> String {
        let side = self.taps.isqrt();
        format!(
            "{side}×{side}{}{}",
            if self.fold { " +norm" } else { "" },
            if self.transposed { " transposed" } else { "" }
        )
    }

    fn flops(&self) -> usize {
        usize::from(self.fold) * self.filters * self.taps * self.channels
    }
}

impl Cost for PackedQuantizedConv {
    fn detail(&self) -> String {
        self.0.geometry.window_text() + self.0.quantization.epilogue().text()
    }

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
