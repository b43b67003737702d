//! Trains and runs fine-grained ship classifiers on overhead imagery, on CUDA and on the CPU.
//!
//! To embed it, start at [`Model`] and [`Session`]. The modules serve the two programs, and may change.
//!
//! The library returns typed errors and never prints or exits. Each module imports only those below it:
//! `synth`, [`embed`], [`bench`], [`check`], [`train`], [`report`], [`classifier`], [`models`], [`data`], [`engine`].

pub mod bench;
pub mod check;
pub mod classifier;
pub mod data;
pub mod embed;
pub mod engine;
mod error;
mod ffi;
pub mod files;
pub mod models;
pub mod progress;
pub mod report;
#[cfg(feature = "cli")]
pub mod synth;
pub mod train;

pub use classifier::DeviceChoice;
pub use data::{Reading, Region};
pub use embed::{
    Answer, BoxStatus, Frame, FrameLayout, Model, ModelOptions, PixelFormat, Results, Session, SessionOptions,
};
pub use error::{Error, Result};
pub use models::Precision;
