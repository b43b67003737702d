//! Trains and runs fine-grained ship classifiers on overhead imagery, on CUDA and on the CPU.
//!
//! The library returns typed errors and never prints or exits. Each module imports only those below it:
//! [`bench`], [`check`], [`train`], [`report`], [`classifier`], [`models`], [`data`], [`engine`].

pub mod bench;
pub mod check;
pub mod classifier;
pub mod data;
pub mod engine;
mod error;
pub mod files;
pub mod models;
pub mod progress;
pub mod report;
pub mod train;

pub use error::{Error, Result};
