//! The settings of a stage's run, and the two presets.

use crate::engine::Device;
use crate::engine::nn::{Decay, Rule, Schedule};
use crate::error::AtPath;
use crate::models::Precision;
use crate::synth::{Form, Stage};
use crate::train::require_same;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;
use toml::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// Light networks, for minutes on two cores
    Small,
    /// The paper's networks at 256, for a GPU
    Paper,
}

/// `docs/synthetic.md` explains each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub stage: String,
    pub preset: Preset,
    pub size: usize,
    pub width: usize,
    pub epochs: u64,
    pub epoch_images: u64,
    pub batch: u64,
    pub lr: f64,
    /// Only the aligner has these three.
    pub critic_lr_scale: Option<f64>,
    pub cycle_weight: Option<f64>,
    pub identity_weight: Option<f64>,
    pub seed: u32,
    pub precision: Precision,
}

impl Settings {
    pub fn preset(stage: Stage, preset: Preset) -> Self {
        let (size, width, epochs, epoch_images, batch, lr) = match (stage, preset) {
            (Stage::Segmenter, Preset::Small) => (96, 16, 10, 1600, 8, 3e-3),
            (Stage::Aligner, Preset::Small) => (64, 16, 9, 400, 2, 2e-4),
            (Stage::Harmonizer, Preset::Small) => (64, 16, 10, 3200, 8, 1e-3),
            (Stage::Segmenter, Preset::Paper) => (256, 64, 50, 4000, 16, 1e-3),
            (Stage::Aligner, Preset::Paper) => (256, 64, 200, 1000, 1, 2e-4),
            (Stage::Harmonizer, Preset::Paper) => (256, 64, 100, 12_000, 12, 2e-4),
        };
        // A generator that starts as the identity is held there by the paper's weights for longer than a small run lasts.
        let weights = if preset == Preset::Small { [5.0, 0.5, 0.0] } else { [1.0, 10.0, 5.0] };
        let [critic_lr_scale, cycle_weight, identity_weight] =
            weights.map(|weight| (stage == Stage::Aligner).then_some(weight));
        let stage = stage.name().into();
        let precision = Precision::Auto;
        Self {
            stage,
            preset,
            size,
            width,
            epochs,
            epoch_images,
            batch,
            lr,
            critic_lr_scale,
            cycle_weight,
            identity_weight,
            seed: 0,
            precision,
        }
    }

    fn with(&self, given: &Table) -> Result<Self> {
        let mut table = Table::try_from(self).map_err(|cause| Error::Setting(cause.to_string()))?;
        table.iter_mut().for_each(|(key, value)| *value = given.get(key).unwrap_or(value).clone());
        table.try_into().map_err(|cause| Error::Setting(cause.to_string()))
    }

    /// What is `given` overrides the preset. The precision is settled, so that it is recorded.
    pub fn resolve(stage: Stage, given: &Table, device: &Device) -> Result<Self> {
        let settings = Self::preset(stage, Self::preset(stage, Preset::Small).with(given)?.preset).with(given)?;
        settings.validate().map_err(Error::Setting)?;
        Ok(Self { precision: settings.precision.for_training(device)?.into(), ..settings })
    }

    /// Those of a run that has begun, with which what is `given` must agree.
    pub fn recorded(config: &Path, stage: Stage, given: &Table) -> Result<Self> {
        let original: Self = toml::from_str(&crate::files::read_text(config)?).at(config)?;
        original.validate().at(config)?;
        require_same(&Self { stage: stage.name().into(), ..original.with(given)? }, &original, "start a new run")?;
        Ok(original)
    }

    fn validate(&self) -> std::result::Result<(), String> {
        self.form().validate()?;
        let rules = [
            ("epochs", "from 1 to 100000", (1..=100_000).contains(&self.epochs)),
            ("batch", "from 1 to 256", (1..=256).contains(&self.batch)),
            ("epoch_images", "from batch to 10000000", (self.batch..=10_000_000).contains(&self.epoch_images)),
            (
                "cycle_weight and identity_weight",
                "from 0 to 100",
                self.loss_weights().iter().all(|weight| (0.0..=100.0).contains(weight)),
            ),
            (
                "critic_lr_scale",
                "from 0 to 100",
                self.critic_lr_scale.is_none_or(|scale| (0.0..=100.0).contains(&scale)),
            ),
            ("lr", "above 0", self.lr > 0.0 && self.lr.is_finite()),
            (
                "batch × size² × width",
                "at most 2^28",
                self.batch.saturating_mul((self.size.pow(2) * self.width) as u64) <= 1 << 28,
            ),
        ];
        rules.iter().find(|rule| !rule.2).map_or(Ok(()), |(name, range, _)| Err(format!("{name} must be {range}")))
    }

    pub fn form(&self) -> Form {
        Form { size: self.size, width: self.width, light: self.preset == Preset::Small }
    }

    /// The weights of the cycle loss and of the identity loss.
    pub(super) fn loss_weights(&self) -> [f32; 2] {
        [self.cycle_weight, self.identity_weight].map(|weight| weight.unwrap_or(0.0) as f32)
    }

    pub(super) fn steps_per_epoch(&self) -> u64 {
        self.epoch_images / self.batch
    }

    pub(super) fn schedule(&self) -> Schedule {
        Schedule {
            peak: self.lr,
            warmup_steps: 0,
            steps: self.epochs * self.steps_per_epoch(),
            decay: Decay::LateLinear,
        }
    }

    /// Adam, with little momentum where there is an adversary.
    pub(super) fn rule(stage: Stage) -> Rule {
        Rule::AdamW { betas: [if stage == Stage::Segmenter { 0.9 } else { 0.5 }, 0.999], epsilon: 1e-8, decay: 0.0 }
    }
}
