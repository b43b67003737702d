//! The formula of one plane, which is one channel of one image. A plane is worked out when it is first asked for.

use super::{Rain, RainGrad};
use crate::engine::ops::autodiff::{Formula, Var, dot};
use crate::engine::ops::norm::EPSILON;
use crate::engine::tape::{Domain, Reference, Values, formula};
use std::cell::OnceCell;
use std::rc::Rc;

/// `(x, mask, affine) → y`, before the activation.
struct Plane(usize);

fn weights(mask: &[Var], region: usize) -> Vec<Var> {
    mask.iter().map(|&m| if region == 0 { m.affine(-1.0, 1.0) } else { m }).collect()
}

fn area(weights: &[Var]) -> f64 {
    weights.iter().map(|weight| weight.value).sum()
}

/// μ and 1/σ.
fn statistics(x: &[Var], weights: &[Var]) -> [Var; 2] {
    let share = if area(weights) > 0.0 { area(weights).recip() } else { 0.0 };
    let mean = dot(x.iter().copied().zip(weights.iter().copied())).affine(share, 0.0);
    let squares = x.iter().map(|&x| (x + mean.affine(-1.0, 0.0)).powf(2.0));
    [mean, dot(squares.zip(weights.iter().copied())).affine(share, EPSILON.into()).powf(-0.5)]
}

impl Formula for Plane {
    fn lengths(&self) -> Vec<usize> {
        vec![self.0, self.0, 4]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let x = &inputs[0];
        let affine = &inputs[2];
        let regions = [0, 1].map(|region| weights(&inputs[1], region));
        let [back, fore] = regions.each_ref().map(|weights| statistics(x, weights));
        let normal = |x: Var, [mean, spread]: [Var; 2]| (x + mean.affine(-1.0, 0.0)) * spread;
        let learned = |value: Var, region: usize| value * affine[2 * region].affine(1.0, 1.0) + affine[2 * region + 1];
        if let Some(empty) = regions.iter().position(|weights| area(weights) == 0.0) {
            return x.iter().map(|&x| learned(normal(x, [fore, back][empty]), 0)).collect();
        }
        let deviation = back[1].powf(-1.0);
        let pixel = |(index, &x): (usize, &Var)| {
            regions[0][index] * learned(normal(x, back), 0)
                + regions[1][index] * learned(normal(x, fore) * deviation + back[0], 1)
        };
        x.iter().enumerate().map(pixel).collect()
    }
}

/// The statistics of a plane, in the order of the op's.
struct PlaneStatistics(usize);

impl Formula for PlaneStatistics {
    fn lengths(&self) -> Vec<usize> {
        vec![self.0; 2]
    }

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var> {
        let region = |region| {
            let weights = weights(&inputs[1], region);
            let [mean, spread] = statistics(&inputs[0], &weights);
            [mean.affine(0.0, area(&weights)), mean, spread]
        };
        [0, 1].map(region).concat()
    }
}

impl Rain {
    fn in_plane(self, values: &Values, plane: usize) -> Values {
        let values = values.clone();
        let image = plane / self.channels;
        let channel = plane % self.channels;
        formula(move |pixel| values((image * self.pixels + pixel) * self.channels + channel))
    }

    fn plane_inputs(self, inputs: &[Values], plane: usize) -> [Values; 3] {
        let mask = inputs.get(1).cloned();
        let affine = inputs.get(2).cloned();
        [
            self.in_plane(&inputs[0], plane),
            formula(move |pixel| mask.as_ref().map_or(0.0, |mask| mask(plane / self.channels * self.pixels + pixel))),
            formula(move |row| affine.as_ref().map_or(0.0, |all| all(row * self.channels + plane % self.channels))),
        ]
    }

    fn by_plane(self, work: impl Fn(usize) -> Vec<Values> + 'static) -> Rc<dyn Fn(usize, usize, usize) -> f64> {
        let planes = vec![OnceCell::new(); self.images * self.channels];
        Rc::new(move |plane, result, index| planes[plane].get_or_init(|| work(plane))[result](index))
    }

    /// The plane and the row of an element of `[N, rows, C]`.
    fn locate(self, index: usize, rows: usize) -> (usize, usize) {
        (index / (rows * self.channels) * self.channels + index % self.channels, index / self.channels % rows)
    }

    fn passed(self, value: f64, gate: f64) -> f64 {
        if gate > 0.0 { value } else { f64::from(self.slope) * value }
    }
}

impl Reference for Rain {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let rain = *self;
        let inputs = inputs.to_vec();
        let planes = self.by_plane(move |plane| {
            let inputs = rain.plane_inputs(&inputs, plane);
            vec![Plane(rain.pixels).result(&inputs), PlaneStatistics(rain.pixels).result(&inputs)]
        });
        let same_planes = planes.clone();
        let y = formula(move |index| {
            let (plane, pixel) = rain.locate(index, rain.pixels);
            rain.passed(planes(plane, 0, pixel), planes(plane, 0, pixel))
        });
        let statistics = formula(move |index| {
            let (plane, row) = rain.locate(index, 3 * rain.regions());
            same_planes(plane, 1, row)
        });
        vec![y, statistics]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 1 { Domain::Positive } else { Domain::Signed(1.0) }
    }
}

impl Reference for RainGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let rain = self.0;
        let dy = inputs[0].clone();
        let y = inputs[1].clone();
        let inputs = inputs[3..].to_vec();
        let incoming = formula(move |index| rain.passed(dy(index), y(index)));
        let planes = rain.by_plane(move |plane| {
            Plane(rain.pixels).gradients(&rain.plane_inputs(&inputs, plane), &rain.in_plane(&incoming, plane))
        });
        let same_planes = planes.clone();
        let dx = formula(move |index| {
            let (plane, pixel) = rain.locate(index, rain.pixels);
            planes(plane, 0, pixel)
        });
        let daffine = formula(move |index| {
            let row = index / rain.channels;
            let channel = index % rain.channels;
            (0..rain.images).map(|image| same_planes(image * rain.channels + channel, 2, row)).sum()
        });
        [dx, daffine][..rain.regions()].to_vec()
    }

    fn domain(&self, input: usize) -> Domain {
        match input {
            0 => Domain::Signed(1.0),
            1 | 2 => Domain::Saved,
            _ => self.0.domain(input - 3),
        }
    }
}
