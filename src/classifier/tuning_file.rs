use crate::engine::device::cuda::cudnn::PlanCache;
use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The cuDNN engines that won their timings: a line of `key<tab>winner` for each, which any process may append.
///
/// It is only a cache. A line that is damaged or cannot be written costs one more timing.
pub struct PlanFile {
    path: PathBuf,
    winners: Mutex<Option<HashMap<String, String>>>,
}

impl Default for PlanFile {
    fn default() -> Self {
        Self { path: crate::files::cache_folder().join("devices/plans.tsv"), winners: Mutex::default() }
    }
}

impl PlanFile {
    fn winners(&self) -> MutexGuard<'_, Option<HashMap<String, String>>> {
        self.winners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self) -> HashMap<String, String> {
        let text = std::fs::read_to_string(&self.path).unwrap_or_default();
        text.lines().filter_map(|line| line.split_once('\t')).map(|(key, winner)| (key.into(), winner.into())).collect()
    }
}

impl PlanCache for PlanFile {
    fn get(&self, key: &str) -> Option<String> {
        self.winners().get_or_insert_with(|| self.read()).get(key).cloned()
    }

    fn put(&self, key: &str, winner: &str) {
        self.winners().get_or_insert_with(|| self.read()).insert(key.into(), winner.into());
        self.path.parent().map(std::fs::create_dir_all);
        let file = std::fs::File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(format!("{key}\t{winner}\n").as_bytes())).ok();
    }
}
