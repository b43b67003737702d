use super::{StripAttention, StripAttentionGrad, pieces, weight_lengths};
use crate::engine::ops::autodiff::{Formula, Var, dot, mean};
use crate::engine::tape::{Reference, Values};

/// The row means `[H][C]` and column means `[W][C]` of one `[H, W, C]` map.
pub fn strips(x: &[Var], height: usize, width: usize) -> [Vec<Vec<Var>>; 2] {
    let channels = x.len() / (height * width);
    let at = |y: usize, column: usize, c: usize| x[(y * width + column) * channels + c];
    [
        (0..height).map(|y| (0..channels).map(|c| mean((0..width).map(|column| at(y, column, c)))).collect()).collect(),
        (0..width).map(|column| (0..channels).map(|c| mean((0..height).map(|y| at(y, column, c)))).collect()).collect(),
    ]
}

/// A three-tap convolution along a strip, with zero padding and a `[K, 3, C]` filter.
pub fn convolve(strip: &[Vec<Var>], filter: &[Var], bias: &[Var]) -> Vec<Vec<Var>> {
    let output = |position: usize, k: usize| {
        let taps = (0..3).filter_map(|tap| Some((tap, strip.get((position + tap).checked_sub(1)?)?)));
        bias[k]
            + dot(taps.flat_map(|(tap, values)| {
                values.iter().enumerate().map(move |(c, &x)| (x, filter[(k * 3 + tap) * values.len() + c]))
            }))
    };
    (0..strip.len()).map(|position| (0..bias.len()).map(|k| output(position, k)).collect()).collect()
}

impl Formula for StripAttention {
    fn lengths(&self) -> Vec<usize> {
        vec![self.batch * self.image_length(), self.weight_count()]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let Self { height, width, maps, .. } = *self;
        let [row_filter, row_bias, column_filter, column_bias, fuse, fuse_bias] =
            pieces(&inputs[1], weight_lengths(maps));
        let mut attention = Vec::new();
        for scores in inputs[0].chunks(self.image_length()) {
            let powers: Vec<Var> = scores.iter().map(|score| score.exp()).collect();
            let scales: Vec<Var> =
                (0..maps).map(|m| mean(powers.iter().copied().skip(m).step_by(maps)).powf(-1.0)).collect();
            let x: Vec<Var> = powers.iter().enumerate().map(|(i, &power)| power * scales[i % maps]).collect();
            let [rows, columns] = strips(&x, height, width);
            let rows = convolve(&rows, row_filter, row_bias);
            let columns = convolve(&columns, column_filter, column_bias);
            for (position, x) in x.chunks(maps).enumerate() {
                let hidden: Vec<Var> =
                    (0..maps).map(|m| (rows[position / width][m] + columns[position % width][m]).relu()).collect();
                let gate =
                    |m: usize| (fuse_bias[m] + dot((0..maps).map(|j| (hidden[j], fuse[m * maps + j])))).sigmoid();
                attention.extend((0..maps).map(|m| x[m] * gate(m)));
            }
        }
        attention
    }
}

impl Reference for StripAttention {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        vec![self.result(inputs)]
    }
}

impl Reference for StripAttentionGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        self.0.gradients(inputs, &inputs[2])
    }
}
