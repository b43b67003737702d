//! Holds a case's recorded gradients against finite differences of its results, all in f64.

use super::{Case, Recording, Verdict};
use crate::engine::random::Stream;
use crate::engine::tape::{Values, formula, table, values_of};
use crate::engine::{Device, Result, Tensor};

const STEP: f64 = 1e-6;
const SAMPLES: usize = 6;

impl Recording {
    /// Fills in `values` from the references, up to and including `last`.
    fn evaluate(&self, mut values: Vec<Option<Values>>, last: usize) -> impl Fn(Tensor, usize) -> f64 + use<> {
        for node in self.tape.nodes.iter().filter(|node| node.outputs.iter().any(|output| output.id <= last)) {
            let inputs: Vec<Values> = node.inputs.iter().flat_map(|input| values[input.id].clone()).collect();
            for (&output, elements) in node.outputs.iter().zip(node.op.reference(&inputs)) {
                values[output.id] =
                    Some(table((0..self.tape.spec(output).elements()).map(|index| elements(index)).collect()));
            }
        }
        move |tensor, index| values[tensor.id].as_ref().map_or(f64::NAN, |elements| elements(index))
    }

    /// The results weighted by their seeds, with one element of a variable moved by `shift`.
    fn loss(&self, inputs: &[Option<Values>], variable: Tensor, element: usize, shift: f64) -> f64 {
        let mut values = inputs.to_vec();
        let moved =
            |elements: Values| formula(move |index| elements(index) + if index == element { shift } else { 0.0 });
        values[variable.id] = values[variable.id].take().map(moved);
        let at = self.evaluate(values, self.seeds.iter().map(|(result, _)| result.id).max().unwrap_or(0));
        let weighted = |&(result, seed): &(Tensor, Tensor)| {
            (0..self.tape.spec(seed).elements()).map(|i| at(result, i) * at(seed, i)).sum::<f64>()
        };
        self.seeds.iter().map(weighted).sum()
    }
}

impl Case {
    /// `None` where the case has no gradient that finite differences can find.
    pub fn check_gradients(&self) -> Result<Option<Verdict>> {
        let recording = self.record(&Device::cpu(1)?)?;
        if recording.variables.is_empty() || recording.detaches {
            return Ok(None);
        }
        let inputs: Vec<Option<Values>> =
            recording.draw(&self.name).into_iter().map(|input| input.map(values_of)).collect();
        let at = recording.evaluate(inputs.clone(), usize::MAX);
        let mut verdict = Verdict::default();
        for (number, (&variable, &gradient)) in recording.variables.iter().zip(&recording.gradients).enumerate() {
            for sample in 0..SAMPLES {
                let element =
                    Stream::new(number as u64).bits(sample) as usize % recording.tape.spec(variable).elements();
                let [above, below] = [STEP, -STEP].map(|shift| recording.loss(&inputs, variable, element, shift));
                let found = at(gradient, element);
                let expected = (above - below) / (2.0 * STEP);
                let detail =
                    || format!("element {element} of gradient {number} is {found}, and differences give {expected}");
                verdict.observe(found - expected, 1e-5 * expected.abs() + 2e-7, detail);
            }
        }
        Ok(Some(verdict))
    }
}
