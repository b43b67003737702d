//! The child process that runs cases. It prints a line of JSON for each event, and a crash takes only it down.

use super::list::Item;
use crate::shared::DeviceArgs;
use anyhow::Result;
use c2net::classifier::DeviceChoice;
use c2net::engine::device::Backend;
use c2net::engine::device::cuda::libraries;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::time::Instant;

#[derive(Serialize, Deserialize)]
pub enum Event {
    Ready(Machine),
    Checked(Outcome),
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub device: String,
    pub driver: Option<String>,
    pub cudnn: Option<String>,
    /// What `tests/cards/` wants, to plan for this card without it.
    pub cudnn_device_description: Option<serde_json::Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    /// The device reported an error, or the process died or hung.
    Crashed,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    /// The largest error as a share of its tolerance, where there is a finite one.
    pub error: Option<f64>,
    pub detail: String,
    pub seconds: f64,
}

fn report(event: &Event) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(event)?)?)
}

pub fn run<'a>(items: impl Iterator<Item = &'a Item>, args: &DeviceArgs) -> Result<()> {
    // A card that would fail `auto`'s self-test is the one that most needs checking.
    let choice = match args.device {
        DeviceChoice::Auto if libraries::has_driver() => DeviceChoice::Cuda(0),
        other => other,
    };
    let (device, cpu) = (choice.open(args.cpu()?)?.device, args.cpu()?);
    let cuda = if let Backend::Cuda(cuda) = device.backend() { Some(cuda) } else { None };
    report(&Event::Ready(Machine {
        device: device.to_string(),
        driver: cuda.map(|cuda| libraries::dotted(cuda.card.driver)),
        cudnn: cuda.and_then(|_| libraries::cudnn().ok()).map(ToString::to_string),
        cudnn_device_description: cuda.and_then(|cuda| serde_json::from_str(&cuda.cudnn_description().ok()?).ok()),
    }))?;
    for item in items {
        let started = Instant::now();
        let (status, error, detail) = match item.check(&device, &cpu) {
            Ok(verdict) => {
                (if verdict.passed() { Status::Passed } else { Status::Failed }, Some(verdict.error), verdict.detail)
            }
            Err(cause) => (Status::Crashed, None, cause.to_string()),
        };
        report(&Event::Checked(Outcome { status, error, detail, seconds: started.elapsed().as_secs_f64() }))?;
        // After a fault a CUDA context fails for good, so the rest need a new process.
        if status == Status::Crashed {
            break;
        }
    }
    Ok(())
}
