use crate::engine::device::cuda::{CudaOptions, TuningCache};
use std::any::Any;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What cards have shown: verdicts, and the winners of timings. Any process may append a line of `key<tab>value`, and
/// the last line for a key counts.
///
/// It is only a cache. A line that is damaged or cannot be written costs one more check or timing.
pub struct TuningFile {
    path: PathBuf,
    /// `None` until it is first used, so that nothing is read without a card.
    entries: Mutex<Option<HashMap<String, String>>>,
}

impl TuningFile {
    /// The options under which a card checks and times its kernels, and remembers the results in the user's cache.
    pub fn options() -> CudaOptions {
        let file = Self { path: crate::files::cache_folder().join("devices/plans.tsv"), entries: Mutex::default() };
        CudaOptions { cache: Some(Arc::new(file)), ..CudaOptions::default() }
    }

    fn guard(&self) -> MutexGuard<'_, Option<HashMap<String, String>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_entries<T>(&self, work: impl FnOnce(&mut HashMap<String, String>) -> T) -> T {
        work(self.guard().get_or_insert_with(|| self.read()))
    }

    fn read(&self) -> HashMap<String, String> {
        let bytes = std::fs::read(&self.path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        // A line without its end was cut short, or is still being written.
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once('\t'));
        lines.map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn open(&self) -> std::io::Result<File> {
        self.path.parent().map(std::fs::create_dir_all);
        File::options().create(true).append(true).open(&self.path)
    }
}

impl TuningCache for TuningFile {
    fn get(&self, key: &str) -> Option<String> {
        self.with_entries(|entries| entries.get(key).filter(|value| !value.is_empty()).cloned())
    }

    fn put(&self, key: &str, value: &str) {
        let value = value.replace('\n', " ");
        self.open().and_then(|mut file| file.write_all(format!("{key}\t{value}\n").as_bytes())).ok();
        self.with_entries(|entries| entries.insert(key.into(), value));
    }

    fn entries(&self) -> Vec<(String, String)> {
        self.with_entries(|entries| entries.clone().into_iter().filter(|(_, value)| !value.is_empty()).collect())
    }

    fn lock(&self) -> Box<dyn Any> {
        let Ok(file) = self.open() else { return Box::new(()) };
        // Without locks on this file system, two processes may do the same work.
        file.lock().ok();
        self.with_entries(|entries| entries.extend(self.read()));
        Box::new(file)
    }
}
