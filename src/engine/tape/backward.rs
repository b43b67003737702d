//! Reverse-mode differentiation: walks the tape backwards and appends the gradient ops.

use super::{Tape, Tensor};
use crate::engine::error::{Result, require};

/// A recorded call, as its op sees it when asked for gradients.
pub struct Backward {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// Whether anything needs the gradient of each input.
    pub wanted: Vec<bool>,
    gradients: Vec<Option<Tensor>>,
}

impl Backward {
    /// The gradient that reached an output: zeros if none did.
    pub fn incoming(&self, tape: &mut Tape, output: usize) -> Tensor {
        self.gradients[output].unwrap_or_else(|| tape.zeros_like(self.outputs[output]))
    }
}

impl Tape {
    /// Records the gradient of the scalar `loss` for each of `parameters`, summed over all their uses.
    pub fn backward(&mut self, loss: Tensor, parameters: &[Tensor]) -> Result<Vec<Tensor>> {
        self.expect("backward", loss, &crate::engine::Spec::f32(&[]))?;
        let one = self.fill(1.0, &[]);
        self.backward_from(&[(loss, one)], parameters)
    }

    /// Like [`Tape::backward`], starting from tensors and the gradients that reach them.
    pub fn backward_from(&mut self, seeds: &[(Tensor, Tensor)], parameters: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut depends = vec![false; self.values.len()];
        parameters.iter().for_each(|parameter| depends[parameter.id] = true);
        let carries = |depends: &[bool], tensor: &Tensor| !tensor.detached && depends[tensor.id];
        for node in &self.nodes {
            if node.inputs.iter().any(|input| carries(&depends, input)) {
                node.outputs.iter().for_each(|output| depends[output.id] = true);
            }
        }

        let forward = self.nodes.clone();
        let mut gradients = vec![None; self.values.len()];
        for &(tensor, gradient) in seeds.iter().filter(|(tensor, _)| !tensor.detached) {
            self.accumulate(&mut gradients, tensor, gradient)?;
        }
        let mut overwritten = vec![false; self.values.len()];
        for node in forward.into_iter().rev() {
            let call = Backward {
                wanted: node.inputs.iter().map(|input| carries(&depends, input)).collect(),
                gradients: node.outputs.iter().map(|output| gradients[output.id]).collect(),
                inputs: node.inputs.clone(),
                outputs: node.outputs.clone(),
            };
            if call.gradients.iter().any(Option::is_some) && call.wanted.contains(&true) {
                let stale = |(index, input): (usize, &Tensor)| overwritten[input.id] && !node.op.updates(index);
                let intact = !node.inputs.iter().enumerate().any(stale);
                require!(intact, "backward", "a state that {:?} read has been updated since", node.op);
                self.layer(&format!("{} backward", node.layer));
                for (index, gradient) in node.op.gradient(self, &call)?.into_iter().enumerate() {
                    if let Some(gradient) = gradient.filter(|_| call.wanted[index]) {
                        self.accumulate(&mut gradients, node.inputs[index], gradient)?;
                    }
                }
            }
            node.updated().for_each(|state| overwritten[state.id] = true);
        }
        Ok(parameters.iter().map(|&tensor| gradients[tensor.id].unwrap_or_else(|| self.zeros_like(tensor))).collect())
    }

    fn accumulate(&mut self, gradients: &mut [Option<Tensor>], tensor: Tensor, gradient: Tensor) -> Result<()> {
        self.expect("backward", gradient, self.spec(tensor))?;
        gradients[tensor.id] = Some(match gradients[tensor.id] {
            Some(earlier) => self.add(earlier, gradient)?,
            None => gradient,
        });
        Ok(())
    }
}
