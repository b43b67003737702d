use super::{ChannelDot, Join, Part, Weigh};
use crate::engine::tape::{Reference, Values, formula};

impl Reference for Join {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let (first, more, a, b) = (self.first.channels, self.more, inputs[0].clone(), inputs[1].clone());
        vec![formula(move |index| {
            let (row, c) = (index / (first + more), index % (first + more));
            if c < first { a(row * first + c) } else { b(row * more + c - first) }
        })]
    }
}

impl Reference for Part {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let (Self { whole, start, length }, x) = (*self, inputs[0].clone());
        vec![formula(move |index| x(index / length * whole.channels + start + index % length))]
    }
}

impl Reference for Weigh {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let (channels, x, map) = (self.0.channels, inputs[0].clone(), inputs[1].clone());
        vec![formula(move |index| x(index) * map(index / channels))]
    }
}

impl Reference for ChannelDot {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let (channels, a, b) = (self.0.channels, inputs[0].clone(), inputs[1].clone());
        vec![formula(move |row| (row * channels..(row + 1) * channels).map(|index| a(index) * b(index)).sum())]
    }
}
