//! How a card is to be used.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Whose convolutions a card runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Convolutions {
    /// The faster for each layer
    #[default]
    Auto,
    /// Only ours, which do inference in f16, bf16 and int8
    Own,
    /// Only cuDNN's, which have no int8
    Cudnn,
}

/// Remembers what a card has shown, beyond the life of a process. Keys name the card, and all else that matters.
pub trait TuningCache: Send + Sync {
    fn get(&self, key: &str) -> Option<String>;
    /// An empty value forgets the key.
    fn put(&self, key: &str, value: &str);
    fn entries(&self) -> Vec<(String, String)>;
    /// Keeps other processes from trying kernels until the result is dropped, and takes in what they have found.
    fn lock(&self) -> Box<dyn Any>;
}

/// What a card has passed over, and why. The library never prints, so it keeps these for whoever asks.
#[derive(Default)]
pub struct Notices {
    /// Each subject, and what is said of it.
    all: Mutex<Vec<(String, String)>>,
    listener: Option<fn(&str)>,
}

impl Notices {
    /// `listener` hears each one once, as it happens.
    pub fn told_to(listener: fn(&str)) -> Self {
        Self { all: Mutex::default(), listener: Some(listener) }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(String, String)>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mentions(&self, subject: &str) -> bool {
        self.lock().iter().any(|(known, _)| known == subject)
    }

    /// Only the first notice about a subject is kept.
    pub fn add(&self, subject: &str, predicate: &str) {
        if self.mentions(subject) {
            return;
        }
        let notice = format!("{subject} {predicate}");
        if let Some(listener) = self.listener {
            listener(&notice);
        }
        self.lock().push((subject.into(), notice));
    }

    pub fn all(&self) -> Vec<String> {
        self.lock().iter().map(|(_, notice)| notice.clone()).collect()
    }
}

/// The choices that a card is opened with.
#[derive(Clone)]
pub struct CudaOptions {
    /// Replay each program as one graph.
    pub graphs: bool,
    /// Put an NVTX range around each layer's launches.
    pub name_layers: bool,
    /// Files, by name, that take the place of those of `kernels/`.
    pub edited_sources: Vec<(String, String)>,
    pub convolutions: Convolutions,
    /// With one, a tile runs only after it has matched the reference on this card. Only checks go without.
    pub cache: Option<Arc<dyn TuningCache>>,
    /// With a cache, the candidates for a layer are also timed. Otherwise the likeliest is taken.
    pub timing: bool,
    pub notices: Arc<Notices>,
}

impl CudaOptions {
    /// The cache, if candidates are to be timed.
    pub fn timings(&self) -> Option<&dyn TuningCache> {
        self.cache.as_deref().filter(|_| self.timing)
    }
}

impl Default for CudaOptions {
    fn default() -> Self {
        Self {
            graphs: true,
            name_layers: false,
            edited_sources: Vec::new(),
            convolutions: Convolutions::Auto,
            cache: None,
            timing: true,
            notices: Arc::default(),
        }
    }
}
