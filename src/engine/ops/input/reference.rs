use super::{DRAWS, Uniform, Views};
use crate::engine::tape::{Domain, Reference, Values, formula};

impl Reference for Uniform {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let stream = self.stream(std::array::from_fn(|word| inputs[0](word) as u32));
        vec![formula(move |index| stream.uniform(index).into())]
    }

    fn domain(&self, _input: usize) -> Domain {
        Domain::Below(u32::MAX as usize)
    }
}

impl Reference for Views {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let (Views { images, size, normalisation, .. }, pixels, draws) =
            (*self, inputs[0].clone(), inputs.get(1).cloned());
        vec![formula(move |index| {
            let (view, y, x, c) = (index / (3 * size * size), index / (3 * size) % size, index / 3 % size, index % 3);
            let pixel = |y: f64, x: f64| {
                let inside = [y, x].iter().all(|side| (0.0..size as f64).contains(side));
                if inside {
                    pixels(((view % images * size + y as usize) * size + x as usize) * 3 + c) / 255.0
                } else {
                    0.0
                }
            };
            let value = draws.as_ref().map_or(pixel(y as f64, x as f64), |draws| {
                let between = |draw: usize, low: f64, high: f64| low + (high - low) * draws(view * DRAWS + draw);
                let angle =
                    (between(0, 0.0, 4.0).floor() + between(1, -1.0 / 6.0, 1.0 / 6.0)) * std::f64::consts::FRAC_PI_2;
                let (zoom, flip, centre) =
                    (between(2, 0.85, 1.15), between(3, -1.0, 1.0).signum(), (size - 1) as f64 / 2.0);
                let (u, v) = (flip * (x as f64 - centre), y as f64 - centre);
                let from_x = centre + zoom * (angle.cos() * u - angle.sin() * v);
                let from_y = centre + zoom * (angle.sin() * u + angle.cos() * v);
                let corners = [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)].map(|(down, right)| {
                    let (y, x) = (from_y.floor() + down, from_x.floor() + right);
                    (1.0 - (from_y - y).abs()) * (1.0 - (from_x - x).abs()) * pixel(y, x)
                });
                (corners.iter().sum::<f64>() * between(4, 0.75, 1.25) * between(5 + c, 0.93, 1.07)).min(1.0)
            });
            (value - f64::from(normalisation.mean[c])) / f64::from(normalisation.deviation[c])
        })]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 0 { Domain::Below(256) } else { Domain::Positive }
    }
}
