use super::{FLOOR, Goal, PairLoss, PairLossGrad, ProxyLoss, ProxyLossGrad, TINY};
use crate::engine::ops::autodiff::{Formula, Var, dot, mean};
use crate::engine::tape::{Domain, Reference, Values, formula};

fn units(vectors: &[Var], length: usize) -> Vec<Vec<Var>> {
    let unit = |vector: &[Var]| {
        let scale = dot(vector.iter().map(|&x| (x, x))).affine(1.0, TINY.into()).powf(-0.5);
        vector.iter().map(|&x| x * scale).collect()
    };
    vectors.chunks(length).map(unit).collect()
}

fn cost(a: &[Var], b: &[Var], goal: Goal) -> Var {
    let cosine = dot(a.iter().copied().zip(b.iter().copied()));
    let gap = cosine.affine(-0.5 * f64::from(goal.sign()), 0.5 + f64::from(FLOOR));
    if goal.logarithmic { gap.ln().affine(-1.0, 0.0) } else { gap.affine(-1.0, 1.0) }
}

impl Formula for PairLoss {
    fn lengths(&self) -> Vec<usize> {
        vec![self.sets * self.size * self.length]
    }

    /// By cyclic shifts, as the paper has it.
    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let units = units(&inputs[0], self.length);
        let mut costs = Vec::new();
        for set in 0..self.sets {
            for shift in 1..self.size {
                for (i, j) in (0..self.size)
                    .map(|i| (i, (i + shift) % self.size))
                    .filter(|(i, j)| i / self.group != j / self.group)
                {
                    costs.push(cost(&units[self.vector_index(set, i)], &units[self.vector_index(set, j)], self.goal));
                }
            }
        }
        vec![mean(costs)]
    }
}

impl Reference for PairLoss {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let op = *self;
        let vectors = inputs[0].clone();
        let gram = formula(move |index| {
            let start = |member: usize| op.vector_index(index / (op.size * op.size), member % op.size) * op.length;
            (0..op.length).map(|d| vectors(start(index / op.size) + d) * vectors(start(index) + d)).sum()
        });
        vec![self.result(inputs), gram]
    }
}

impl Reference for PairLossGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        self.0.gradients(inputs, &inputs[2])
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 1 { Domain::Saved } else { Domain::Signed(1.0) }
    }
}

impl Formula for ProxyLoss {
    fn lengths(&self) -> Vec<usize> {
        vec![self.rows * self.length, self.classes * self.per_class * self.length, self.rows]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let features = units(&inputs[0], self.length);
        let proxies = units(&inputs[1], self.length);
        let own = |label: &Var| &proxies[label.value as usize * self.per_class..][..self.per_class];
        let pairs = features
            .iter()
            .zip(&inputs[2])
            .flat_map(|(feature, label)| own(label).iter().map(move |proxy| (feature, proxy)));
        vec![mean(pairs.map(|(feature, proxy)| cost(feature, proxy, self.goal)))]
    }
}

impl Reference for ProxyLoss {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.result(inputs)]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 2 { Domain::Below(self.classes) } else { Domain::Signed(1.0) }
    }
}

impl Reference for ProxyLossGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        self.0.gradients(inputs, &inputs[3])[..2].to_vec()
    }

    fn domain(&self, input: usize) -> Domain {
        self.0.domain(input)
    }
}
