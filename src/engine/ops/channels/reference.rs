use super::{ChannelDot, Join, Part, Transpose, Weigh};
use crate::engine::tape::{Reference, Values, formula};

impl Reference for Join {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let first = self.first.channels;
        let more = self.more;
        let a = inputs[0].clone();
        let b = inputs[1].clone();
        vec![formula(move |index| {
            let row = index / (first + more);
            let c = index % (first + more);
            if c < first { a(row * first + c) } else { b(row * more + c - first) }
        })]
    }
}

impl Reference for Part {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { whole, start, length } = *self;
        let x = inputs[0].clone();
        vec![formula(move |index| x(index / length * whole.channels + start + index % length))]
    }
}

impl Reference for Transpose {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let Self { sides: [down, across], run, .. } = *self;
        let x = inputs[0].clone();
        vec![formula(move |index| {
            let matrix = index / run / down / across;
            let column = index / run / down % across;
            let row = index / run % down;
            x(((matrix * down + row) * across + column) * run + index % run)
        })]
    }
}

impl Reference for Weigh {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let channels = self.0.channels;
        let x = inputs[0].clone();
        let map = inputs[1].clone();
        vec![formula(move |index| x(index) * map(index / channels))]
    }
}

impl Reference for ChannelDot {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let channels = self.0.channels;
        let a = inputs[0].clone();
        let b = inputs[1].clone();
        vec![formula(move |row| (row * channels..(row + 1) * channels).map(|index| a(index) * b(index)).sum())]
    }
}
