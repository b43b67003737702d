//! The small cases of the ops that turn images into images.

use super::{Case, Recording};
use crate::engine::DType::{self, F32};
use crate::engine::ops::bias::Activation;
use crate::engine::ops::penalty::{Goal, Penalty};
use crate::engine::random::Stream;
use crate::engine::{HostTensor, Tensor};

impl Recording {
    /// One after another, its images are soft, empty, full, a three-pixel ship, and hard.
    fn masks(&mut self, [images, height, width]: [usize; 3]) -> Tensor {
        let mask = self.input(F32, &[images, height, width, 1]);
        let area = height * width;
        let value = |index: usize| match (index / area % 5, f64::from(Stream::new(0).uniform(index))) {
            (0, draw) => (2.0 * draw - 0.5).clamp(0.0, 1.0),
            (1, _) => 0.0,
            (2, _) => 1.0,
            (3, _) => f64::from(index % area < 3),
            (_, draw) => draw.round(),
        };
        self.given.push((mask, HostTensor::from_fn(self.tape.spec(mask).clone(), value)));
        mask
    }
}

fn normalisations(dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for (shape @ [n, h, w, c], slope) in
        [([1, 1, 1, 1], 1.0), ([5, 3, 7, 5], 0.2), ([5, 4, 6, 16], 1.0), ([1, 20, 27, 8], 0.0)]
    {
        cases.push(Case::new(format!("rain {dtype} {shape:?} slope {slope}"), move |r| {
            let x = r.variable(dtype, &shape);
            let mask = r.masks([n, h, w]);
            let affine = r.variable(F32, &[4, c]);
            Ok(vec![r.tape.rain(x, mask, affine, slope)?])
        }));
        cases.push(Case::new(format!("instance_norm {dtype} {shape:?} slope {slope}"), move |r| {
            let x = r.variable(dtype, &shape);
            Ok(vec![r.tape.instance_norm(x, slope)?])
        }));
    }
    cases.push(Case::new(format!("rain {dtype} with the regions far apart"), move |r| {
        let noise = r.input(F32, &[5, 16, 20, 4]);
        let mask = r.masks([5, 16, 20]);
        let affine = r.input(F32, &[4, 4]);
        let far = r.tape.fill(50.0, &[5, 16, 20, 4]);
        let x = r.tape.weigh(far, mask).and_then(|far| r.tape.add(noise, far)).and_then(|x| r.tape.cast(x, dtype))?;
        Ok(vec![r.tape.rain(x, mask, affine, 1.0)?])
    }));
    cases
}

pub(super) fn in_any_type(dtype: DType) -> Vec<Case> {
    let mut cases = normalisations(dtype);
    for shape in [[1, 1], [7, 3], [530, 8]] {
        for activation in [Activation::Leaky(0.2), Activation::Sigmoid, Activation::Gelu, Activation::Silu] {
            cases.push(Case::new(format!("biased {dtype} {shape:?} {activation:?}"), move |r| {
                let x = r.variable(dtype, &shape);
                let bias = r.variable(F32, &shape[1..]);
                Ok(vec![r.tape.biased(x, bias, activation)?])
            }));
        }
    }
    for (rows, channels, more) in [(1, 1, 1), (7, 8, 3), (520, 8, 16), (3, 264, 8)] {
        cases.push(Case::new(format!("join and weigh {dtype} {rows} of {channels} and {more}"), move |r| {
            let [a, b, c] = [channels, channels, more].map(|channels| r.variable(dtype, &[rows, channels]));
            let map = r.variable(F32, &[rows, 1]);
            Ok(vec![r.tape.join(a, c)?, r.tape.weigh(a, map)?, r.tape.channel_dot(a, b)?])
        }));
    }
    cases
}

pub(super) fn in_f32() -> Vec<Case> {
    let mut cases = Vec::new();
    for shape @ [n, h, w] in [[1, 2, 2], [5, 23, 19]] {
        cases.push(Case::new(format!("coverage {shape:?}"), move |r| {
            let mask = r.masks(shape);
            let covered = |window| r.tape.coverage(mask, window).map(|seen| [seen.share, seen.any, seen.amends]);
            let all: Result<Vec<_>, _> = [[2, 2, 0], [3, 1, 1], [4, 2, 1]].into_iter().map(covered).collect();
            Ok(all?.concat())
        }));
        cases.push(Case::new(format!("retouch {shape:?}"), move |r| {
            let [image, change] = [3, 6].map(|c| r.variable(F32, &[n, h, w, c]));
            let mask = r.masks(shape);
            Ok(vec![r.tape.retouch(image, change, mask)?])
        }));
    }
    for penalty in [Penalty::Absolute, Penalty::Square, Penalty::Hinge, Penalty::Linear, Penalty::Logistic] {
        cases.push(Case::new(format!("mean_penalty {penalty:?}"), move |r| {
            let x = r.variable(F32, &[5, 15, 14, 2]);
            let targets = r.input(F32, &[5, 15, 14, 2]);
            let weights = r.masks([5, 15, 14]);
            let one = r.variable(F32, &[1, 1]);
            let nothing = r.tape.fill(0.0, &[1, 1]);
            Ok(vec![
                r.tape.mean_penalty(penalty, x, Goal::Each(targets), Some(weights))?,
                r.tape.mean_penalty(penalty, x, Goal::All(-1.0), None)?,
                r.tape.mean_penalty(penalty, one, Goal::All(1.0), Some(nothing))?,
            ])
        }));
    }
    for shape in [[1, 1, 1, 2], [5, 3, 3, 7], [40, 4, 4, 37]] {
        cases.push(Case::new(format!("spectral_norm {shape:?}"), move |r| {
            let weight = r.variable(F32, &shape);
            let u = r.state(&shape[..1])?;
            r.detaches = true;
            Ok(vec![r.tape.spectral_norm(weight, u)?])
        }));
    }
    cases
}
