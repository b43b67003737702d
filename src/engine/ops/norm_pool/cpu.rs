use super::{NormPool, NormPoolGrad};
use crate::engine::device::cpu::math::{kept_if, relu, row, row_mut};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel};
use crate::engine::ops::norm::cpu::Summed;
use crate::engine::ops::pool::Pooled;
use crate::engine::tensor::{Float, with_float};

impl OnCpu for NormPool {
    fn scratch(&self, _isa: Isa) -> Scratch {
        self.norm.scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.norm.dtype, T => self.forward::<T>(call));
    }
}

/// The nine taps of a window: where each pixel starts in `x`, and its number. Padding repeats a tap that comes earlier, or else
/// the first one inside.
type Window = [(usize, u32); 9];

#[inline(always)]
fn window(pooled: &Pooled, image: usize, out_y: usize, out_x: usize) -> Window {
    std::array::from_fn(|tap| {
        let y = (2 * out_y + tap / 3).saturating_sub(1).min(pooled.height - 1);
        let x = (2 * out_x + tap % 3).saturating_sub(1).min(pooled.width - 1);
        let number = (y + 1 - 2 * out_y) * 3 + x + 1 - 2 * out_x;
        (((image * pooled.height + y) * pooled.width + x) * pooled.channels, number as u32)
    })
}

/// Picks the winners of one window. The loop over the channels is the outer one, so that the best stays in a register.
#[inline(always)]
fn choose<T: Float>(x: &[T], window: &Window, scales: &[f32], chosen: &mut [T], winners: &mut [u8]) {
    let channels = scales.len();
    let pixels: [&[T]; 9] = std::array::from_fn(|tap| &x[window[tap].0..][..channels]);
    let chosen = &mut chosen[..channels];
    let winners = &mut winners[..channels];
    for c in 0..channels {
        let sign = kept_if(scales[c] != 0.0, 1.0_f32.copysign(scales[c]));
        let mut best = pixels[0][c].widen();
        let mut winner = window[0].1;
        for tap in 1..9 {
            let value = pixels[tap][c].widen();
            let wins = u32::from(sign * value > sign * best).wrapping_neg();
            best = f32::from_bits(value.to_bits() & wins | best.to_bits() & !wins);
            winner = window[tap].1 & wins | winner & !wins;
        }
        chosen[c] = T::narrow(best);
        winners[c] = winner as u8;
    }
}

impl NormPool {
    /// After the statistics, a task is one row of the result.
    fn forward<T: Float>(&self, call: &mut Call<'_>) {
        let pooled = &self.pooled;
        let channels = pooled.channels;
        let x = call.input::<T>(0);
        let affine = self.norm.take_statistics::<T>(call);
        let line = pooled.out_width() * channels;
        let kept = (chunks(call.output::<T>(2), line), chunks(call.output::<u8>(3), line));
        let lines = (chunks(call.output::<T>(0), line), kept);
        parallel!(call, lines, |task, (y, (chosen, winners)), _| {
            for out_x in 0..pooled.out_width() {
                let window = window(pooled, task / pooled.out_height(), task % pooled.out_height(), out_x);
                let chosen = row_mut(chosen, out_x, channels);
                choose(x, &window, affine.scales, chosen, row_mut(winners, out_x, channels));
                for (y, value) in row_mut(y, out_x, channels).iter_mut().zip(affine.of_row(chosen)) {
                    *y = T::narrow(relu(value));
                }
            }
        });
    }
}

impl OnCpu for NormPoolGrad {
    fn scratch(&self, _isa: Isa) -> Scratch {
        self.0.norm.scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.norm.dtype, T => self.backward::<T>(call));
    }
}

impl NormPoolGrad {
    /// After the sums, a task is one row of `x`. Each pixel gathers from the one to four windows that hold it.
    fn backward<T: Float>(&self, call: &mut Call<'_>) {
        let pooled = &self.0.pooled;
        let channels = pooled.channels;
        let dy = call.input::<T>(0);
        let x = call.input::<T>(1);
        let winners = call.input::<u8>(5);
        let gradient = self.0.norm.sum_gradient_rows::<T, true>(call, Summed { dy, x: call.input(4), masked: None });
        let dx = call.output::<T>(0);
        parallel!(call, chunks(dx, pooled.width * channels), |task, dx, sums| {
            let image = task / pooled.height;
            let in_y = task % pooled.height;
            for in_x in 0..pooled.width {
                sums.fill(0.0);
                for out_y in in_y / 2..pooled.out_height().min(in_y.div_ceil(2) + 1) {
                    for out_x in in_x / 2..pooled.out_width().min(in_x.div_ceil(2) + 1) {
                        let tap = ((in_y + 1 - 2 * out_y) * 3 + in_x + 1 - 2 * out_x) as u8;
                        let window = (image * pooled.out_height() + out_y) * pooled.out_width() + out_x;
                        let terms = sums.iter_mut().zip(row(dy, window, channels)).zip(row(winners, window, channels));
                        terms.for_each(|((sum, dy), &winner)| *sum += kept_if(winner == tap, dy.widen()));
                    }
                }
                let x = row(x, task * pooled.width + in_x, channels);
                gradient.write_row::<f32, T, true>(sums, x, row_mut(dx, in_x, channels));
            }
        });
    }
}
