use crate::engine::Device;
use crate::engine::program::SharedWeights;
use crate::inference::{DeviceChoice, Kernels, Runner, RunnerOptions, Scorer, TuningFile};
use crate::models::{Architecture, Classifier, Precision, TensorFile};
use crate::{Error, Result};
use std::path::Path;
use std::sync::Arc;

/// Where a model runs, and in what type. The default leaves both to c2net.
#[derive(Clone, Copy, Debug)]
pub struct ModelOptions {
    /// The CPU or a GPU.
    pub device: DeviceChoice,
    /// The type that the backbone computes in.
    pub precision: Precision,
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self { device: DeviceChoice::Auto, precision: Precision::Auto }
    }
}

/// A classifier's weights, packed for one device and precision. Clones share them, and so do its sessions.
///
/// ```no_run
/// use c2net::{DeviceChoice, Model, ModelOptions};
///
/// let model = Model::open("model.safetensors", ModelOptions { device: DeviceChoice::Cpu, ..Default::default() })?;
/// println!("{} classes, on {}", model.labels().len(), model.description());
/// # Ok::<(), c2net::Error>(())
/// ```
#[derive(Clone)]
pub struct Model(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    /// Nothing writes to it, which is what lets other devices read it.
    pub classifier: Classifier,
    pub weights: SharedWeights,
    /// It is never `Auto`.
    pub precision: Precision,
    pub scorer: Scorer,
    description: String,
    hash: String,
}

impl Loaded {
    /// Packs a classifier's weights. `passed_over` is why it is not on the machine's GPU.
    fn new(classifier: Classifier, precision: Precision, passed_over: Option<String>) -> Result<Self> {
        let device = classifier.device();
        let precision = Precision::from(precision.for_model(&classifier)?);
        let scorer = Scorer::of(&classifier)?;
        let options = RunnerOptions { precision, max_batch: 1, details: true, ..RunnerOptions::for_device(device) };
        let weights = SharedWeights::new(device, Runner::tape(&classifier, &options)?.0)?;
        let place = if device.is_cuda() { device.to_string() } else { "cpu".into() };
        let why = passed_over.map(|cause| format!("; the GPU was passed over: {cause}")).unwrap_or_default();
        let description = format!("{place} in {precision}{why}");
        Ok(Self { classifier, weights, precision, scorer, description, hash: String::new() })
    }
}

impl Model {
    /// Loads a model file, which is not needed once this returns.
    pub fn open(path: impl AsRef<Path>, options: ModelOptions) -> Result<Self> {
        Self::load(&TensorFile::open(path.as_ref())?, options)
    }

    /// Loads the bytes of a model file, which are not needed once this returns.
    pub fn from_bytes(bytes: &[u8], options: ModelOptions) -> Result<Self> {
        Self::load(&TensorFile::from_bytes(Path::new("the model's bytes"), bytes)?, options)
    }

    fn load(file: &TensorFile, options: ModelOptions) -> Result<Self> {
        // A bad file is refused before any time goes to a card.
        Architecture::of(file)?;
        // One thread is the caller's own, so the model leaves none running.
        let chosen =
            options.device.open(Device::cpu(1)?, TuningFile::options(), Kernels::for_inference(options.precision))?;
        // The file is hashed while its weights are packed, so that opening takes no longer.
        std::thread::scope(|scope| {
            let hashing = std::thread::Builder::new().spawn_scoped(scope, || file.hash());
            let hashing = hashing.map_err(|cause| Error::Setting(format!("cannot start a thread: {cause}")))?;
            let loaded = Loaded::new(Classifier::of(file, &chosen.device)?, options.precision, chosen.passed_over)?;
            let hash = hashing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(Self(Arc::new(Loaded { hash, ..loaded })))
        })
    }

    /// A model with no file, and so no hash, for the benchmark.
    pub(crate) fn of(classifier: Classifier, precision: Precision) -> Result<Self> {
        Ok(Self(Arc::new(Loaded::new(classifier, precision, None)?)))
    }

    /// The SHA-256 of its file in hexadecimal, as `c2net info` and `sha256sum` give it. A log can say by it which model answered.
    pub fn hash(&self) -> &str {
        &self.0.hash
    }

    /// Its classes, input size, calibration and the rest.
    pub fn architecture(&self) -> &Architecture {
        self.0.classifier.architecture()
    }

    /// The name of each class, by its index. They are the display names, or else the folders' names.
    pub fn labels(&self) -> &[String] {
        self.architecture().labels()
    }

    /// The length of one box's embedding, which is what the last layer classifies.
    pub fn embedding_length(&self) -> usize {
        self.0.classifier.embedding_length()
    }

    /// The side of an attention map, and how many there are. A linear head has none.
    pub fn attention_shape(&self) -> [usize; 2] {
        self.0.classifier.attention_shape()
    }

    /// Whether it runs on a GPU, and so takes frames in device memory.
    pub fn is_on_cuda(&self) -> bool {
        self.0.classifier.device().is_cuda()
    }

    /// The device and precision that were chosen, and why `Auto` passed over a GPU if it did.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The kernels that the card has passed over so far, each with the reason. The answers are right without them.
    /// Making a session may add more.
    pub fn notices(&self) -> Vec<String> {
        self.0.classifier.device().as_cuda().map_or(Vec::new(), |cuda| cuda.options.notices.all())
    }
}
