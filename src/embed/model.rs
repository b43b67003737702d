use super::pipeline::Pipeline;
use crate::Result;
use crate::classifier::{DeviceChoice, Judge, Kernels, TuningFile};
use crate::engine::program::SharedWeights;
use crate::engine::{DType, Device};
use crate::models::{self, Architecture, Precision, TensorFile};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct ModelOptions {
    pub device: DeviceChoice,
    pub precision: Precision,
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self { device: DeviceChoice::Auto, precision: Precision::Auto }
    }
}

/// A classifier's weights, packed for one device and precision. Clones share them, and so do its sessions.
#[derive(Clone)]
pub struct Model(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    /// Nothing writes to it, which is what lets other devices read it.
    pub model: models::Model,
    pub weights: SharedWeights,
    pub dtype: DType,
    pub judge: Judge,
    description: String,
}

impl Model {
    /// The file is not needed once this returns.
    pub fn open(path: impl AsRef<Path>, options: ModelOptions) -> Result<Self> {
        Self::load(&TensorFile::open(path.as_ref())?, options)
    }

    /// The bytes of a model file, which are not needed once this returns.
    pub fn from_bytes(bytes: &[u8], options: ModelOptions) -> Result<Self> {
        Self::load(&TensorFile::from_bytes(Path::new("the model's bytes"), bytes)?, options)
    }

    fn load(file: &TensorFile, options: ModelOptions) -> Result<Self> {
        // A bad file is refused before any time goes to a card.
        Architecture::of(file)?;
        // One thread is the caller's own, so the model leaves none running.
        let chosen =
            options.device.open(Device::cpu(1)?, TuningFile::options(), Kernels::for_inference(options.precision))?;
        let model = models::Model::of(file, &chosen.device)?;
        let dtype = options.precision.for_model(&model)?;
        let judge = Judge::of(&model)?;
        let weights = SharedWeights::new(model.device(), Pipeline::record(&model, dtype, 1, 1)?.0)?;
        let place = model.device().as_cuda().map_or("cpu".into(), |_| model.device().to_string());
        let why = chosen.passed_over.map(|cause| format!("; the GPU was passed over: {cause}")).unwrap_or_default();
        let description = format!("{place} in {}{why}", Precision::from(dtype));
        Ok(Self(Arc::new(Loaded { model, weights, dtype, judge, description })))
    }

    /// Its classes, input size, calibration and the rest.
    pub fn architecture(&self) -> &Architecture {
        self.0.model.architecture()
    }

    /// By class index: the display names, or else the folders' names.
    pub fn labels(&self) -> &[String] {
        self.architecture().labels()
    }

    pub fn embedding_length(&self) -> usize {
        self.0.model.embedding_length()
    }

    /// The side of an attention map, and how many there are. A linear head has none.
    pub fn attention_shape(&self) -> [usize; 2] {
        self.0.model.attention_shape()
    }

    pub fn is_on_cuda(&self) -> bool {
        self.0.model.device().is_cuda()
    }

    /// The device and precision that were chosen, and why `Auto` passed over a GPU if it did.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The kernels that the card has passed over so far, each with the reason. The answers are right without them.
    /// Making a session may add more.
    pub fn notices(&self) -> Vec<String> {
        self.0.model.device().as_cuda().map_or(Vec::new(), |cuda| cuda.options.notices.all())
    }
}
