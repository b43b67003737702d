use super::{MeanPenalty, MeanPenaltyGrad, Penalty};
use crate::engine::device::cpu::math::{relu, sigmoid};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};

const BLOCK_ROWS: usize = 1024;

impl Penalty {
    #[inline(always)]
    fn value(self, x: f32, t: f32) -> f32 {
        match self {
            Self::Absolute => (x - t).abs(),
            Self::Square => (x - t) * (x - t),
            Self::Hinge => relu(1.0 - t * x),
            Self::Linear => -t * x,
            Self::Logistic => relu(x) - t * x + (-x.abs()).exp().ln_1p(),
        }
    }

    #[inline(always)]
    fn derivative(self, x: f32, t: f32) -> f32 {
        match self {
            Self::Absolute => f32::from(i8::from(x > t) - i8::from(x < t)),
            Self::Square => 2.0 * (x - t),
            Self::Hinge if t * x >= 1.0 => 0.0,
            Self::Hinge | Self::Linear => -t,
            Self::Logistic => sigmoid(x) - t,
        }
    }
}

impl MeanPenalty {
    fn elements<'a>(self, call: &Call<'a>) -> Elements<'a> {
        let targets = self.constant.is_none().then(|| call.input(1));
        Elements {
            op: self,
            x: call.input(0),
            targets,
            weights: self.weighted.then(|| call.input(self.weights_input())),
        }
    }
}

struct Elements<'a> {
    op: MeanPenalty,
    x: &'a [f32],
    targets: Option<&'a [f32]>,
    weights: Option<&'a [f32]>,
}

impl Elements<'_> {
    /// Calls `visit(index in the block, x, target, weight)`.
    #[inline(always)]
    fn for_each(&self, block: usize, mut visit: impl FnMut(usize, f32, f32, f32)) {
        let channels = self.op.channels;
        let constant = self.op.constant.unwrap_or(0.0);
        for row in block * BLOCK_ROWS..(self.op.length / channels).min((block + 1) * BLOCK_ROWS) {
            let weight = self.weights.map_or(1.0, |weights| weights[row]);
            for index in row * channels..(row + 1) * channels {
                let target = self.targets.map_or(constant, |targets| targets[index]);
                visit(index - block * BLOCK_ROWS * channels, self.x[index], target, weight);
            }
        }
    }
}

impl OnCpu for MeanPenalty {
    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 2 * (self.length / self.channels).div_ceil(BLOCK_ROWS), per_thread: 0 }
    }

    fn run(&self, call: &mut Call<'_>) {
        let elements = self.elements(call);
        let sums = call.shared_scratch();
        parallel!(call, chunks(sums, 2), |block, sums, _| {
            let mut sum = 0.0;
            let mut total = 0.0;
            elements.for_each(block, |_, x, target, weight| {
                sum += f64::from(weight * self.penalty.value(x, target));
                total += f64::from(weight);
            });
            sums.copy_from_slice(&[sum as f32, total as f32]);
        });
        let [sum, total] = [0, 1].map(|at| sums.iter().skip(at).step_by(2).map(|&part| f64::from(part)).sum::<f64>());
        let share = if total > 0.0 { total.recip() } else { 0.0 };
        call.output(0)[0] = (share * sum) as f32;
        call.output(1)[0] = share as f32;
    }
}

impl OnCpu for MeanPenaltyGrad {
    fn run(&self, call: &mut Call<'_>) {
        let op = self.0;
        let elements = self.0.elements(call);
        let dx = call.output::<f32>(0);
        let scale = call.input::<f32>(op.input_count())[0] * call.input::<f32>(op.input_count() + 1)[0];
        parallel!(call, chunks(dx, BLOCK_ROWS * op.channels), |block, dx, _| {
            elements
                .for_each(block, |at, x, target, weight| dx[at] = scale * weight * op.penalty.derivative(x, target));
        });
    }
}
