/// How the rate falls after the warm-up.
#[derive(Clone, Copy, Debug)]
pub enum Decay {
    Cosine,
    /// Flat for half of the way, and then in a straight line.
    LateLinear,
}

/// A linear warm-up to `peak`, then a decay to zero.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub peak: f64,
    pub warmup_steps: u64,
    pub steps: u64,
    pub decay: Decay,
}

impl Schedule {
    /// The rate of `step`, counted from 0.
    pub fn rate(&self, step: u64) -> f64 {
        if step < self.warmup_steps {
            return self.peak * (step + 1) as f64 / self.warmup_steps as f64;
        }
        let progress = (step - self.warmup_steps) as f64 / self.steps.saturating_sub(self.warmup_steps).max(1) as f64;
        match self.decay {
            Decay::Cosine => self.peak * (1.0 + (std::f64::consts::PI * progress).cos()) / 2.0,
            Decay::LateLinear => self.peak * (2.0 - 2.0 * progress).min(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rises_to_the_peak_and_falls_along_a_cosine() {
        let schedule = Schedule { peak: 2.0, warmup_steps: 4, steps: 104, decay: Decay::Cosine };
        for (step, expected) in [(0, 0.5), (3, 2.0), (4, 2.0), (54, 1.0), (104, 0.0)] {
            assert!((schedule.rate(step) - expected).abs() < 1e-12, "step {step}");
        }
    }

    #[test]
    fn stays_flat_for_half_of_the_run_and_falls_in_a_line() {
        let schedule = Schedule { peak: 2.0, warmup_steps: 0, steps: 8, decay: Decay::LateLinear };
        assert_eq!([0, 4, 6, 7].map(|step| schedule.rate(step)), [2.0, 2.0, 1.0, 0.5]);
    }
}
