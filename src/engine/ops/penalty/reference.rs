use super::{MeanPenalty, MeanPenaltyGrad, Penalty};
use crate::engine::ops::autodiff::{Formula, Var};
use crate::engine::tape::{Domain, Reference, Values, formula, table};

/// The inputs are one element and its target.
impl Formula for Penalty {
    fn lengths(&self) -> Vec<usize> {
        vec![1, 1]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let x = inputs[0][0];
        let t = inputs[1][0].value;
        vec![match self {
            Self::Absolute => x.affine(1.0, -t).relu() + x.affine(-1.0, t).relu(),
            Self::Square => x.affine(1.0, -t).powf(2.0),
            Self::Hinge => x.affine(-t, 1.0).relu(),
            Self::Linear => x.affine(-t, 0.0),
            Self::Logistic => x.exp().affine(1.0, 1.0).ln() + x.affine(-t, 0.0),
        }]
    }
}

impl MeanPenalty {
    fn element(self, inputs: &[Values], index: usize) -> [Values; 2] {
        [inputs[0](index), self.constant.map_or_else(|| inputs[1](index), f64::from)].map(|value| table(vec![value]))
    }

    fn weight(self, inputs: &[Values], index: usize) -> f64 {
        if self.weighted { inputs[self.weights_input()](index / self.channels) } else { 1.0 }
    }
}

impl Reference for MeanPenalty {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let weighted = |index| self.weight(inputs, index) * self.penalty.result(&self.element(inputs, index))(0);
        let total: f64 = (0..self.length).map(|index| self.weight(inputs, index)).sum();
        let share = if total > 0.0 { total.recip() } else { 0.0 };
        vec![table(vec![share * (0..self.length).map(weighted).sum::<f64>()]), table(vec![share])]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 0 { Domain::Signed(3.0) } else { Domain::Positive }
    }
}

impl Reference for MeanPenaltyGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let op = self.0;
        let inputs = inputs.to_vec();
        let scale = inputs[op.input_count()](0) * inputs[op.input_count() + 1](0);
        vec![formula(move |index| {
            op.penalty.gradients(&op.element(&inputs, index), &table(vec![scale * op.weight(&inputs, index)]))[0](0)
        })]
    }

    fn domain(&self, input: usize) -> Domain {
        self.0.domain(input)
    }
}
