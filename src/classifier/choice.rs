//! Choosing a device. `auto` takes a GPU only after a small model has given the same answers there as on the CPU.

use super::probe;
use crate::engine::device::cuda::{CudaOptions, libraries};
use crate::engine::{self, Device};
use crate::files::{cache_folder, write_text};
use crate::models::{Architecture, Backbone, Precision};
use crate::{Error, Result};
use sha2::{Digest, Sha256};
use std::path::PathBuf;

const PASSED: &str = "passed";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl std::str::FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => text
                .strip_prefix("cuda:")
                .and_then(|n| n.parse().ok())
                .map(Self::Cuda)
                .ok_or("expected auto, cpu, cuda or cuda:N"),
        }
    }
}

pub struct Chosen {
    pub device: Device,
    /// Why `auto` did not take the GPU of a machine that has a driver.
    pub passed_over: Option<String>,
}

impl DeviceChoice {
    pub fn open(self, cpu: Device, options: CudaOptions) -> Result<Chosen> {
        let (device, passed_over) = match self {
            Self::Cuda(ordinal) => (Device::cuda(ordinal, options)?, None),
            Self::Auto if libraries::has_driver() => match trusted_card(&cpu, options) {
                Ok(card) => (card, None),
                Err(cause) => (cpu, Some(cause.to_string())),
            },
            Self::Auto | Self::Cpu => (cpu, None),
        };
        Ok(Chosen { device, passed_over })
    }
}

fn trusted_card(cpu: &Device, options: CudaOptions) -> Result<Device> {
    let card = Device::cuda(0, options)?;
    match verdict_path(&card).and_then(|path| std::fs::read_to_string(path).ok()) {
        Some(verdict) if verdict == PASSED => Ok(card),
        Some(verdict) => Err(mismatch(format!("{verdict} (remembered; `c2net doctor` tests again)"))),
        // The verdict is on the built-in kernels, whatever the options say.
        None => verify(&Device::cuda(0, CudaOptions::default())?, cpu).map(|()| card),
    }
}

fn mismatch(text: String) -> Error {
    engine::Error::Device(text).into()
}

/// One file for each card, driver, cuDNN and build.
fn verdict_path(device: &Device) -> Option<PathBuf> {
    let cuda = device.as_cuda()?;
    let executable = std::env::current_exe().and_then(std::fs::metadata).ok()?;
    let key =
        format!("{:?} {} {} {:?}", cuda.card, libraries::cudnn().ok()?, executable.len(), executable.modified().ok()?);
    Some(cache_folder().join("devices").join(format!("{:x}", Sha256::digest(key))))
}

/// Runs a small model on `device` in each precision, and compares its logits with those on `cpu` in f32.
///
/// A card's verdict is remembered. A failure to run at all is not, since it may pass, as a lack of memory does.
pub fn verify(device: &Device, cpu: &Device) -> Result<()> {
    let (model, mut verdict) = (Architecture::numbered(8, Backbone::Resnet18, 64), PASSED.to_owned());
    let expected = probe::logits(&model, cpu, Precision::F32, 1)?;
    for precision in device.is_cuda().then_some(Precision::F16).into_iter().chain([Precision::Bf16, Precision::F32]) {
        let (dtype, found) = (precision.for_inference(device)?, probe::logits(&model, device, precision, 1)?);
        let distance = probe::distance(&found, &expected);
        if distance > probe::logit_tolerance(dtype) {
            verdict = format!("{device} failed its self-test: its {dtype} logits are off by {distance:.1e}");
        }
    }
    if let Some(path) = verdict_path(device) {
        // On a read-only machine the test simply runs each time.
        path.parent().map(std::fs::create_dir_all);
        write_text(&path, &verdict).ok();
    }
    if verdict == PASSED { Ok(()) } else { Err(mismatch(verdict)) }
}
