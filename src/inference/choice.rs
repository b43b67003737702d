//! Choosing a device. `auto` takes a GPU only after a small model has given the same answers there as on the CPU.

use super::probe;
use crate::engine::device::cuda::{Convolutions, Cuda, CudaOptions, libraries};
use crate::engine::{self, Device};
use crate::models::{Architecture, Backbone, Precision};
use crate::{Error, Result};

const PASSED: &str = "passed";

/// Where a model runs. It parses from the text of `--device`.
///
/// ```
/// assert_eq!("cuda:1".parse(), Ok(c2net::DeviceChoice::Cuda(1)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[warn(missing_docs)]
pub enum DeviceChoice {
    /// The first GPU if it passes a self-test, and otherwise the CPU.
    Auto,
    /// The CPU, even where there is a GPU.
    Cpu,
    /// The GPU of this number. It never falls back to the CPU.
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

/// The device that a choice came to.
pub struct Chosen {
    pub device: Device,
    /// Why `auto` did not take the GPU of a machine that has a driver.
    pub passed_over: Option<String>,
}

/// Whose convolutions some work runs on a card, and so what must be there and pass the self-test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// A classifier's inference in f16, bf16 or int8, which needs only the driver.
    Own,
    /// Training, f32, and the networks of the synthetic pipeline.
    Cudnn,
}

impl Kernels {
    pub fn for_inference(precision: Precision) -> Self {
        if precision == Precision::F32 { Self::Cudnn } else { Self::Own }
    }
}

impl DeviceChoice {
    /// Opens the chosen device. `cpu` is the one to use if that is no GPU.
    #[doc(hidden)]
    pub fn open(self, cpu: Device, options: CudaOptions, kernels: Kernels) -> Result<Chosen> {
        let kernels = if options.convolutions == Convolutions::Cudnn { Kernels::Cudnn } else { kernels };
        let (device, passed_over) = match self {
            Self::Cuda(ordinal) => (card(ordinal, options, kernels)?, None),
            Self::Auto if libraries::has_driver() => match trusted_card(&cpu, options, kernels) {
                Ok(card) => (card, None),
                Err(cause) => (cpu, Some(cause.to_string())),
            },
            Self::Auto | Self::Cpu => (cpu, None),
        };
        Ok(Chosen { device, passed_over })
    }
}

/// A missing cuDNN is found here, before any work.
fn card(ordinal: usize, options: CudaOptions, kernels: Kernels) -> Result<Device> {
    let card = Device::cuda(ordinal, options)?;
    if kernels == Kernels::Cudnn {
        card.as_cuda().map(Cuda::cudnn).transpose()?;
    }
    Ok(card)
}

fn trusted_card(cpu: &Device, options: CudaOptions, kernels: Kernels) -> Result<Device> {
    let card = card(0, options.clone(), kernels)?;
    // The verdict is on the built-in kernels, whatever the options say.
    let tested = Device::cuda(0, CudaOptions { edited_sources: Vec::new(), ..options })?;
    let cache = tested.as_cuda().and_then(|cuda| Some((cuda, cuda.options.cache.as_deref()?)));
    match cache.and_then(|(cuda, cache)| cache.get(&verdict_key(cuda, kernels))) {
        Some(verdict) if verdict == PASSED => Ok(card),
        Some(verdict) => Err(mismatch(format!("{verdict} (remembered; `c2net doctor` tests again)"))),
        None => verify(&tested, cpu, kernels).map(|()| card),
    }
}

fn mismatch(text: String) -> Error {
    engine::Error::Device(text).into()
}

/// It names the card, the driver and this build of c2net, whichever program that is linked into.
fn verdict_key(cuda: &Cuda, kernels: Kernels) -> String {
    match (kernels == Kernels::Cudnn).then(libraries::cudnn) {
        Some(Ok(cudnn)) => format!("{}, self-test of cuDNN {cudnn}", cuda.identity()),
        _ => format!("{}, self-test", cuda.identity()),
    }
}

/// Runs a small model on `device` in each precision that `kernels` have, and compares its logits with those on `cpu`.
///
/// A card's verdict is remembered. A failure to run at all is not, since it may pass, as a lack of memory does.
pub fn verify(device: &Device, cpu: &Device, kernels: Kernels) -> Result<()> {
    let (precisions, convolutions): (&[Precision], _) = match (device.as_cuda(), kernels) {
        (Some(_), Kernels::Own) => (&[Precision::F16, Precision::Bf16, Precision::Int8], Convolutions::Auto),
        _ => (&[Precision::Bf16, Precision::F32], Convolutions::Cudnn),
    };
    // Timing the candidates for a model that will never run again would be a waste.
    let untimed = |cuda: &Cuda| {
        Device::cuda(cuda.card.ordinal, CudaOptions { timing: false, convolutions, ..cuda.options.clone() })
    };
    let device = &device.as_cuda().map_or(Ok(device.clone()), untimed)?;

    let model = Architecture::numbered(8, Backbone::Resnet18, 64);
    let expected = probe::logits(&model, cpu, Precision::F32, 1)?;
    let mut verdict = PASSED.to_owned();
    for &precision in precisions {
        let distance = probe::distance(&probe::logits(&model, device, precision, 1)?, &expected);
        if distance > probe::logit_tolerance(precision.for_inference(device)?) {
            verdict = format!("{device} failed its self-test: its {precision} logits are off by {distance:.1e}");
        }
    }
    if let Some(cuda) = device.as_cuda()
        && let Some(cache) = &cuda.options.cache
    {
        cache.put(&verdict_key(cuda, kernels), &verdict);
    }
    if verdict == PASSED { Ok(()) } else { Err(mismatch(verdict)) }
}
