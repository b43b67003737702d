//! The child process that runs cases. It prints a line of JSON for each event, and a crash takes only it down.

use super::list::Item;
use crate::cli::bench::machine::Machine;
use crate::engine::{Device, Error};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::time::Instant;

/// What a worker tells its supervisor.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Ready(Box<Card>),
    Checked(Outcome),
}

/// The device that a worker has opened.
#[derive(Serialize, Deserialize)]
pub struct Card {
    pub device: String,
    #[serde(flatten)]
    pub machine: Machine,
    /// What `tests/cards/` wants, to plan for this card without it.
    pub cudnn_device_description: Option<serde_json::Value>,
}

/// How one check ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    /// It needs cuDNN, which is missing or ruled out.
    Skipped,
    /// The device reported an error, or the process died or hung.
    Crashed,
}

impl Status {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Crashed)
    }
}

/// The result of one check.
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

pub fn run<'a>(items: impl Iterator<Item = &'a Item>, device: &Device, cpu: &Device) -> Result<()> {
    let cuda = device.as_cuda();
    let cudnn_device_description = cuda.and_then(|cuda| serde_json::from_str(&cuda.cudnn_description().ok()?).ok());
    report(&Event::Ready(Box::new(Card {
        device: device.to_string(),
        machine: Machine::of(device),
        cudnn_device_description,
    })))?;
    for item in items {
        let started = Instant::now();
        let (status, error, detail) = match item.check(device, cpu) {
            Ok(verdict) => {
                (if verdict.passed() { Status::Passed } else { Status::Failed }, Some(verdict.error), verdict.detail)
            }
            Err(cause @ crate::Error::Engine(Error::NeedsCudnn(_))) => (Status::Skipped, None, cause.to_string()),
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
