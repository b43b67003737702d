//! The small cases: odd sizes, size 1, and every branch of every kernel. A new op gets its rows here, or in
//! the table of its kind.

use super::Case;
use super::conv_table::{
    EPILOGUES, convolutions, grouped_convolutions, int8_convolutions, quantizations, winograd_convolutions,
};
use super::image_table::{in_any_type, in_f32};
use crate::engine::DType::{self, Bf16, F16, F32, U8, U32};
use crate::engine::nn::{Mode, Rule};
use crate::engine::ops::cosine::{Goal, Pairing};
use crate::engine::ops::crop::{Chroma, Cut, Levels, YuvMatrix};
use crate::engine::ops::input::{Augmentation, DRAWS};
use crate::engine::ops::optimizer::Slot;
use crate::engine::ops::{frm, strip};
use crate::models::NORMALISATION;

/// The CPU has no f16. The tiles have [a table of their own](super::tile_cases).
pub fn small_cases(on_cuda: bool) -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in [F32, Bf16].into_iter().chain(on_cuda.then_some(F16)) {
        cases.extend(
            [
                convolutions(dtype),
                norms(dtype),
                pools(dtype),
                elementwise(dtype),
                images(dtype),
                regions(dtype),
                projections(dtype),
                in_any_type(dtype),
                super::backbone_table::cases(dtype),
            ]
            .into_iter()
            .flatten(),
        );
    }
    if on_cuda {
        cases.extend(quantizations(F16));
    } else {
        cases.extend(winograd_convolutions().into_iter().chain(grouped_convolutions()));
    }
    cases.extend(
        [int8_convolutions(), quantizations(F32), crops(), head(), losses(), optimizers(), in_f32()]
            .into_iter()
            .flatten(),
    );
    cases
}

fn norms(dtype: DType) -> Vec<Case> {
    let shapes = [[1, 1], [5, 3], [300, 24], [37, 264]];
    let mut cases = Vec::new();
    for (shape, (residual, relu)) in shapes.into_iter().flat_map(|shape| EPILOGUES.map(|epilogue| (shape, epilogue))) {
        for mode in [Mode::Training, Mode::Inference] {
            cases.push(Case::new(
                format!("batch_norm {dtype} {shape:?} {mode:?} residual {residual} relu {relu}"),
                move |r| {
                    let x = r.variable(dtype, &shape);
                    let affine = r.variable(F32, &[2, shape[1]]);
                    let running = r.state(&[2, shape[1]])?;
                    let residual = residual.then(|| r.variable(dtype, &shape));
                    r.variables.retain(|_| mode == Mode::Training);
                    Ok(vec![r.tape.batch_norm(x, [affine, running], residual, relu, mode)?])
                },
            ));
        }
    }
    for shape in [[5, 3], [300, 24]] {
        cases.push(Case::new(format!("batch_norm {dtype} {shape:?} read twice"), move |r| {
            let [x, residual] = [(); 2].map(|()| r.variable(dtype, &shape));
            let affine = r.variable(F32, &[2, shape[1]]);
            let running = r.state(&[2, shape[1]])?;
            Ok(vec![r.tape.batch_norm(x, [affine, running], Some(residual), true, Mode::Training)?; 2])
        }));
    }
    cases.push(Case::new(format!("batch_norm {dtype} far from zero"), move |r| {
        let noise = r.input(F32, &[2500, 8]);
        let offset = r.tape.fill(50.0, &[2500, 8]);
        let x = r.tape.add(noise, offset).and_then(|x| r.tape.cast(x, dtype))?;
        let parameters = [r.input(F32, &[2, 8]), r.state(&[2, 8])?];
        Ok(vec![r.tape.batch_norm(x, parameters, None, false, Mode::Training)?])
    }));
    cases
}

fn pools(dtype: DType) -> Vec<Case> {
    let case = |shape: [usize; 4]| {
        Case::new(format!("pool {dtype} {shape:?}"), move |r| {
            let x = r.variable(dtype, &shape);
            let frozen = r.tape.max_pool(x.detach())?;
            r.tape.output(frozen);
            let parameters = [r.variable(F32, &[2, shape[3]]), r.state(&[2, shape[3]])?];
            Ok(vec![r.tape.batch_norm_and_pool(x, parameters, Mode::Training)?, r.tape.mean_pool(x)?])
        })
    };
    [[1, 1, 1, 1], [2, 7, 6, 5], [2, 6, 9, 16], [2, 13, 12, 40]].map(case).into()
}

fn elementwise(dtype: DType) -> Vec<Case> {
    let case = |length: usize| {
        Case::new(format!("elementwise {dtype} [{length}]"), move |r| {
            let a = r.variable(dtype, &[length]);
            let b = r.variable(dtype, &[length]);
            // Nothing depends on it, so its gradient is a fill of zeros.
            r.variable(dtype, &[length]);
            let sum = r.tape.combine(a, b, [0.5, -2.0])?;
            let other = if dtype == F32 { Bf16 } else { F32 };
            Ok(vec![r.tape.leaky_relu(sum, 0.2)?, r.tape.convert(a, 3.0, other)?])
        })
    };
    [1, 77, 16_392].map(case).into()
}

fn images(dtype: DType) -> Vec<Case> {
    let case = |(images, size): (usize, usize)| {
        Case::new(format!("views {dtype} {images} of {size}"), move |r| {
            let pixels = r.input(U8, &[images, size, size, 3]);
            let key = r.input(U32, &[4]);
            let draws = r.tape.uniform(key, 7, &[2 * images, DRAWS])?;
            let augmentation = Augmentation { warp: 0.7, tilt: 30.0, zoom: 0.2, grey: 0.5 };
            [None, Some((augmentation, draws))]
                .into_iter()
                .map(|draws| r.tape.views(pixels, draws, NORMALISATION, dtype))
                .collect()
        })
    };
    [(1, 1), (5, 13), (3, 56)].map(case).into()
}

fn crops() -> Vec<Case> {
    let plain = Cut { address: 3, stride: 331, width: 37, height: 11, channels: 3, ..Cut::default() };
    let deep = Cut { deep: true, ..plain };
    let levels = |range, nodata| Levels { range, nodata };
    let chroma = |odd_x, odd_y, matrix| Some(Chroma { offset: 9001, odd_x, odd_y, matrix });
    let cuts = [
        plain,
        Cut::default(),
        Cut { width: 1, height: 1, channels: 1, ..deep },
        Cut { width: 3, height: 60, blue_first: true, ..plain },
        Cut { width: 300, height: 2, channels: 1, levels: levels(None, Some(7.0)), ..plain },
        Cut { height: 50, blue_first: true, ..deep },
        Cut { channels: 1, levels: levels(Some([9000.0, 41000.0]), None), ..deep },
        Cut { width: 13, height: 9, channels: 4, blue_first: true, ..plain },
        Cut { channels: 1, chroma: chroma(1, 0, YuvMatrix::BT601), ..plain },
        Cut { channels: 1, chroma: chroma(0, 1, YuvMatrix::BT709), levels: levels(None, Some(255.0)), ..plain },
    ];
    let case = |size: usize| {
        Case::new(format!("crop to {size}"), move |r| {
            let table = r.given(&[cuts.len(), Cut::WORDS], cuts.map(Cut::to_words).as_flattened());
            let pool = r.input(U32, &[5_000]);
            let [chips, has_data] = r.tape.crop(table, pool, size)?;
            Ok(vec![chips, has_data, r.tape.orient(chips)?])
        })
    };
    [1, 13, 48].map(case).into()
}

fn regions(dtype: DType) -> Vec<Case> {
    let case = |([n, h, w, m], channels, noisy): ([usize; 4], usize, bool)| {
        Case::new(format!("region_pool {dtype} {:?} of {channels} noise {noisy}", [n, h, w, m]), move |r| {
            let attention = r.variable(F32, &[n, h, w, m]);
            let trunk = r.variable(dtype, &[n, h, w, channels]);
            let noise = if noisy { r.input(F32, &[n, h, w, m]) } else { r.tape.fill(0.0, &[n, h, w, m]) };
            r.detaches = noisy;
            let pooled = r.tape.region_pool(attention, trunk, noise)?;
            Ok(vec![pooled.regions, pooled.local, pooled.effect])
        })
    };
    [([1, 1, 1, 1], 1, true), ([3, 3, 5, 5], 37, false), ([2, 7, 7, 19], 150, true), ([1, 2, 5, 3], 2056, true)]
        .map(case)
        .into()
}

fn projections(dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for ([n, h, w], maps, channels) in [([1, 1, 1], 1, 1), ([3, 3, 5], 5, 15), ([2, 7, 7], 8, 32)] {
        let shape = [n, h, w, maps + channels];
        cases.push(Case::new(format!("split {dtype} {shape:?} at {maps}"), move |r| {
            let x = r.variable(dtype, &shape);
            Ok(r.tape.split(x, maps)?.into())
        }));
        cases.push(Case::new(format!("refine {dtype} {shape:?} maps {maps}"), move |r| {
            let projected = r.input(dtype, &shape);
            let strip = r.input(F32, &[strip::weight_lengths(maps).iter().sum()]);
            let frm = r.input(F32, &[frm::weight_lengths(channels, maps).iter().sum()]);
            Ok(r.tape.refine(projected, maps, strip, frm)?.into())
        }));
    }
    cases
}

fn head() -> Vec<Case> {
    let mut cases = Vec::new();
    // The last shape of each kind overflows a block's shared memory.
    for shape in [[1, 1, 1, 1], [3, 3, 5, 5], [2, 7, 7, 16], [1, 32, 31, 14]] {
        cases.push(Case::new(format!("strip_attention {shape:?}"), move |r| {
            let scores = r.variable(F32, &shape);
            let weights = r.variable(F32, &[strip::weight_lengths(shape[3]).iter().sum()]);
            Ok(vec![r.tape.strip_attention(scores, weights)?])
        }));
    }
    for ([n, h, w, d], m) in [
        ([1, 1, 1, 1], 1),
        ([3, 3, 5, 15], 5),
        ([2, 4, 4, 16], 16),
        ([2, 7, 6, 80], 2),
        ([1, 7, 7, 256], 16),
        ([1, 48, 2, 260], 4),
    ] {
        cases.push(Case::new(format!("frm {:?} maps {m}", [n, h, w, d]), move |r| {
            let features = r.variable(F32, &[n, h, w, d]);
            let attention = r.variable(F32, &[n, h, w, m]);
            let weights = r.variable(F32, &[frm::weight_lengths(d, m).iter().sum()]);
            Ok(vec![r.tape.frm(features, attention, weights)?])
        }));
    }
    for (rows, channels, outputs, bias) in [(1, 1, 1, true), (5, 77, 23, true), (3, 40, 2, false)] {
        cases.push(Case::new(format!("linear [{rows}, {channels}] to {outputs} bias {bias}"), move |r| {
            let x = r.variable(F32, &[rows, channels]);
            let weight = r.variable(F32, &[outputs, channels]);
            let bias = bias.then(|| r.variable(F32, &[outputs]));
            Ok(vec![r.tape.linear(x, weight, bias)?])
        }));
    }
    cases
}

fn losses() -> Vec<Case> {
    let within = |size, group| Pairing::Within { size, group };
    let pairings = [
        ([1, 3], within(1, 1)),
        ([15, 37], within(5, 1)),
        ([6, 300], within(6, 2)),
        ([270, 12], within(270, 3)),
        ([10, 9], Pairing::Halves),
    ];
    let mut cases = Vec::new();
    let goals = [(true, true), (false, true), (true, false), (false, false)]
        .map(|(apart, logarithmic)| Goal { apart, logarithmic });
    for ((shape, pairing), goal) in pairings.into_iter().zip(goals.into_iter().cycle()) {
        cases.push(Case::new(format!("pair_loss {shape:?} {pairing:?} {goal:?}"), move |r| {
            let vectors = r.variable(F32, &shape);
            Ok(vec![r.tape.pair_loss(vectors, pairing, goal)?])
        }));
    }
    for (rows, proxies, goal) in [(1, [1, 1, 2], goals[1]), (11, [7, 2, 37], goals[1]), (3, [5, 3, 300], goals[3])] {
        cases.push(Case::new(format!("proxy_loss {rows} of {proxies:?}"), move |r| {
            let features = r.variable(F32, &[rows, proxies[2]]);
            let proxies = r.variable(F32, &proxies);
            let labels = r.input(U32, &[rows]);
            Ok(vec![r.tape.proxy_loss(features, proxies, labels, goal)?])
        }));
    }
    for (shape, smoothing) in [([1, 1], 0.0), ([5, 23], 0.1), ([37, 70], 0.0)] {
        cases.push(Case::new(format!("cross_entropy {shape:?} smoothing {smoothing}"), move |r| {
            let logits = r.variable(F32, &shape);
            let labels = r.input(U32, &shape[..1]);
            Ok(vec![r.tape.cross_entropy(logits, labels, smoothing)?])
        }));
    }
    cases
}

fn optimizers() -> Vec<Case> {
    let rules =
        [Rule::Sgd { momentum: 0.9, decay: 0.1 }, Rule::AdamW { betas: [0.9, 0.99], epsilon: 1e-2, decay: 0.1 }];
    let case = |(rule, clip): (Rule, f32)| {
        Case::new(format!("update {rule:?} clip {clip}"), move |r| {
            let mut slots = Vec::new();
            for (length, rate_scale, decay_scale) in [(1, 1.0, 1.0), (77, 10.0, 0.0), (33_003, 0.5, 1.0)] {
                let states = (0..=rule.moments()).map(|_| r.state(&[length])).collect::<Result<_, _>>()?;
                slots.push(Slot { gradient: r.input(F32, &[length]), states, rate_scale, decay_scale });
            }
            let pace = r.input(F32, &[3]);
            let norm = r.tape.global_norm(&slots.iter().map(|slot| slot.gradient).collect::<Vec<_>>())?;
            r.tape.update(rule, pace, norm, clip, &slots)?;
            Ok(vec![norm])
        })
    };
    rules.into_iter().flat_map(|rule| [(rule, 30.0), (rule, f32::INFINITY)]).map(case).collect()
}
