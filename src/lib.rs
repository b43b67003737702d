//! Trains and runs fine-grained ship classifiers on overhead imagery, on CUDA and on the CPU.
//!
//! To embed it, open a [`Model`] once, and give each thread a [`Session`] of it. A session classifies [`Region`]s of a
//! raw [`Frame`], or whole encoded images, into the caller's [`Results`]. The library returns typed errors, and never
//! prints or exits.
//!
//! ```no_run
//! use c2net::{Answer, BoxStatus, Model, Session};
//!
//! let model = Model::open("model.safetensors", Default::default())?;
//! let mut session = Session::new(&model, Default::default())?;
//!
//! let jpeg = std::fs::read("ship.jpg")?;
//! let mut answers = [Answer::default()];
//! session.classify_encoded(&[&jpeg], &mut answers.as_mut_slice().into())?;
//! match answers[0].status {
//!     BoxStatus::Answered => println!("{}", model.labels()[answers[0].class_index as usize]),
//!     _ => println!("{}", session.cause(0)),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

// The modules serve the two programs and the tests, and may change. `docs/architecture.md` describes them.
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod data;
#[doc(hidden)]
pub mod embed;
#[doc(hidden)]
pub mod engine;
mod error;
mod ffi;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod inference;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod labels;
#[doc(hidden)]
pub mod models;
#[doc(hidden)]
pub mod progress;
#[doc(hidden)]
pub mod report;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod synth;
#[doc(hidden)]
pub mod train;

#[doc(inline)]
pub use data::{Reading, Region};
#[doc(inline)]
pub use embed::{
    Answer, BoxStatus, Frame, FrameLayout, Model, ModelOptions, PixelFormat, Results, Session, SessionOptions,
};
#[doc(inline)]
pub use engine::Error as EngineError;
pub use error::{Error, Result};
#[doc(inline)]
pub use inference::DeviceChoice;
#[doc(inline)]
pub use models::{Architecture, Backbone, Calibration, HeadKind, Precision};
