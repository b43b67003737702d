//! The small cases of the ops that backbones other than ResNet need.

use super::{Case, Recording};
use crate::engine::DType::{self, F32};
use crate::engine::nn::Mode;
use crate::engine::ops::attention::{DEPTH, OFFSETS};
use crate::engine::ops::bias::Activation;
use crate::engine::ops::residual::BranchEnd;
use crate::engine::{Result, Tensor};

/// The input, the channels in a group, the kernel, the stride and the padding.
const GROUPED: [([usize; 4], [usize; 4]); 11] = [
    ([1, 1, 1, 1], [1, 7, 1, 3]),
    ([1, 6, 19, 24], [8, 5, 1, 2]),
    ([1, 9, 20, 16], [1, 7, 2, 3]),
    ([2, 19, 9, 40], [1, 7, 1, 3]),
    ([3, 10, 7, 58], [1, 3, 2, 1]),
    ([1, 9, 11, 8], [1, 3, 2, 0]),
    ([2, 5, 6, 3], [1, 2, 2, 0]),
    ([2, 5, 6, 12], [4, 3, 1, 1]),
    ([1, 6, 5, 40], [4, 3, 2, 1]),
    ([1, 4, 3, 48], [16, 3, 1, 1]),
    ([1, 3, 5, 64], [32, 3, 2, 1]),
];

impl Recording {
    /// A frozen norm with another epsilon, and then an activation.
    fn norm_and_activation(&mut self, x: Tensor, activation: Activation) -> Result<Tensor> {
        let pair = [2, self.tape.spec(x).channels()];
        let affine = self.input(F32, &pair);
        let running = self.tape.fill(0.02, &pair);
        let normalised = self.tape.batch_norm_with(0.5, x, [affine, running], None, false, Mode::Inference)?;
        self.tape.activated(normalised, activation)
    }
}

fn grouped(dtype: DType) -> Vec<Case> {
    let case = |(shape, form @ [group, kernel, stride, padding]): ([usize; 4], [usize; 4])| {
        Case::new(format!("grouped_conv {dtype} {shape:?} {form:?}"), move |r| {
            let x = r.variable(dtype, &shape);
            let filter = r.variable(F32, &[shape[3], kernel, kernel, group]);
            let mut convolve = || r.tape.grouped_conv(x, filter, stride, padding);
            let [plain, for_relu, for_silu] = [convolve()?, convolve()?, convolve()?];
            let parameters = [(); 2].map(|()| r.input(F32, &[2, shape[3]]));
            let rectified = r.tape.batch_norm(for_relu, parameters, None, true, Mode::Inference)?;
            let activated = r.norm_and_activation(for_silu, Activation::Silu)?;
            r.tape.outputs.extend([rectified, activated]);
            Ok(vec![plain])
        })
    };
    GROUPED.map(case).into()
}

/// The last takes Winograd's method on the CPU.
fn finished_convolutions(dtype: DType) -> Vec<Case> {
    let case = |(shape, filters, kernel): ([usize; 4], usize, usize)| {
        Case::new(format!("conv with a bias and an activation {dtype} {shape:?} to {filters}"), move |r| {
            let x = r.input(dtype, &shape);
            let filter = r.input(F32, &[filters, kernel, kernel, shape[3]]);
            let [bias, scale] = [(); 2].map(|()| r.input(F32, &[filters]));
            let convolved = r.tape.conv(x, filter, 1, kernel / 2)?;
            let shifted = r.tape.shift_and_scale(convolved, Some(bias), Some(scale), None)?;
            Ok(vec![r.tape.activated(shifted, Activation::Gelu)?])
        })
    };
    [([2, 5, 3, 16], 24, 1), ([1, 7, 9, 32], 32, 3)].map(case).into()
}

fn along_rows(dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for shape @ [images, _, _, channels] in [[1, 2, 2, 2], [5, 2, 4, 6], [3, 8, 6, 24], [2, 2, 2, 264]] {
        cases.push(Case::new(format!("layer_norm {dtype} {shape:?}"), move |r| {
            let x = r.variable(dtype, &shape);
            let bias = r.variable(F32, &[channels]);
            let affine = r.variable(F32, &[2, channels]);
            Ok(vec![r.tape.layer_norm(x, Some(bias), affine, 1e-2)?])
        }));
        cases.push(Case::new(format!("add_branch and gate {dtype} {shape:?}"), move |r| {
            let [x, skip, gated] = [(); 3].map(|()| r.variable(dtype, &shape));
            let [bias, scale] = [(); 2].map(|()| Some(r.variable(F32, &[channels])));
            let dropping = Some((r.input(F32, &[images]), 0.1));
            let gates = r.variable(F32, &[images, channels]);
            Ok(vec![r.tape.add_branch(x, skip, BranchEnd { bias, scale, dropping })?, r.tape.gate(gated, gates)?])
        }));
        cases.push(Case::new(format!("rearranging {dtype} {shape:?}"), move |r| {
            let [a, b, c, d] = [(); 4].map(|()| r.variable(dtype, &shape));
            Ok(vec![
                r.tape.shuffle_halves(a)?,
                r.tape.merge_squares(b)?,
                r.tape.pad(c, 1, 1)?,
                r.tape.part(d, 1..channels / 2 + 1)?,
            ])
        }));
    }
    cases.push(Case::new(format!("batch_norm {dtype} with another epsilon"), move |r| {
        let x = r.variable(dtype, &[9, 8]);
        let parameters = [r.variable(F32, &[2, 8]), r.state(&[2, 8])?];
        Ok(vec![r.tape.batch_norm_with(0.3, x, parameters, None, false, Mode::Training)?])
    }));
    cases
}

fn attention(dtype: DType) -> Vec<Case> {
    let case = |([batch, height, width], heads, shift): ([usize; 3], usize, usize)| {
        Case::new(
            format!("window_attention {dtype} {:?} heads {heads} shift {shift}", [batch, height, width]),
            move |r| {
                let qkv = r.variable(dtype, &[batch, height, width, 3 * heads * DEPTH]);
                let table = r.variable(F32, &[OFFSETS, heads]);
                Ok(vec![r.tape.window_attention(qkv, table, shift)?])
            },
        )
    };
    [([1, 7, 7], 2, 0), ([2, 7, 14], 1, 3)].map(case).into()
}

pub(super) fn cases(dtype: DType) -> Vec<Case> {
    [grouped, finished_convolutions, along_rows, attention].into_iter().flat_map(|cases| cases(dtype)).collect()
}
