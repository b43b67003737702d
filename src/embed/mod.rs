//! The library for sensor stations: a [`Model`] that threads share, and a [`Session`] for each of them.
//!
//! It prints nothing, starts no global thread pool, and writes only an optional cache. `docs/library.md` is its manual.
#![warn(missing_docs)]

mod answers;
mod delivery;
mod frame;
mod model;
mod patches;
mod session;

pub use answers::{Answer, BoxStatus, Results};
pub use frame::{Frame, FrameLayout, PixelFormat};
pub use model::{Model, ModelOptions};
pub use session::{Session, SessionOptions};
