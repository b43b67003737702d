use super::{Frm, FrmGrad};
use crate::engine::ops::autodiff::{Formula, Var, dot, mean};
use crate::engine::ops::strip::pieces;
use crate::engine::ops::strip::reference::{convolve, strips};
use crate::engine::tape::{Domain, Reference, Values};

/// ReLU, then a 1×1 convolution with an `[M, D]` matrix.
fn expand(hidden: Vec<Vec<Var>>, matrix: &[Var], bias: &[Var]) -> Vec<Vec<Var>> {
    let expand_one = |hidden: &Vec<Var>| {
        let active: Vec<Var> = hidden.iter().map(|value| value.relu()).collect();
        (0..bias.len())
            .map(|d| bias[d] + dot(active.iter().enumerate().map(|(m, &value)| (value, matrix[m * bias.len() + d]))))
            .collect()
    };
    hidden.iter().map(expand_one).collect()
}

impl Formula for Frm {
    fn lengths(&self) -> Vec<usize> {
        vec![
            self.batch * self.positions() * self.channels,
            self.batch * self.positions() * self.maps,
            self.weight_count(),
        ]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let Self { height, width, channels, maps, .. } = *self;
        let positions = self.positions();
        let w = pieces(&inputs[2], self.weight_lengths());
        let mut pooled = Vec::new();
        for (features, attention) in inputs[0].chunks(positions * channels).zip(inputs[1].chunks(positions * maps)) {
            let x: Vec<Var> =
                features.iter().enumerate().map(|(i, &feature)| feature * attention[i / (channels / maps)]).collect();
            let [rows, columns] = strips(&x, height, width);
            let rows = expand(convolve(&rows, w[0], w[1]), w[2], w[3]);
            let columns = expand(convolve(&columns, w[4], w[5]), w[6], w[7]);
            let plane: Vec<Var> = x.chunks(channels).map(|x| mean(x.iter().copied())).collect();
            let hidden = |p, m: usize| {
                w[9][m] + dot((0..9).filter_map(|tap| Some((plane[self.neighbour(p, tap)?], w[8][m * 9 + tap]))))
            };
            let local =
                expand((0..positions).map(|p| (0..maps).map(|m| hidden(p, m)).collect()).collect(), w[10], w[11]);
            let refined = |p: usize, d: usize| {
                x[p * channels + d] * (rows[p / width][d] + columns[p % width][d] + local[p][d]).sigmoid()
            };
            pooled.extend((0..channels).map(|d| mean((0..positions).map(|p| refined(p, d)))));
        }
        pooled
    }
}

impl Reference for Frm {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.result(inputs)]
    }

    fn domain(&self, input: usize) -> Domain {
        [Domain::Signed(2.0), Domain::Positive, Domain::Signed(0.3)][input]
    }
}

impl Reference for FrmGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        self.0.gradients(inputs, &inputs[3])
    }

    fn domain(&self, input: usize) -> Domain {
        self.0.domain(input % 3)
    }
}
