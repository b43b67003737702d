//! The networks under the head. Each is one file with a [`Definition`] for each of its configurations, and timm's tensor names.
//!
//! A backbone only records its forward pass. Its gradients, its ONNX graph and its int8 form all come from that tape.

mod convnext;
mod densenet;
mod efficientnet;
mod layers;
mod pass;
mod pyramidnet;
mod resnet;
mod shufflenet;
mod swin;

pub use layers::Scope;
pub use pass::{Dropping, Pass};

use super::NORMALISATION;
use crate::engine::ops::input::Normalisation;
use crate::engine::{Result, Tensor};
use serde::{Deserialize, Serialize};

/// The network under the head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "snake_case"))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Backbone {
    /// ResNet-18
    Resnet18,
    /// ResNet-34
    Resnet34,
    /// ResNet-50
    Resnet50,
    /// ResNet-101
    Resnet101,
    /// ConvNeXt-T, the most accurate
    ConvnextTiny,
    /// ResNeXt-50, with 32 groups of 4 channels
    Resnext50_32x4d,
    /// ResNet-50 with twice the inner channels
    WideResnet50_2,
    /// DenseNet-121
    Densenet121,
    /// ShuffleNet V2 1.0×, the lightest
    ShufflenetV2,
    /// EfficientNetV2-S
    Efficientnetv2S,
    /// Swin-T, for sizes that are multiples of 224
    SwinTiny,
    /// ResNet-110, for small images
    Resnet110,
    /// PyramidNet-110, for small images
    Pyramidnet110,
}

impl Backbone {
    /// Every backbone.
    pub const ALL: &[Self] = &[
        Self::Resnet18,
        Self::Resnet34,
        Self::Resnet50,
        Self::Resnet101,
        Self::ConvnextTiny,
        Self::Resnext50_32x4d,
        Self::WideResnet50_2,
        Self::Densenet121,
        Self::ShufflenetV2,
        Self::Efficientnetv2S,
        Self::SwinTiny,
        Self::Resnet110,
        Self::Pyramidnet110,
    ];

    #[doc(hidden)]
    pub fn definition(self) -> Definition {
        match self {
            Self::Resnet18 => resnet::RESNET18,
            Self::Resnet34 => resnet::RESNET34,
            Self::Resnet50 => resnet::RESNET50,
            Self::Resnet101 => resnet::RESNET101,
            Self::ConvnextTiny => convnext::TINY,
            Self::Resnext50_32x4d => resnet::RESNEXT50,
            Self::WideResnet50_2 => resnet::WIDE_RESNET50,
            Self::Densenet121 => densenet::DENSENET121,
            Self::ShufflenetV2 => shufflenet::V2,
            Self::Efficientnetv2S => efficientnet::V2_S,
            Self::SwinTiny => swin::TINY,
            Self::Resnet110 => resnet::RESNET110,
            Self::Pyramidnet110 => pyramidnet::PYRAMIDNET110,
        }
    }
}

impl std::fmt::Display for Backbone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A backbone's layers, with their weights declared.
pub trait Network: Send + Sync {
    /// Of the trunk.
    fn channels(&self) -> usize;

    /// Records the pass from normalised images to the last feature map.
    fn trunk(&self, pass: &mut Pass<'_>, images: Tensor) -> Result<Tensor>;
}

/// Declares a network's weights.
type Build = fn(&mut Scope<'_>) -> Result<Box<dyn Network>>;

/// All that differs between backbones.
#[derive(Clone, Copy)]
pub struct Definition {
    pub build: Build,
    /// How much smaller the trunk is than the image.
    pub stride: usize,
    /// An image's side is a multiple of it.
    pub size_step: usize,
    /// What its pretrained weights expect.
    pub normalisation: Normalisation,
    /// Stochastic depth needs them.
    pub has_residuals: bool,
    pub defaults: Defaults,
}

impl Definition {
    /// What most backbones have.
    const fn of(build: Build, defaults: Defaults) -> Self {
        Self { build, stride: 32, size_step: 1, normalisation: NORMALISATION, has_residuals: true, defaults }
    }
}

/// The settings that a backbone trains with, unless others are given. `docs/training.md` explains each.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub pretrained: &'static str,
    pub size: usize,
    pub lr: f64,
    pub head_lr_scale: f64,
    pub drop_path: f64,
    pub decay_vectors: bool,
}

impl Defaults {
    const RESNET: Self =
        Self { pretrained: "tv_in1k", size: 224, lr: 3e-4, head_lr_scale: 3.0, drop_path: 0.0, decay_vectors: true };
    /// For a backbone with no weights to download.
    const FROM_SCRATCH: Self =
        Self { pretrained: "none", lr: 2e-3, head_lr_scale: 1.0, decay_vectors: false, ..Self::RESNET };
}

/// Each block's place among `count`, from 0 to 1. Stochastic depth drops the later ones more often.
fn depths(count: usize) -> impl Iterator<Item = f32> {
    (0..count).map(move |block| block as f32 / (count - 1) as f32)
}
