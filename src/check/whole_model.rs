//! Whole programs on a device, held against the CPU in f32, which the tests hold against PyTorch in f64.

use super::Verdict;
use crate::Result;
use crate::engine::{DType, Device};
use crate::inference::probe::{self, distance};
use crate::models::{Architecture, Classifier, Precision};
use crate::train::{OptimizerKind, Settings, TrainingStep};

/// Inference or a few training steps of one model, as a check.
#[derive(Clone)]
pub struct WholeModel {
    pub architecture: Architecture,
    pub precision: Precision,
    pub batch: usize,
    /// Zero checks inference instead of training.
    pub steps: u64,
}

/// What training leaves: each step's loss, and how far each weight moved.
struct Trace {
    losses: Vec<f32>,
    movement: Vec<f32>,
}

impl WholeModel {
    pub fn name(&self) -> String {
        let Architecture { backbone, size, head, .. } = &self.architecture;
        let work = if self.steps == 0 { "inference".into() } else { format!("{} training steps", self.steps) };
        format!("whole {backbone} {head:?} at {size}, {:?}, batch {}, {work}", self.precision, self.batch)
            .to_lowercase()
    }

    pub fn check(&self, device: &Device, cpu: &Device) -> Result<Verdict> {
        let dtype = self.precision.for_inference(device)?;
        let mut verdict = Verdict::default();
        let mut observe = |what: &str, found: &[f32], expected: &[f32], tolerance: f64| {
            let distance = distance(found, expected);
            verdict.observe(distance, tolerance, || format!("the {what} are {distance:.1e} from the CPU's"));
        };
        if self.steps == 0 {
            let logits = |device, precision| probe::logits(&self.architecture, device, precision, self.batch);
            observe(
                "logits",
                &logits(device, self.precision)?,
                &logits(cpu, Precision::F32)?,
                probe::logit_tolerance(dtype),
            );
        } else {
            let found = self.train(device, self.precision, false)?;
            let expected = self.train(cpu, Precision::F32, false)?;
            // Rounding flips some ReLUs, and each flip moves every gradient behind it, so updates agree less than losses.
            let (losses, updates) = if dtype == DType::Bf16 { (2e-2, 0.7) } else { (1e-4, 3e-2) };
            observe("losses", &found.losses, &expected.losses, losses);
            observe("updates", &found.movement, &expected.movement, updates);
            if dtype == DType::Bf16 && device.is_cuda() {
                // The optimiser keeps the filters' rounded copies there, and a write from the host has them made afresh.
                let afresh = self.train(device, self.precision, true)?;
                let differs = afresh.losses != found.losses || afresh.movement != found.movement;
                verdict.observe(f64::from(u8::from(differs)), 0.5, || "the rounded filters are stale".into());
            }
        }
        Ok(verdict)
    }

    /// By SGD, whose updates are proportional to the gradients, where Adam's would blow the smallest errors up.
    /// With `rewrites`, the host writes the weights back before each step, as resuming does.
    fn train(&self, device: &Device, precision: Precision, rewrites: bool) -> Result<Trace> {
        let model = Classifier::patterned(self.architecture.clone(), device, 0)?;
        let weights = || {
            model
                .parameters()
                .trainable()
                .map(|parameter| parameter.state.to_vec::<f32>())
                .collect::<crate::engine::Result<Vec<_>>>()
        };
        let settings = Settings {
            precision,
            optimizer: OptimizerKind::Sgd,
            weight_decay: 0.0,
            ..Settings::for_backbone(self.architecture.backbone)
        };
        let mut step = TrainingStep::new(&model, &settings, self.batch)?;
        let before = weights()?.concat();
        let run = |number: u64| {
            for parameter in model.parameters().trainable().filter(|_| rewrites) {
                parameter.state.write(&parameter.state.to_vec::<f32>()?)?;
            }
            let labels: Vec<u32> = (number..)
                .take(self.batch)
                .map(|label| (label % self.architecture.classes.len() as u64) as u32)
                .collect();
            step.run(&probe::chips(self.batch, self.architecture.size, number), &labels, number, 1e-4)
        };
        let losses = (0..self.steps).map(run).collect::<Result<_>>()?;
        Ok(Trace {
            losses,
            movement: weights()?.concat().iter().zip(before).map(|(after, before)| after - before).collect(),
        })
    }
}
