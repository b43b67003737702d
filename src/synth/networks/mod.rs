//! The networks of the three stages. `tests/reference/synth_torch.py` has a twin of each, with the same tensor names.
//!
//! They take and give f32, with colours from −1 to 1, and compute in the type that they are asked to.

mod critics;
mod harmonizer;
mod layer;
mod translator;
mod unet;

pub use critics::{DomainCritic, ImageCritic, PatchCritic};
pub use harmonizer::Harmonizer;
pub use translator::Translator;
pub use unet::UNet;

use serde::{Deserialize, Serialize};

/// The slope of every leaky ReLU.
const LEAK: f32 = 0.2;
/// Three gains, and then three offsets; see [`Tape::retouch`](crate::engine::Tape::retouch).
const CHANGE_CHANNELS: usize = 6;

/// The three networks of the pipeline, in the order that they are trained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    Segmenter,
    Aligner,
    Harmonizer,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Segmenter, Self::Aligner, Self::Harmonizer];

    pub fn name(self) -> &'static str {
        ["segmenter", "aligner", "harmonizer"][self as usize]
    }
}

/// What a model file says of its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Form {
    /// The side of the square that it works on.
    pub size: usize,
    /// The filters of its first layer.
    pub width: usize,
    /// It has fewer and cheaper layers than the paper's.
    pub light: bool,
}

impl Form {
    pub fn validate(&self) -> Result<(), String> {
        if !(32..=1024).contains(&self.size) || !self.size.is_multiple_of(32) {
            return Err("size must be a multiple of 32, from 32 to 1024".into());
        }
        if (2..=128).contains(&self.width) { Ok(()) } else { Err("width must be from 2 to 128".into()) }
    }
}
