//! A classifier's checkpoint, which says all that its run needs to go on.

use super::{Position, Settings};
use crate::Result;
use crate::data::Digests;
use crate::engine::nn::Parameter;
use crate::models::{Architecture, TensorFile};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::Path;

const KIND: &str = "checkpoint";

/// A checkpoint's metadata.
#[derive(Serialize, Deserialize)]
pub struct About {
    pub model: Architecture,
    pub settings: Settings,
    /// The fingerprint of the training and validation images.
    pub data: String,
    pub position: Position,
    #[serde(default)]
    pub training_images: Option<Digests>,
}

impl About {
    pub fn save(&self, path: &Path, tensors: &[Parameter]) -> Result<()> {
        TensorFile::save(path, KIND, self, &tensors.iter().collect::<Vec<_>>(), &Default::default())
    }
}

/// An open checkpoint, whose tensors have not been read yet.
pub struct Checkpoint {
    pub file: TensorFile,
    pub about: About,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let mut about: Value = file.about(KIND)?;
        if let (Some(settings), Value::Object(fixed)) = (about["settings"].as_object_mut(), fixed_in_first_release()) {
            for (key, value) in fixed {
                settings.entry(key).or_insert(value);
            }
        }
        let about =
            serde_json::from_value(about).map_err(|cause| file.error(format!("has invalid metadata: {cause}")))?;
        Ok(Self { file, about })
    }
}

/// The migration of 0.1.0's checkpoints, which had no settings for these.
fn fixed_in_first_release() -> Value {
    json!({
        "effect_weight": 1.0, "fdcam_weight": 1.0, "fam_weight": 1.0, "frm": true, "log_dec": true, "log_agg": true,
        "balance": 0.0, "warp": 1.0, "tilt": 15.0, "zoom": 0.15, "grey": 0.0,
    })
}
