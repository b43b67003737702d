//! Made-up inputs, and the measure by which two devices' answers to them are compared.

use super::{Runner, RunnerOptions};
use crate::Result;
use crate::engine::random::Stream;
use crate::engine::{DType, Device};
use crate::models::{Architecture, Classifier, Precision};

/// Letterboxed chips of coloured blocks under noise, each unlike the others.
pub fn chips(count: usize, size: usize, seed: u64) -> Vec<u8> {
    let value = |index: usize| {
        let stream = Stream::new(seed).branch((index / (3 * size * size)) as u64);
        let pixel = index / 3 % (size * size);
        let block = pixel / size * 3 / size * 3 + pixel % size * 3 / size;
        (200.0 * stream.branch(0).uniform(3 * block + index % 3) + 55.0 * stream.uniform(index)) as u8
    };
    (0..3 * count * size * size).map(value).collect()
}

/// A patterned model that can run at `precision`. For int8 it is calibrated on made-up chips, on the CPU, so that
/// every device gets the same scales and a card needs no cuDNN.
pub fn model(architecture: Architecture, device: &Device, precision: Precision) -> Result<Classifier> {
    let model = Classifier::patterned(architecture.clone(), device, 0)?;
    if precision != Precision::Int8 {
        return Ok(model);
    }
    let chips = (0..4).map(|seed| Ok(chips(1, model.architecture().size, seed)));
    let scales = if device.is_cuda() {
        let cpu = Device::cpu(crate::engine::device::cpu::cores())?;
        super::calibrate(&Classifier::patterned(architecture, &cpu, 0)?, chips)
    } else {
        super::calibrate(&model, chips)
    }?;
    model.quantized(scales)
}

/// The logits of a patterned model on made-up chips.
pub fn logits(architecture: &Architecture, device: &Device, precision: Precision, batch: usize) -> Result<Vec<f32>> {
    let model = model(architecture.clone(), device, precision)?;
    let options =
        RunnerOptions { precision, max_batch: batch, only_max_batch: true, ..RunnerOptions::for_device(device) };
    let mut runner = Runner::new(&model, options)?;
    // On CUDA the first replay launches kernels one by one, and the second is a graph.
    let mut logits = vec![0.0; 2 * batch * architecture.classes.len()];
    runner.classify(&chips(2 * batch, architecture.size, 1), &mut logits)?;
    Ok(logits)
}

/// How far logits in this type may lie from f32 ones on the CPU, as a [`distance`].
pub fn logit_tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::Bf16 => 3e-2,
        DType::F16 => 5e-3,
        DType::U8 => 0.1,
        _ => 1e-4,
    }
}

/// `‖found − expected‖ / ‖expected‖`. It is NaN if either holds one, so compare it with `<=`.
pub fn distance(found: &[f32], expected: &[f32]) -> f64 {
    let error: f64 = found.iter().zip(expected).map(|(found, expected)| f64::from(found - expected).powi(2)).sum();
    (error / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()).sqrt()
}
