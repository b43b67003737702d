//! Holding a result against its reference.

use super::{Op, Values};
use crate::engine::random::Stream;
use crate::engine::{DType, HostTensor};

/// How far a result may lie from its reference.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// A share of the expected value plus the root mean square of its tensor.
    Share(f64),
    Absolute(f64),
}

impl Tolerance {
    /// For a result of `op` that has been rounded to `dtype`. TF32 would not pass for f32.
    pub fn of(op: &dyn Op, dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::Share(1e-4),
            DType::Bf16 => Self::Share(1.5e-2),
            DType::F16 => Self::Share(2e-3),
            DType::U8 | DType::U32 => Self::Absolute(op.rounding()),
        }
    }
}

/// How a result compares with what it should be.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// The largest error as a share of its tolerance. Infinite for NaN.
    pub error: f64,
    /// Where that error is.
    pub detail: String,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.error <= 1.0
    }

    /// Keeps this error if it is the largest share of its tolerance so far.
    pub fn observe(&mut self, error: f64, tolerance: f64, detail: impl FnOnce() -> String) {
        let share = if error.is_nan() {
            f64::INFINITY
        } else if error == 0.0 {
            0.0
        } else {
            error.abs() / tolerance
        };
        if share > self.error || self.detail.is_empty() {
            *self = Self { error: share, detail: detail() };
        }
    }

    /// Compares at most so many elements, and requires all to be finite. `place` names an element by its index.
    pub fn compare(
        &mut self,
        found: &HostTensor,
        expected: &Values,
        tolerance: Tolerance,
        samples: usize,
        place: &dyn Fn(usize) -> String,
    ) {
        let length = found.spec().elements();
        let indices: Vec<usize> = if length > samples {
            (2..samples).map(|sample| Stream::new(0).bits(sample) as usize % length).chain([0, length - 1]).collect()
        } else {
            (0..length).collect()
        };
        let expected: Vec<f64> = indices.iter().map(|&index| expected(index)).collect();
        let typical = (expected.iter().map(|value| value * value).sum::<f64>() / expected.len() as f64).sqrt();
        // A result that should be all zeros has no scale of its own.
        let typical = if typical < 1e-12 { 0.1 } else { typical };
        for (&index, expected) in indices.iter().zip(expected) {
            let found = found.get(index);
            let allowed = match tolerance {
                Tolerance::Share(share) => share * (expected.abs() + typical),
                Tolerance::Absolute(distance) => distance,
            };
            self.observe(found - expected, allowed, || format!("{} is {found}, not {expected}", place(index)));
        }
        // Results start as NaN, so this finds an unwritten element that the sample missed.
        if let Some(index) = (0..length).find(|&index| !found.get(index).is_finite()) {
            self.observe(f64::NAN, 0.0, || format!("{} is not finite", place(index)));
        }
    }
}
