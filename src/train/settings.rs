//! Every setting of a run, and how the preset, a config file and the command line combine into them.

use crate::data::Reading;
use crate::engine::nn::{Decay, Rule, Schedule};
use crate::engine::ops::input::Augmentation;
use crate::error::{AtPath, Error, Result};
use crate::models::{
    Architecture, Backbone, Defaults, HeadKind, LossGroup, Objective, Precision, TensorFile, pretrained,
};
use crate::progress::Progress;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use toml::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// AdamW for 30 epochs, with label smoothing
    Default,
    /// The paper's width of 1, and its SGD for 200 epochs
    Paper,
    /// ConvNeXt-T for 20 epochs
    Accurate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum OptimizerKind {
    Adamw,
    Sgd,
}

/// `docs/training.md` explains each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub preset: Preset,
    pub backbone: Backbone,
    pub size: usize,
    pub head: HeadKind,
    pub heads: usize,
    pub width: usize,
    pub proxies: usize,
    pub pretrained: String,
    pub init: Option<PathBuf>,
    pub class_names: Option<PathBuf>,
    pub bands: Option<[u16; 3]>,
    pub range: Option<[f64; 2]>,
    pub nodata: Option<f64>,
    pub margin: Option<f64>,
    pub val_fraction: f64,
    pub epochs: u32,
    pub batch: usize,
    pub seed: u32,
    pub precision: Precision,
    pub optimizer: OptimizerKind,
    pub lr: f64,
    pub head_lr_scale: f64,
    pub momentum: f64,
    pub weight_decay: f64,
    pub decay_vectors: bool,
    pub drop_path: f64,
    pub mixup: f64,
    pub warmup_fraction: f64,
    pub clip_norm: f64,
    pub label_smoothing: f64,
    pub effect_weight: f64,
    pub fdcam_weight: f64,
    pub fam_weight: f64,
    pub frm: bool,
    pub log_dec: bool,
    pub log_agg: bool,
    pub balance: f64,
    pub warp: f64,
    pub tilt: f64,
    pub zoom: f64,
    pub grey: f64,
}

impl Default for Settings {
    /// `docs/accuracy.md` has the measurements behind these.
    fn default() -> Self {
        Self::for_backbone(Architecture::default().backbone)
    }
}

impl Settings {
    /// The default preset, with what this backbone brings.
    pub fn for_backbone(backbone: Backbone) -> Self {
        let Architecture { head, heads, width, proxies, .. } = Architecture::default();
        let Defaults { pretrained, size, lr, head_lr_scale, drop_path, decay_vectors } = backbone.definition().defaults;
        Self {
            preset: Preset::Default,
            backbone,
            size,
            head,
            heads,
            width,
            proxies,
            pretrained: pretrained.into(),
            init: None,
            class_names: None,
            bands: None,
            range: None,
            nodata: None,
            margin: None,
            val_fraction: 0.1,
            epochs: 30,
            batch: 16,
            seed: 0,
            precision: Precision::Auto,
            optimizer: OptimizerKind::Adamw,
            lr,
            head_lr_scale,
            momentum: 0.9,
            weight_decay: 0.05,
            decay_vectors,
            drop_path,
            mixup: 0.0,
            warmup_fraction: 0.1,
            clip_norm: 10.0,
            label_smoothing: 0.1,
            effect_weight: 1.0,
            fdcam_weight: 0.1,
            fam_weight: 0.1,
            frm: true,
            log_dec: true,
            log_agg: true,
            balance: 0.5,
            warp: 0.5,
            tilt: 15.0,
            zoom: 0.15,
            grey: 0.25,
        }
    }

    fn paper(backbone: Backbone) -> Self {
        Self {
            preset: Preset::Paper,
            width: 1,
            epochs: 200,
            optimizer: OptimizerKind::Sgd,
            lr: 1e-3,
            head_lr_scale: 1.0,
            weight_decay: 1e-3,
            decay_vectors: true,
            drop_path: 0.0,
            warmup_fraction: 0.05,
            label_smoothing: 0.0,
            fdcam_weight: 1.0,
            fam_weight: 1.0,
            balance: 0.0,
            warp: 1.0,
            grey: 0.0,
            ..Self::for_backbone(backbone)
        }
    }

    /// The preset that is `given`, for the backbone that is given, or else for `inherited`, or else for its own.
    fn preset_of(given: &Table, inherited: Option<Backbone>) -> Result<Self> {
        let named = Self::default().with(given)?;
        let backbone = given.contains_key("backbone").then_some(named.backbone).or(inherited);
        Ok(match named.preset {
            Preset::Default => Self::for_backbone(backbone.unwrap_or(named.backbone)),
            Preset::Paper => Self::paper(backbone.unwrap_or(named.backbone)),
            preset @ Preset::Accurate => {
                Self { preset, epochs: 20, ..Self::for_backbone(backbone.unwrap_or(Backbone::ConvnextTiny)) }
            }
        })
    }

    /// The settings that a config file gives. Its relative paths start from its own folder.
    pub fn read_config(path: &Path) -> Result<Table> {
        let text = crate::files::read_text(path)?;
        // Read as settings, a wrong key or type is an error that shows its line.
        toml::from_str::<Self>(&text).at(path)?;
        let given: Table = toml::from_str(&text).at(path)?;
        Self::preset_of(&given, None)?.with(&given)?.validate().at(path)?;
        Ok(Self::anchor_paths(given, path.parent().unwrap_or(Path::new(""))))
    }

    /// Makes the paths among `given` absolute, so that a recorded config works from any folder.
    pub fn anchor_paths(mut given: Table, folder: &Path) -> Table {
        for (key, value) in
            given.iter_mut().filter(|(key, _)| ["init", "class_names", "pretrained"].contains(&key.as_str()))
        {
            let Some(Ok(path)) = value.as_str().map(|text| std::path::absolute(folder.join(text))) else { continue };
            if key != "pretrained" || path.is_file() {
                *value = path.to_string_lossy().as_ref().into();
            }
        }
        given
    }

    /// What is `given` overrides the form of the `init` model, which overrides the preset.
    pub fn resolve(given: &Table) -> Result<Self> {
        let init = Self::default().with(given)?.init;
        let parent = init.map(|init| Architecture::of(&TensorFile::open(&init)?)).transpose()?;
        let mut base = Self::preset_of(given, parent.as_ref().map(|parent| parent.backbone))?;
        if let Some(Architecture { size, head, heads, width, proxies, margin, .. }) = parent {
            base = Self { size, head, heads, width, proxies, margin: (margin > 0.0).then_some(margin), ..base };
        }
        let settings = base.with(given)?;
        settings.validate().map_err(Error::Setting)?;
        Ok(settings)
    }

    pub(super) fn with(&self, given: &Table) -> Result<Self> {
        let mut table = to_table(self)?;
        table.extend(given.clone());
        table.try_into().map_err(|cause| Error::Setting(cause.to_string()))
    }

    pub(super) fn require_unchanged(&self, original: &Self) -> Result<()> {
        require_same(self, original, "start a new run, with --init if you want these weights")
    }

    fn validate(&self) -> std::result::Result<(), String> {
        self.architecture(vec![String::new()], None).validate()?;
        if self.drop_path > 0.0 && !self.backbone.definition().has_residuals {
            return Err(format!("{} has no residual blocks to leave out, so drop_path must be 0", self.backbone));
        }
        let share = |value: f64| (0.0..1.0).contains(&value);
        let rules = [
            ("epochs", "from 1 to 100000", (1..=100_000).contains(&self.epochs)),
            ("batch", "from 1 to 1024", (1..=1024).contains(&self.batch)),
            ("lr", "above 0", self.lr > 0.0 && self.lr.is_finite()),
            ("clip_norm", "above 0", self.clip_norm > 0.0 && self.clip_norm.is_finite()),
            ("head_lr_scale", "at least 0", (0.0..f64::INFINITY).contains(&self.head_lr_scale)),
            ("weight_decay", "at least 0", (0.0..f64::INFINITY).contains(&self.weight_decay)),
            ("effect_weight", "from 0 to 100", (0.0..=100.0).contains(&self.effect_weight)),
            ("fdcam_weight", "from 0 to 100", (0.0..=100.0).contains(&self.fdcam_weight)),
            ("fam_weight", "from 0 to 100", (0.0..=100.0).contains(&self.fam_weight)),
            ("drop_path", "at least 0 and below 1", share(self.drop_path)),
            ("mixup", "from 0 to 1", (0.0..=1.0).contains(&self.mixup)),
            ("balance", "from 0 to 1", (0.0..=1.0).contains(&self.balance)),
            ("warp", "from 0 to 1", (0.0..=1.0).contains(&self.warp)),
            ("tilt", "from 0 to 45", (0.0..=45.0).contains(&self.tilt)),
            ("zoom", "at least 0 and below 1", share(self.zoom)),
            ("grey", "from 0 to 1", (0.0..=1.0).contains(&self.grey)),
            ("val_fraction", "at least 0 and below 1", share(self.val_fraction)),
            ("momentum", "at least 0 and below 1", share(self.momentum)),
            ("warmup_fraction", "at least 0 and below 1", share(self.warmup_fraction)),
            ("label_smoothing", "at least 0 and below 1", share(self.label_smoothing)),
        ];
        rules.iter().find(|rule| !rule.2).map_or(Ok(()), |(name, range, _)| Err(format!("{name} must be {range}")))
    }

    /// The file of pretrained weights, downloaded if need be. `None` starts from random ones.
    pub(super) fn pretrained_file(&self, offline: bool, progress: &dyn Progress) -> Result<Option<PathBuf>> {
        match (self.pretrained.as_str(), pretrained::find(&self.pretrained, self.backbone)) {
            ("none", _) => {
                if pretrained::entries(self.backbone).next().is_none() {
                    progress.note(&format!(
                        "{} has no weights to download, and starts from random ones; --pretrained takes a file",
                        self.backbone
                    ));
                }
                Ok(None)
            }
            (_, Some(entry)) => entry.fetch(offline, progress).map(Some),
            (path, None) if Path::new(path).exists() => Ok(Some(path.into())),
            (other, None) => {
                let names: Vec<String> =
                    pretrained::entries(self.backbone).map(|(name, _)| name).chain(["none".into()]).collect();
                Err(Error::Setting(format!(
                    "--pretrained {other} is no file, and {} takes {}",
                    self.backbone,
                    names.join(" or ")
                )))
            }
        }
    }

    pub fn architecture(&self, classes: Vec<String>, class_names: Option<Vec<String>>) -> Architecture {
        let Self { backbone, size, head, heads, width, proxies, .. } = *self;
        Architecture {
            classes,
            class_names,
            backbone,
            size,
            heads,
            width,
            proxies,
            head,
            margin: self.margin.unwrap_or(0.0),
            reading: self.reading(),
            ..Architecture::default()
        }
    }

    pub(crate) fn reading(&self) -> Reading {
        Reading { bands: self.bands, range: self.range, nodata: self.nodata }
    }

    pub(super) fn with_reading(self, Reading { bands, range, nodata }: Reading) -> Self {
        Self { bands, range, nodata, ..self }
    }

    pub(super) fn augmentation(&self) -> Augmentation {
        let [warp, tilt, zoom, grey] = [self.warp, self.tilt, self.zoom, self.grey].map(|limit| limit as f32);
        Augmentation { warp, tilt, zoom, grey }
    }

    pub(super) fn objective(&self) -> Objective {
        Objective {
            smoothing: self.label_smoothing as f32,
            log_dec: self.log_dec,
            log_agg: self.log_agg,
            ..Objective::default()
        }
    }

    pub(super) fn loss_weight(&self, group: LossGroup) -> f32 {
        match group {
            LossGroup::Classification => 1.0,
            LossGroup::Counterfactual => self.effect_weight as f32,
            LossGroup::Fdcam => self.fdcam_weight as f32,
            LossGroup::Fam => self.fam_weight as f32,
        }
    }

    pub(super) fn rule(&self) -> Rule {
        let momentum = self.momentum as f32;
        let decay = self.weight_decay as f32;
        match self.optimizer {
            OptimizerKind::Adamw => Rule::AdamW { betas: [momentum, 0.999], epsilon: 1e-8, decay },
            OptimizerKind::Sgd => Rule::Sgd { momentum, decay },
        }
    }

    pub(super) fn schedule(&self, steps_per_epoch: u64) -> Schedule {
        let steps = steps_per_epoch * u64::from(self.epochs);
        let warmup_steps = ((steps as f64 * self.warmup_fraction) as u64).max(1);
        Schedule { peak: self.lr, warmup_steps, steps, decay: Decay::Cosine }
    }
}

pub(super) fn to_table(settings: &impl Serialize) -> Result<Table> {
    Table::try_from(settings).map_err(|cause| Error::Setting(cause.to_string()))
}

/// Refuses to go on with a run under other settings than its own.
pub fn require_same<T: Serialize>(now: &T, original: &T, remedy: &str) -> Result<()> {
    let now = to_table(now)?;
    let then = to_table(original)?;
    let Some(key) = now.keys().chain(then.keys()).find(|&key| now.get(key) != then.get(key)) else { return Ok(()) };
    let [was, is] = [&then, &now].map(|table| table.get(key).map_or("unset".into(), ToString::to_string));
    Err(Error::Setting(format!("the run began with {key} = {was} and cannot resume with {is}; to change it, {remedy}")))
}
