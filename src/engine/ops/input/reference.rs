use super::{DRAWS, LUMA, Uniform, Views};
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
        let Views { images, size, normalisation, augmentation, .. } = *self;
        let pixels = inputs[0].clone();
        let draws = inputs.get(1).cloned();
        vec![formula(move |index| {
            let view = index / (3 * size * size);
            let y = index / (3 * size) % size;
            let x = index / 3 % size;
            let c = index % 3;
            let pixel = |y: f64, x: f64, c: usize| {
                let inside = [y, x].iter().all(|side| (0.0..size as f64).contains(side));
                if inside {
                    pixels(((view % images * size + y as usize) * size + x as usize) * 3 + c) / 255.0
                } else {
                    0.0
                }
            };
            let value = draws.as_ref().zip(augmentation).map_or(pixel(y as f64, x as f64, c), |(draws, limits)| {
                let [warp, tilt, zoom, grey] = [limits.warp, limits.tilt, limits.zoom, limits.grey].map(f64::from);
                let between = |draw: usize, low: f64, high: f64| low + (high - low) * draws(view * DRAWS + draw);
                let (tilt, zoom) = if between(9, 0.0, 1.0) < warp { (tilt, zoom) } else { (0.0, 0.0) };
                let angle = (90.0 * between(0, 0.0, 4.0).floor() + between(1, -tilt, tilt)).to_radians();
                let is_grey = between(8, 0.0, 1.0) < grey;
                let pixel = |y, x| {
                    if is_grey { (0..3).map(|c| f64::from(LUMA[c]) * pixel(y, x, c)).sum() } else { pixel(y, x, c) }
                };
                let zoom = between(2, 1.0 - zoom, 1.0 + zoom);
                let flip = between(3, -1.0, 1.0).signum();
                let centre = (size - 1) as f64 / 2.0;
                let u = flip * (x as f64 - centre);
                let v = y as f64 - centre;
                let from_x = centre + zoom * (angle.cos() * u - angle.sin() * v);
                let from_y = centre + zoom * (angle.sin() * u + angle.cos() * v);
                let corners = [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)].map(|(down, right)| {
                    let y = from_y.floor() + down;
                    let x = from_x.floor() + right;
                    (1.0 - (from_y - y).abs()) * (1.0 - (from_x - x).abs()) * pixel(y, x)
                });
                (corners.iter().sum::<f64>()
                    * between(4, 0.75, 1.25)
                    * between(if is_grey { 5 } else { 5 + c }, 0.93, 1.07))
                .min(1.0)
            });
            (value - f64::from(normalisation.mean[c])) / f64::from(normalisation.deviation[c])
        })]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 0 { Domain::Below(256) } else { Domain::Positive }
    }
}
