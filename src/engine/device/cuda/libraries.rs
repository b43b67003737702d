//! Loads the driver, and cuDNN when something first needs it.

use super::nvrtc::Nvrtc;
use super::search::{self, FOLDER_VARIABLE};
use super::{cudnn, sys};
use crate::engine::{Error, Result};
use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::OnceLock;

const OLDEST_DRIVER: u32 = 12000;
const OLDEST_CUDNN: usize = 90100;
/// cuDNN opens these by name, and `LD_LIBRARY_PATH` would win over its own folder. The others need the first.
const CUDNN_PARTS: [&str; 4] = ["graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"];

static CUDNN: OnceLock<std::result::Result<Cudnn, String>> = OnceLock::new();

/// The cuDNN that has been loaded.
pub struct Cudnn {
    /// It is 10000 × major + 100 × minor + patch.
    pub version: usize,
    /// The major version of the CUDA that it was built for.
    pub cuda_major: u32,
    pub path: PathBuf,
    /// Its run-time compiled engines need NVRTC.
    pub can_compile: bool,
}

/// The CUDA version that the driver supports, as 1000 × major + 10 × minor.
pub fn driver_version() -> Result<u32> {
    static VERSION: OnceLock<std::result::Result<u32, String>> = OnceLock::new();
    VERSION
        .get_or_init(load_driver)
        .clone()
        .map_err(|cause| Error::Unavailable(format!("{cause}; install NVIDIA's driver 525 or later")))
}

/// Whether an NVIDIA driver is installed at all, working or not.
pub fn has_driver() -> bool {
    search::load(&["libcuda.so.1"]).is_ok()
}

fn load_driver() -> std::result::Result<u32, String> {
    let (library, _) = search::load(&["libcuda.so.1"]).map_err(|cause| format!("no NVIDIA driver: {cause}"))?;
    // The version comes first, since an old driver lacks some of the other functions.
    let mut version = 0;
    // SAFETY: the signature of cuda.h.
    let status = unsafe {
        let function = library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(&b"cuDriverGetVersion"[..]);
        function.map(|function| function(&mut version))
    };
    let version = version as u32;
    if !matches!(status, Ok(0)) {
        return Err("the NVIDIA driver does not answer".into());
    }
    if version < OLDEST_DRIVER {
        return Err(format!("the driver supports CUDA {}, and 12.0 is needed", dotted(version)));
    }
    sys::bind(library).map_err(|function| format!("the NVIDIA driver lacks {function}"))?;
    Ok(version)
}

/// Loading it takes a good part of a second, so nothing calls this before it is needed.
pub fn cudnn() -> Result<&'static Cudnn> {
    let remedy = |cause| {
        Error::NeedsCudnn(format!(
            "{cause}; install cuDNN 9 and cuBLAS, or name their folder in {FOLDER_VARIABLE}, and then restart the process"
        ))
    };
    CUDNN.get_or_init(load_cudnn).as_ref().map_err(remedy)
}

/// `None` unless something has needed it.
pub fn loaded_cudnn() -> Option<&'static Cudnn> {
    CUDNN.get()?.as_ref().ok()
}

fn load_cudnn() -> std::result::Result<Cudnn, String> {
    let (library, path) = search::load(&["libcudnn.so.9"])?;
    cudnn::sys::bind(library).map_err(|function| format!("{} is not cuDNN 9: it lacks {function}", path.display()))?;
    // Without cuBLASLt, cuDNN aborts the process.
    search::load(&["libcublasLt.so.13", "libcublasLt.so.12"])?;
    if path.is_file() {
        for part in CUDNN_PARTS {
            // What is missing here is left for cuDNN to find.
            search::open(&path.with_file_name(format!("libcudnn_{part}.so.9"))).ok();
        }
    }
    // SAFETY: they take no arguments.
    let (version, runtime) = unsafe { (cudnn::sys::cudnnGetVersion(), cudnn::sys::cudnnGetCudartVersion()) };
    if version < OLDEST_CUDNN {
        return Err(format!("cuDNN {version} is older than 9.1"));
    }
    let cuda_major = (runtime / 1000) as u32;
    search::load(&[&format!("libcublasLt.so.{cuda_major}")])?;
    let can_compile = Nvrtc::load(cuda_major).is_ok_and(|nvrtc| nvrtc.version() / 1000 == cuda_major);
    Ok(Cudnn { version, cuda_major, path, can_compile })
}

/// A CUDA version as people write it.
pub fn dotted(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

impl std::fmt::Display for Cudnn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}.{}.{} for CUDA {}",
            self.version / 10000,
            self.version / 100 % 100,
            self.version % 100,
            self.cuda_major
        )
    }
}
