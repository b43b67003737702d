//! What a figure was measured on.

use crate::engine::Device;
use crate::engine::device::cuda::images::TOOLKIT;
use crate::engine::device::cuda::libraries::{self, dotted};
use serde::{Deserialize, Serialize};

/// The hardware, the versions and the commit, which go with every result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub hardware: Hardware,
    versions: Versions,
    /// What was checked out when this was built, with `+changes` if it had been edited.
    commit: String,
}

/// The processor and the card.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    cpu: String,
    cores: usize,
    gpu: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Versions {
    c2net: String,
    driver: Option<String>,
    /// Only if something has needed it.
    cudnn: Option<String>,
    /// The CUDA that compiled the built-in kernels.
    kernels: Option<String>,
}

impl Machine {
    pub fn of(device: &Device) -> Self {
        let cuda = device.as_cuda();
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        let hardware = Hardware {
            cpu: cpu.unwrap_or(std::env::consts::ARCH).into(),
            cores: crate::engine::device::cpu::cores(),
            gpu: cuda.map(|cuda| cuda.card.name.clone()),
        };
        let versions = Versions {
            c2net: env!("CARGO_PKG_VERSION").into(),
            driver: cuda.map(|cuda| dotted(cuda.card.driver)),
            cudnn: cuda.and(libraries::loaded_cudnn()).map(ToString::to_string),
            kernels: (cuda.is_some() && TOOLKIT > 0).then(|| dotted(TOOLKIT)),
        };
        Self { hardware, versions, commit: env!("C2NET_COMMIT").into() }
    }
}

impl std::fmt::Display for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { hardware: Hardware { cpu, cores, gpu }, versions: Versions { c2net, driver, cudnn, .. }, commit } =
            self;
        write!(f, "c2net {c2net}, commit {commit}; {cpu}, {cores} cores")?;
        if let (Some(gpu), Some(driver)) = (gpu, driver) {
            write!(f, "; {gpu}, driver for CUDA {driver}")?;
        }
        cudnn.as_ref().map_or(Ok(()), |cudnn| write!(f, ", cuDNN {cudnn}"))
    }
}
