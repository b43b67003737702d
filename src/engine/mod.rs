//! The tensor engine: record ops on a [`Tape`], compile it to a [`Program`], replay that on a [`Device`].
//!
//! It knows nothing of ships, images or files.

pub mod device;
mod error;
pub mod nn;
pub mod ops;
pub mod program;
pub mod random;
pub mod tape;
pub mod tensor;

pub use device::{Device, State};
pub use error::{Error, Result};
pub use program::Program;
pub use tape::{Tape, Tensor};
pub use tensor::{DType, HostTensor, Spec};
