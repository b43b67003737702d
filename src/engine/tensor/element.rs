use half::bf16;
use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    Bf16,
    /// Only CUDA computes in it.
    F16,
    U8,
    U32,
}

impl DType {
    /// The nearest value of a floating-point type.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::Bf16 => bf16::narrow(value as f32).widen().into(),
            Self::F16 => half::f16::from_f32(value as f32).into(),
            _ => (value as f32).into(),
        }
    }

    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::Bf16 | Self::F16 => 2,
            Self::U8 => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::Bf16 | Self::F16)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::U8 => "u8",
            Self::U32 => "u32",
        })
    }
}

/// A Rust type that tensors hold.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for bf16 {
    const DTYPE: DType = DType::Bf16;
}

impl Element for u8 {
    const DTYPE: DType = DType::U8;
}

impl Element for u32 {
    const DTYPE: DType = DType::U32;
}

/// A storage type for values that are computed in f32. The conversions vectorise, which `half`'s do not.
pub trait Float: Element {
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    /// Rounds to nearest, ties to even.
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) >> 16;
        Self::from_bits(if value.is_nan() { 0x7fc0 } else { rounded } as u16)
    }
}

/// Evaluates `$body` with `$float` naming the Rust type of a floating-point [`DType`].
macro_rules! with_float {
    ($dtype:expr, $float:ident => $body:expr) => {
        if $dtype == $crate::engine::DType::Bf16 {
            type $float = half::bf16;
            $body
        } else {
            type $float = f32;
            $body
        }
    };
}
pub(crate) use with_float;
