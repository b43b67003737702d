use super::{Coverage, Retouch, RetouchGrad};
use crate::engine::tape::{Domain, Reference, Values, formula};

impl Reference for Coverage {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let window = self.0;
        let mask = inputs[0].clone();
        let share = formula(move |pixel| {
            (0..window.taps()).filter_map(|tap| window.source(pixel, tap)).map(&*mask).sum::<f64>()
                / window.taps() as f64
        });
        let where_covered = |value: fn(f64) -> f64| {
            let share = share.clone();
            formula(move |pixel| if share(pixel) > 0.0 { value(share(pixel)) } else { 0.0 })
        };
        vec![share.clone(), where_covered(|_| 1.0), where_covered(f64::recip)]
    }

    fn domain(&self, _input: usize) -> Domain {
        Domain::Positive
    }
}

impl Retouch {
    /// The image, the gain, the offset and the mask at an element of the image.
    fn terms(self, inputs: &[Values]) -> impl Fn(usize) -> [f64; 4] + use<> {
        let [image, change, mask] = [0, 1, 2].map(|at| inputs[at].clone());
        move |index| {
            let pixel = index / self.channels;
            let gain = index + index / self.channels * self.channels;
            [image(index), change(gain), change(gain + self.channels), mask(pixel)]
        }
    }
}

impl Reference for Retouch {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let terms = self.terms(inputs);
        vec![formula(move |index| {
            let [image, gain, offset, mask] = terms(index);
            image + mask * (gain * image + offset)
        })]
    }
}

impl Reference for RetouchGrad {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let terms = self.0.terms(inputs);
        let dy = inputs[3].clone();
        let channels = self.0.channels;
        let dimage = formula(move |index| dy(index) * (1.0 + terms(index)[3] * terms(index)[1]));
        let terms = self.0.terms(inputs);
        let dy = inputs[3].clone();
        let dchange = formula(move |index| {
            let element = index / (2 * channels) * channels + index % channels;
            let [image, _, _, mask] = terms(element);
            dy(element) * mask * if index % (2 * channels) < channels { image } else { 1.0 }
        });
        vec![dimage, dchange]
    }
}
