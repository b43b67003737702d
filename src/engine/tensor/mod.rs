//! Element types, shapes and tensors in host memory.

mod element;
mod host;

pub(crate) use element::with_float;
pub use element::{DType, Element, Float};
pub use half::bf16;
pub use host::HostTensor;

use std::fmt;

/// The type and shape of a dense, row-major tensor. Activations are NHWC.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Spec {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Spec {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec() }
    }

    pub fn f32(shape: &[usize]) -> Self {
        Self::new(DType::F32, shape)
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// The length of the last axis.
    pub fn channels(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
