//! Loads the driver and cuDNN, once, before `cudarc` asks for them by name. It would panic on a missing one.

use super::nvrtc::Nvrtc;
use super::search::{self, FOLDER_VARIABLE};
use crate::engine::{Error, Result};
use cudarc::{cudnn, driver};
use std::path::PathBuf;
use std::sync::OnceLock;

const OLDEST_DRIVER: u32 = 12000;
const OLDEST_CUDNN: usize = 90100;

pub struct Cudnn {
    /// As 10000 × major + 100 × minor + patch.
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
    search::load(&["libcuda.so.1"]).map_err(|cause| format!("no NVIDIA driver: {cause}"))?;
    let mut version = 0;
    // SAFETY: the first call finds the library before the second uses it, with a pointer to an int.
    let answered =
        unsafe { driver::sys::is_culib_present() && driver::sys::cuDriverGetVersion(&mut version).result().is_ok() };
    match version as u32 {
        _ if !answered => Err("the NVIDIA driver does not answer".into()),
        ..OLDEST_DRIVER => Err(format!("the driver supports CUDA {}, and 12.0 is needed", dotted(version as u32))),
        version => Ok(version),
    }
}

pub fn cudnn() -> Result<&'static Cudnn> {
    static CUDNN: OnceLock<std::result::Result<Cudnn, String>> = OnceLock::new();
    let remedy = |cause| {
        Error::Unavailable(format!("{cause}; install cuDNN 9 and cuBLAS, or name their folder in {FOLDER_VARIABLE}"))
    };
    CUDNN.get_or_init(load_cudnn).as_ref().map_err(remedy)
}

fn load_cudnn() -> std::result::Result<Cudnn, String> {
    // Without cuBLASLt, cuDNN aborts the process.
    search::load(&["libcublasLt.so.13", "libcublasLt.so.12"])?;
    let (_, path) = search::load(&["libcudnn.so.9"])?;
    // SAFETY: the first call finds the library before the others use it.
    let versions = unsafe {
        cudnn::sys::is_culib_present().then(|| (cudnn::sys::cudnnGetVersion(), cudnn::sys::cudnnGetCudartVersion()))
    };
    let (version, runtime) = versions.ok_or_else(|| format!("{} is not cuDNN", path.display()))?;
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
