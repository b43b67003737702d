use crate::engine::{DType, Device};
use crate::{Error, Result};

/// The type in which the backbone computes. Weights, statistics, the head and the losses stay in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The fastest that the hardware has
    Auto,
    /// True f32, never TF32
    F32,
    Bf16,
    /// For inference on CUDA
    F16,
}

impl Precision {
    /// The type that it names; `None` for `Auto`.
    fn named(self) -> Option<DType> {
        match self {
            Self::Auto => None,
            Self::F32 => Some(DType::F32),
            Self::Bf16 => Some(DType::Bf16),
            Self::F16 => Some(DType::F16),
        }
    }

    pub fn for_inference(self, device: &Device) -> Result<DType> {
        if self == Self::F16 && !device.is_cuda() {
            return Err(Error::Setting("f16 runs only on CUDA; on the CPU use bf16 or f32".into()));
        }
        Ok(self.named().unwrap_or(device.fastest_type(false)))
    }

    pub fn for_training(self, device: &Device) -> Result<DType> {
        if self == Self::F16 {
            return Err(Error::Setting(
                "f16 is for inference, since its gradients would underflow; train in bf16 or f32".into(),
            ));
        }
        Ok(self.named().unwrap_or(device.fastest_type(true)))
    }
}

impl From<DType> for Precision {
    fn from(dtype: DType) -> Self {
        [Self::Bf16, Self::F16].into_iter().find(|precision| precision.named() == Some(dtype)).unwrap_or(Self::F32)
    }
}
