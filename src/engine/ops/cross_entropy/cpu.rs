use super::{CrossEntropy, CrossEntropyGrad};
use crate::engine::device::cpu::{Call, OnCpu};

impl CrossEntropy {
    /// The target and the log-probability of each class, row after row.
    fn terms<'a>(&'a self, call: &Call<'a>) -> impl Iterator<Item = (f32, f32)> + use<'a> {
        call.input::<f32>(0).chunks_exact(self.classes).zip(call.input::<u32>(1)).flat_map(move |(logits, &label)| {
            let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let log_total = logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln();
            let floor = if (label as usize) < self.classes { self.smoothing / self.classes as f32 } else { f32::NAN };
            let target = move |class: usize| floor + if class == label as usize { 1.0 - self.smoothing } else { 0.0 };
            logits.iter().enumerate().map(move |(class, logit)| (target(class), logit - largest - log_total))
        })
    }
}

impl OnCpu for CrossEntropy {
    fn run(&self, call: &mut Call<'_>) {
        let total: f64 = self.terms(call).map(|(target, log_probability)| f64::from(-target * log_probability)).sum();
        call.output::<f32>(0)[0] = (total / self.rows as f64) as f32;
    }
}

impl OnCpu for CrossEntropyGrad {
    fn run(&self, call: &mut Call<'_>) {
        let weight = call.input::<f32>(2)[0] / self.0.rows as f32;
        for (dlogit, (target, log_probability)) in call.output::<f32>(0).iter_mut().zip(self.0.terms(call)) {
            *dlogit = weight * (log_probability.exp() - target);
        }
    }
}
