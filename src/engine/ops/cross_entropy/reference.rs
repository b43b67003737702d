use super::{CrossEntropy, CrossEntropyGrad};
use crate::engine::ops::autodiff::{Formula, Var, mean};
use crate::engine::tape::{Domain, Reference, Values};

impl Formula for CrossEntropy {
    fn lengths(&self) -> Vec<usize> {
        vec![self.rows * self.classes, self.rows]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let smoothing = f64::from(self.smoothing);
        let loss = |(logits, label): (&[Var], &Var)| {
            let log_total = mean(logits.iter().map(|logit| logit.exp())).affine(self.classes as f64, 0.0).ln();
            log_total
                + logits[label.value as usize].affine(smoothing - 1.0, 0.0)
                + mean(logits.iter().copied()).affine(-smoothing, 0.0)
        };
        vec![mean(inputs[0].chunks(self.classes).zip(&inputs[1]).map(loss))]
    }
}

impl Reference for CrossEntropy {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.result(inputs)]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 1 { Domain::Below(self.classes) } else { Domain::Signed(4.0) }
    }
}

impl Reference for CrossEntropyGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        self.0.gradients(inputs, &inputs[2])[..1].to_vec()
    }

    fn domain(&self, input: usize) -> Domain {
        self.0.domain(input)
    }
}
