use super::Classifier;
use crate::engine::{DType, Device};
use crate::{Error, Result};

/// The type in which the backbone computes. Weights, statistics, the head and the losses stay in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Precision {
    /// The fastest that the hardware has
    Auto,
    /// True f32, never TF32
    F32,
    /// 16 bits with the range of f32
    Bf16,
    /// For inference on CUDA
    F16,
    /// For inference, with a model from `c2net quantize`
    Int8,
}

impl Precision {
    /// Every precision.
    pub const ALL: [Self; 5] = [Self::Auto, Self::F32, Self::Bf16, Self::F16, Self::Int8];

    /// The type that it names; `None` for `Auto`.
    fn named(self) -> Option<DType> {
        match self {
            Self::Auto => None,
            Self::F32 => Some(DType::F32),
            Self::Bf16 => Some(DType::Bf16),
            Self::F16 => Some(DType::F16),
            Self::Int8 => Some(DType::U8),
        }
    }

    #[doc(hidden)]
    pub fn for_inference(self, device: &Device) -> Result<DType> {
        if self == Self::F16 && !device.is_cuda() {
            return Err(Error::Setting("f16 runs only on CUDA; on the CPU use bf16 or f32".into()));
        }
        Ok(self.named().unwrap_or(device.fastest_type(false)))
    }

    /// For inference, where `U8` is int8.
    #[doc(hidden)]
    pub fn for_model(self, model: &Classifier) -> Result<DType> {
        match (self, model.is_int8()) {
            (Self::Int8, false) => {
                model.require_int8_form()?;
                Err(Error::Setting("int8 needs a model that `c2net quantize` has calibrated".into()))
            }
            (Self::Auto, true) => Self::Int8.for_inference(model.device()),
            _ => self.for_inference(model.device()),
        }
    }

    #[doc(hidden)]
    pub fn for_training(self, device: &Device) -> Result<DType> {
        if self == Self::F16 {
            return Err(Error::Setting(
                "f16 is for inference, since its gradients would underflow; train in bf16 or f32".into(),
            ));
        }
        if self == Self::Int8 {
            return Err(Error::Setting(
                "int8 is for inference; train in bf16 or f32, and then run `c2net quantize`".into(),
            ));
        }
        Ok(self.named().unwrap_or(device.fastest_type(true)))
    }
}

#[doc(hidden)]
impl From<DType> for Precision {
    fn from(dtype: DType) -> Self {
        Self::ALL.into_iter().find(|precision| precision.named() == Some(dtype)).unwrap_or(Self::F32)
    }
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
