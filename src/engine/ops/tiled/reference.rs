use super::{Problem, Tiled};
use crate::engine::Tensor;
use crate::engine::tape::{Domain, Reference, Values};

impl Reference for Tiled {
    fn reference(&self, inputs: &[Values]) -> Vec<Values> {
        let parts = self.problem.parts();
        let mut inputs = inputs.iter().cloned();
        let mut values: Vec<Option<Values>> =
            parts.values.iter().map(|value| if value.is_input() { inputs.next() } else { None }).collect();
        for node in &parts.nodes {
            let inputs: Vec<Values> = node.inputs.iter().flat_map(|input| values[input.id].clone()).collect();
            for (output, elements) in node.outputs.iter().zip(node.op.reference(&inputs)) {
                values[output.id] = Some(elements);
            }
        }
        parts.outputs.iter().flat_map(|output| values[output.id].clone()).collect()
    }

    fn domain(&self, input: usize) -> Domain {
        let parts = self.problem.parts();
        let id = (0..parts.values.len()).filter(|&id| parts.values[id].is_input()).nth(input);
        id.map_or(Domain::Signed(1.0), |id| parts.domain_of(Tensor::at(id)))
    }

    /// An int8 model's stem multiplies in 16 bits, which may move a byte to the next level.
    fn rounding(&self) -> f64 {
        if let Problem::Stem(_) = self.problem { 1.25 } else { 0.501 }
    }
}
