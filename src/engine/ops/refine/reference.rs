use super::{Join, Refine, Split};
use crate::engine::tape::{Domain, Reference, Values, formula};

impl Reference for Split {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let part = |first: usize, width: usize| {
            let x = inputs[0].clone();
            let channels = self.channels();
            formula(move |i| x(i / width * channels + first + i % width))
        };
        vec![part(0, self.left), part(self.left, self.right)]
    }
}

impl Reference for Join {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let op = self.0;
        let left = inputs[0].clone();
        let right = inputs[1].clone();
        vec![formula(move |i| match (i / op.channels(), i % op.channels()) {
            (row, c) if c < op.left => left(row * op.left + c),
            (row, c) => right(row * op.right + c - op.left),
        })]
    }
}

impl Reference for Refine {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let parts = self.split.reference(inputs);
        let attention = self.strip.reference(&[parts[0].clone(), inputs[1].clone()]).remove(0);
        vec![self.frm.reference(&[parts[1].clone(), attention.clone(), inputs[2].clone()]).remove(0), attention]
    }

    fn domain(&self, input: usize) -> Domain {
        if input == 2 { self.frm.domain(2) } else { Domain::Signed(1.0) }
    }
}
