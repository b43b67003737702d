//! What a model file says about its model.
#![warn(missing_docs)]

use super::Backbone;
use crate::data::{ClassFolders, Imagery, ModelReadings, Reading, Sample};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// The largest share of a box's sides that can be added around it.
pub const MOST_MARGIN: f64 = 2.0;

/// The side of the largest trunk that the head of C2Net takes.
const LARGEST_TRUNK: usize = 32;

fn is_zero(margin: &f64) -> bool {
    *margin == 0.0
}

/// What turns the backbone's features into classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HeadKind {
    /// The paper's attention maps, feature refinement and proxies
    C2net,
    /// The paper's baseline: mean pooling and one layer
    Linear,
}

/// What held-out images showed of a trained model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Calibration {
    /// It divides the logits before the softmax.
    pub temperature: f32,
    /// One known ship in twenty has a novelty above it.
    pub novelty_threshold: f32,
}

/// What a model file must say about itself to be rebuilt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Architecture {
    /// The names of the class folders, in the order of the logits.
    pub classes: Vec<String>,
    /// A display name for each class, if they were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_names: Option<Vec<String>>,
    /// The network under the head.
    pub backbone: Backbone,
    /// The side of the square input.
    pub size: usize,
    /// The number of attention maps, which the paper calls M.
    pub heads: usize,
    /// The feature channels that each map gates.
    pub width: usize,
    /// The proxies of each class, which the paper calls n.
    pub proxies: usize,
    /// The kind of head.
    pub head: HeadKind,
    /// The share of a box's sides that its training chips had on every side. Boxes that it classifies get the same.
    #[serde(skip_serializing_if = "is_zero")]
    pub margin: f64,
    /// How its training files were read.
    #[serde(flatten)]
    pub reading: Reading,
    /// The kinds of file that the reading is for. It is recorded only with a reading.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub imagery: Vec<Imagery>,
    /// A model has one if it was trained with enough held-out images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
}

impl Default for Architecture {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            class_names: None,
            backbone: Backbone::Resnet50,
            size: 224,
            heads: 16,
            width: 16,
            proxies: 2,
            head: HeadKind::C2net,
            margin: 0.0,
            reading: Reading::default(),
            imagery: Vec::new(),
            calibration: None,
        }
    }
}

impl Architecture {
    /// The default head on `backbone`, with classes named `0`, `1` and so on.
    #[doc(hidden)]
    pub fn numbered(classes: usize, backbone: Backbone, size: usize) -> Self {
        Self { classes: (0..classes).map(|class| class.to_string()).collect(), backbone, size, ..Self::default() }
    }

    /// The same after a `change`. Other crates cannot write this type's fields in a literal.
    #[doc(hidden)]
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// What users see: the display names, or else the folders' names.
    pub fn labels(&self) -> &[String] {
        self.class_names.as_ref().unwrap_or(&self.classes)
    }

    /// What divides the logits before the softmax. It is 1 for a model that has not been calibrated.
    pub fn temperature(&self) -> f32 {
        self.calibration.map_or(1.0, |calibration| calibration.temperature)
    }

    /// The class that each of `names` means, which is its folder's name or its display name.
    #[doc(hidden)]
    pub fn find_classes(&self, names: &[String]) -> Vec<Option<usize>> {
        let among = |known: &[String]| -> Vec<Option<usize>> {
            names.iter().map(|name| known.iter().position(|other| other == name)).collect()
        };
        // One class's display name may be another's folder, so the kind of name that fits more of them goes first.
        let mut kinds = [among(self.labels()), among(&self.classes)];
        kinds.sort_by_key(|found| found.iter().flatten().count());
        kinds[1].iter().zip(&kinds[0]).map(|(first, second)| first.or(*second)).collect()
    }

    #[doc(hidden)]
    pub fn samples(&self, folders: &ClassFolders) -> crate::Result<Vec<Sample>> {
        folders.samples(self.find_classes(&folders.names()), "the model")
    }

    /// How files are read where the user says nothing.
    #[doc(hidden)]
    pub fn remembered(&self) -> ModelReadings {
        ModelReadings { given: Reading::default(), remembered: self.reading, trained_on: self.imagery.clone() }
    }

    #[doc(hidden)]
    pub fn readings(&self, given: Reading) -> crate::Result<ModelReadings> {
        given.validate().map_err(crate::Error::Setting)?;
        Ok(ModelReadings { given, ..self.remembered() })
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), String> {
        let limits = [
            ("the number of classes", self.classes.len(), 1..=2048),
            ("size", self.size, 32..=1024),
            ("heads", self.heads, 1..=64),
            ("width", self.width, 1..=64),
            ("proxies", self.proxies, 1..=8),
        ];
        if let Some((name, value, range)) = limits.iter().find(|(_, value, range)| !range.contains(value)) {
            return Err(format!("{name} is {value}, and must be from {} to {}", range.start(), range.end()));
        }
        let Self { backbone, size, .. } = *self;
        let definition = backbone.definition();
        if size % definition.size_step != 0 {
            return Err(format!("size is {size}, and {backbone} takes multiples of {}", definition.size_step));
        }
        if self.head == HeadKind::C2net && size > LARGEST_TRUNK * definition.stride {
            return Err(format!(
                "size is {size}, and {backbone} takes at most {} under this head",
                LARGEST_TRUNK * definition.stride
            ));
        }
        self.reading.validate()?;
        if !(0.0..=MOST_MARGIN).contains(&self.margin) {
            return Err(format!("margin must be from 0 to {MOST_MARGIN}"));
        }
        if self.calibration.is_some_and(|calibration| !(0.01..=100.0).contains(&calibration.temperature)) {
            return Err("the temperature must be from 0.01 to 100".into());
        }
        let distinct = self.classes.iter().collect::<HashSet<_>>().len() == self.classes.len();
        if distinct && self.labels().len() == self.classes.len() {
            Ok(())
        } else {
            Err("each class needs one name of its own".into())
        }
    }
}
