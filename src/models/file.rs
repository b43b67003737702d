//! Saving a model, loading one, and starting a new one from the weights of another.

use super::{ActivationScales, Architecture, BACKBONE_PREFIX, Classifier, TensorFile};
use crate::Result;
use crate::data::Digests;
use crate::engine::Device;
use crate::engine::nn::Piece;
use std::path::Path;

const KIND: &str = "classifier";
/// Their first axis runs over the classes.
const BY_CLASS: [&str; 4] = ["fc.weight", "fc.bias", "effect.weight", "proxies"];

/// A model file's metadata.
#[derive(serde::Serialize, serde::Deserialize)]
struct About {
    #[serde(flatten)]
    architecture: Architecture,
    #[serde(rename = "activation_steps", skip_serializing_if = "Option::is_none")]
    activation_scales: Option<ActivationScales>,
    #[serde(skip_serializing_if = "Option::is_none")]
    training_images: Option<Digests>,
}

impl Architecture {
    /// Reads it from a model file.
    #[doc(hidden)]
    pub fn of(file: &TensorFile) -> Result<Self> {
        let architecture: Self = file.about(KIND)?;
        architecture.validate().map_err(|cause| file.error(cause))?;
        Ok(architecture)
    }
}

impl Classifier {
    /// Reads every weight of a model file.
    pub fn load(path: &Path, device: &Device) -> Result<Self> {
        let model = Self::open(path, device)?;
        model.parameters.iter().try_for_each(|parameter| parameter.state.load())?;
        Ok(model)
    }

    /// For inference: on the CPU the filters stay in the file until a session packs them, which is quicker and takes
    /// less memory. So it is making the session that fails on a bad filter, or if the file has been written over.
    pub fn open(path: &Path, device: &Device) -> Result<Self> {
        Self::of(&TensorFile::open(path)?, device)
    }

    pub(crate) fn of(file: &TensorFile, device: &Device) -> Result<Self> {
        let mut model = Self::blank(Architecture::of(file)?, device)?;
        file.defer_all(&model.parameters.iter().collect::<Vec<_>>())?;
        let about: About = file.about(KIND)?;
        model.training_images = about.training_images;
        match about.activation_scales {
            Some(scales) => model.with_scales_of(file, scales),
            None => Ok(model),
        }
    }

    /// Writes the model, and replaces any file at `path` only once that is complete.
    pub fn save(&self, path: &Path) -> Result<()> {
        let activation_scales = self.int8.as_ref().map(|int8| int8.activation_scales.clone());
        let scales = self.int8.iter().flat_map(|int8| &int8.weight_scales);
        let scales =
            scales.map(|(layer, scales)| Ok((format!("{layer}.weight"), scales.to_vec()?))).collect::<Result<_>>()?;
        let about = About {
            architecture: self.architecture.clone(),
            activation_scales,
            training_images: self.training_images.clone(),
        };
        TensorFile::save(path, KIND, &about, &self.parameters.iter().collect::<Vec<_>>(), &scales)
    }

    /// Takes the backbone from a timm or torchvision file.
    pub fn load_backbone(&self, path: &Path) -> Result<()> {
        self.take_backbone(&TensorFile::open(path)?, "")
    }

    /// `prefix` begins the names of the backbone's tensors in `file`.
    fn take_backbone(&self, file: &TensorFile, prefix: &str) -> Result<()> {
        let name_in_file = |piece: &Piece| piece.name.replacen(BACKBONE_PREFIX, prefix, 1);
        let backbone = || self.parameters.iter().filter(|parameter| parameter.name().starts_with(BACKBONE_PREFIX));
        // A deeper ResNet holds every tensor of a shallower one, and would otherwise load without complaint.
        let expected: Vec<String> = backbone().flat_map(|parameter| &parameter.pieces).map(name_in_file).collect();
        let is_more = |name: &&String| {
            let module = name
                .strip_prefix(prefix)
                .and_then(|name| name.split_inclusive('.').next())
                .map(|module| format!("{prefix}{module}"));
            // A classifier and Swin's masks are no part of it.
            let is_foreign =
                name.contains("head.fc.") || name.ends_with("attn_mask") || name.ends_with("relative_position_index");
            !is_foreign
                && !expected.contains(name)
                && module.is_some_and(|module| expected.iter().any(|ours| ours.starts_with(&module)))
        };
        if let Some(name) = file.names().iter().find(is_more) {
            return Err(file.error(format!("is not a {}: it holds {name}", self.architecture.backbone)));
        }
        for parameter in backbone() {
            parameter.state.write(&parameter.from_pieces(|piece| file.tensor(&name_in_file(piece), &piece.shape))?)?;
        }
        Ok(())
    }

    /// Takes another model's backbone, and its head too if that has the same form. Classes are matched by name;
    /// those that the other lacks keep their present weights. Returns whether the head was taken.
    pub fn start_from(&mut self, file: &TensorFile) -> Result<bool> {
        let theirs = Architecture::of(file)?;
        let ours = &self.architecture;
        self.take_backbone(file, BACKBONE_PREFIX)?;
        self.training_images = file.about::<About>(KIND)?.training_images;
        let their_classes = theirs.find_classes(&ours.classes);
        let form = |model: &Architecture| (model.head, model.heads, model.width, model.proxies);
        if form(&theirs) != form(ours) {
            return Ok(false);
        }
        for parameter in self.parameters.iter().filter(|parameter| !parameter.name().starts_with(BACKBONE_PREFIX)) {
            let values = parameter.from_pieces(|piece| {
                if !BY_CLASS.contains(&piece.name.as_str()) {
                    return file.tensor(&piece.name, &piece.shape);
                }
                let their_rows = file.tensor(&piece.name, &[&[theirs.classes.len()], &piece.shape[1..]].concat())?;
                let mut rows = parameter.state.to_vec()?;
                let length = piece.elements() / ours.classes.len();
                for (class, row) in their_classes.iter().zip(rows.chunks_exact_mut(length)) {
                    if let Some(index) = class {
                        row.copy_from_slice(&their_rows[index * length..][..length]);
                    }
                }
                Ok(rows)
            });
            parameter.state.write(&values?)?;
        }
        Ok(true)
    }
}
