//! The small cases of the convolutions.

use super::{Case, Recording};
use crate::engine::DType::{self, F32, U8};
use crate::engine::nn::Mode;
use crate::engine::ops::conv::quantized::{Quantization, QuantizedLayer, QuantizedTensor};
use crate::engine::{Error, Tensor};
use crate::models::NORMALISATION;

/// Every choice of a residual and of ReLU.
pub(super) const EPILOGUES: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

/// A convolution of an NHWC `input`, and both of its gradients.
pub fn convolution_case(
    dtype: DType,
    input: [usize; 4],
    filters: usize,
    [kernel, stride, padding]: [usize; 3],
) -> Case {
    Case::new(format!("conv {dtype} {input:?} to {filters} k{kernel} s{stride} p{padding}"), move |r| {
        let x = r.variable(dtype, &input);
        let filter = r.variable(F32, &[filters, kernel, kernel, input[3]]);
        Ok(vec![r.tape.conv(x, filter, stride, padding)?])
    })
}

fn folded(dtype: DType, input: [usize; 4], filters: usize, (residual, relu): (bool, bool)) -> Case {
    Case::new(format!("conv folded {dtype} {input:?} to {filters} residual {residual} relu {relu}"), move |r| {
        let x = r.input(dtype, &input);
        let filter = r.input(F32, &[filters, 3, 3, input[3]]);
        let parameters = [(); 2].map(|()| r.input(F32, &[2, filters]));
        let y = r.tape.conv(x, filter, 1, 1)?;
        let residual = residual.then(|| r.input(dtype, &[input[0], input[1], input[2], filters]));
        Ok(vec![r.tape.batch_norm(y, parameters, residual, relu, Mode::Inference)?])
    })
}

pub(super) fn convolutions(dtype: DType) -> Vec<Case> {
    // Input, filters, kernel, stride, padding.
    let shapes = [
        ([1, 1, 1, 1], 1, 1, 1, 0),
        ([2, 13, 11, 3], 16, 7, 2, 3),  // a stem: gathered patches
        ([2, 5, 7, 17], 19, 3, 1, 1),   // odd channels split a bf16 word
        ([3, 7, 5, 16], 72, 1, 1, 0),   // more than one panel
        ([2, 7, 6, 16], 24, 1, 2, 0),   // phases that no tap reaches
        ([7, 5, 4, 16], 16, 3, 2, 1),   // tiles across images
        ([1, 8, 9, 16], 16, 4, 3, 2),   // an even kernel and an unusual stride
        ([1, 2, 2, 16], 16, 1, 1, 1),   // outputs that see only padding
        ([1, 3, 3, 112], 140, 3, 1, 1), // a filter too large for the cache
        ([1, 5, 3, 64], 8, 3, 1, 1),    // the filter's gradient in whole panels, over several taps
        ([2, 27, 25, 4], 3, 1, 1, 0),   // the filter's gradient in shares
    ];
    let plain =
        |(input, filters, kernel, stride, padding)| convolution_case(dtype, input, filters, [kernel, stride, padding]);
    let mut cases: Vec<Case> = shapes.map(plain).into();
    for (channels, filters) in [(16, 24), (3, 5)] {
        cases.extend(EPILOGUES.map(|epilogue| folded(dtype, [2, 5, 3, channels], filters, epilogue)));
    }
    for (input, channels, [kernel, stride, padding]) in
        [([2, 3, 5, 16], 6, [4, 2, 1]), ([1, 1, 1, 5], 16, [3, 2, 1]), ([2, 4, 3, 8], 1, [1, 1, 0])]
    {
        cases.push(Case::new(format!("conv_transposed {dtype} {input:?} to {channels} k{kernel}"), move |r| {
            let x = r.variable(dtype, &input);
            let filter = r.variable(F32, &[input[3], kernel, kernel, channels]);
            Ok(vec![r.tape.conv_transposed(x, filter, stride, padding)?])
        }));
    }
    cases.push(Case::new(format!("conv twice {dtype}"), move |r| {
        let x = r.variable(dtype, &[2, 5, 5, 16]);
        let filter = r.variable(F32, &[16, 3, 3, 16]);
        Ok(vec![r.tape.conv(x, filter, 1, 1)?, r.tape.conv(x, filter, 2, 1)?])
    }));
    cases
}

/// What the CPU does as one kernel. The [tiles' table](super::tile_cases) has the same for a card.
pub(super) fn grouped_convolutions() -> Vec<Case> {
    let unit = |r: &mut Recording, x: Tensor, [filters, kernel, stride]: [usize; 3]| {
        let filter = r.input(F32, &[filters, kernel, kernel, r.tape.spec(x).channels()]);
        Ok::<_, Error>((r.tape.conv(x, filter, stride, kernel / 2)?, [(); 2].map(|()| r.input(F32, &[2, filters]))))
    };
    let mut cases = Vec::new();
    // The sizes are odd and even, and the largest has several bands.
    for (batch, size) in [(1, 1), (1, 6), (3, 23), (1, 60)] {
        for (name, dtype, in_bytes) in [("f32", F32, false), ("bf16", DType::Bf16, false), ("int8", F32, true)] {
            cases.push(Case::new(format!("stem {name} {batch} of {size}"), move |r| {
                let pixels = r.input(U8, &[batch, size, size, 3]);
                let views = r.tape.views(pixels, None, NORMALISATION, dtype)?;
                let (map, norm) = unit(r, views, [64, 7, 2])?;
                let pooled = r.tape.batch_norm_and_pool(map, norm, Mode::Inference)?;
                let bytes = Quantization { scale: 0.05, signed: false };
                Ok(vec![if in_bytes { r.tape.quantize(pooled, bytes)?.tensor } else { pooled }])
            }));
        }
    }
    // The second is too large for the cache, and has a part panel.
    for (dtype, (channels, filters, stride)) in
        [F32, DType::Bf16].into_iter().flat_map(|dtype| [(16, 32, 1), (208, 328, 2)].map(|shape| (dtype, shape)))
    {
        cases.push(Case::new(format!("conv {dtype} of {channels} to {filters} with a shortcut"), move |r| {
            let x = r.input(dtype, &[2, 4, 5, channels]);
            let block_input = r.input(dtype, &[2, 4 * stride, 4 * stride + 1, 2 * channels]);
            let (shortcut, norm) = unit(r, block_input, [filters, 1, stride])?;
            let shortcut = r.tape.batch_norm(shortcut, norm, None, false, Mode::Inference)?;
            let (y, norm) = unit(r, x, [filters, 1, 1])?;
            Ok(vec![r.tape.batch_norm(y, norm, Some(shortcut), true, Mode::Inference)?])
        }));
    }
    cases
}

/// Only the CPU has Winograd's method.
pub(super) fn winograd_convolutions() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in [F32, DType::Bf16] {
        // Both sizes of patch, cut by the edge; a part panel; part groups; several rounds. The last two are for the filter's gradient.
        for (input, filters) in [
            ([1, 13, 14, 32], 40),
            ([2, 7, 6, 72], 32),
            ([5, 11, 7, 32], 264),
            ([2, 12, 13, 27], 45),
            ([1, 7, 6, 33], 25),
            ([9, 13, 14, 32], 32),
            ([1, 6, 6, 128], 128),
        ] {
            cases.push(convolution_case(dtype, input, filters, [3, 1, 1]));
        }
        cases.extend(EPILOGUES.map(|epilogue| folded(dtype, [1, 12, 13, 32], 35, epilogue)));
        // This filter is too large for a thread's own rounds, and the patches fill two shared ones.
        cases.push(folded(dtype, [5, 13, 13, 136], 136, EPILOGUES[0]));
        cases.push(Case::new(format!("conv twice {dtype} by Winograd"), move |r| {
            let x = r.variable(dtype, &[1, 6, 7, 32]);
            let filter = r.variable(F32, &[32, 3, 3, 32]);
            Ok(vec![r.tape.conv(x, filter, 1, 1)?, r.tape.conv(x, filter, 1, 1)?])
        }));
    }
    cases
}

pub(super) fn int8_convolutions() -> Vec<Case> {
    let mut cases = Vec::new();
    // Input, filters, kernel, stride: one word pair; gathered patches; borders; a filter too large for the cache.
    let shapes =
        [([1, 1, 1, 8], 1, 1, 1), ([2, 7, 5, 24], 19, 3, 1), ([7, 9, 8, 40], 72, 3, 2), ([1, 4, 5, 232], 140, 3, 1)];
    for ((input, filters, kernel, stride), (residual, relu)) in
        shapes.into_iter().flat_map(|shape| EPILOGUES.map(|epilogue| (shape, epilogue)))
    {
        let name = format!("conv int8 {input:?} to {filters} k{kernel} s{stride} residual {residual} relu {relu}");
        cases.push(Case::new(name, move |r| {
            let x = r.input(F32, &input);
            let filter = r.input(F32, &[filters, kernel, kernel, input[3]]);
            let scales = r.input(F32, &[filters]);
            let norm = [(); 2].map(|()| r.input(F32, &[2, filters]));
            let output = Quantization { scale: 0.004 * kernel as f32 * (input[3] as f32).sqrt(), signed: !relu };
            let shape = [input[0], input[1].div_ceil(stride), input[2].div_ceil(stride), filters];
            let residual = residual.then(|| QuantizedTensor {
                tensor: r.input(U8, &shape),
                quantization: Quantization { scale: 0.01, signed: relu },
            });
            let x = r.tape.quantize(x, Quantization { scale: 0.003, signed: false })?;
            let layer = QuantizedLayer { filter, scales, norm, stride, padding: kernel / 2 };
            let y = r.tape.quantized_conv(x, &layer, residual, output)?;
            Ok(vec![r.tape.dequantize(y, F32)?])
        }));
    }
    cases
}

pub(super) fn quantizations(dtype: DType) -> Vec<Case> {
    let case = |(length, signed): (usize, bool)| {
        Case::new(format!("quantize {dtype} [{length}] signed {signed}"), move |r| {
            let x = r.input(dtype, &[length]);
            let bytes = r.tape.quantize(x, Quantization { scale: 0.005, signed })?;
            Ok(vec![r.tape.dequantize(bytes, dtype)?])
        })
    };
    [(77, false), (1040, true)].map(case).into()
}
