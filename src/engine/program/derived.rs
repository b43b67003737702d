//! Kernels that read only states which the program never writes: packed filters, folded norms, constants. They run
//! before the first replay, and again whenever one of those states has changed.

use crate::engine::device::{Buffer, Kernel, Operand, Operands, Prepared, Sequence};
use crate::engine::tape::{Source, Step, Value};
use crate::engine::{Device, Result, Spec, State};
use std::collections::HashMap;
use std::sync::Arc;

struct Derivation {
    kernel: Arc<dyn Kernel>,
    layer: Arc<str>,
    inputs: Vec<State>,
    outputs: Vec<State>,
}

pub struct Derived {
    device: Device,
    list: Vec<Derivation>,
    /// Places in the list by kernel and inputs, so that variants share their weights.
    known: HashMap<(String, Vec<usize>), usize>,
    /// The sum of the inputs' versions when they last ran.
    version: Option<u64>,
}

impl Derived {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), list: Vec::new(), known: HashMap::new(), version: None }
    }

    /// Takes over `step` if it can, and turns its outputs into states.
    pub fn adopt(&mut self, step: &Step, values: &mut [Value], written: &[State]) -> Result<bool> {
        let constant = |state: &&State| written.iter().all(|other| other.id() != state.id());
        let inputs = step.inputs.iter().map(|input| values[input.id].state().filter(constant).cloned());
        let Some(inputs) = inputs.collect::<Option<Vec<State>>>() else { return Ok(false) };
        let specs: Vec<Spec> = step.outputs.iter().map(|output| values[output.id].spec.clone()).collect();
        let key = (format!("{:?} {specs:?}", step.kernel), inputs.iter().map(State::id).collect());
        let place = *self.known.entry(key).or_insert(self.list.len());
        if place == self.list.len() {
            let outputs = specs.into_iter().map(|spec| State::zeros(&self.device, spec)).collect::<Result<_>>()?;
            self.list.push(Derivation { kernel: step.kernel.clone(), layer: step.layer.clone(), inputs, outputs });
        }
        for (output, state) in step.outputs.iter().zip(&self.list[place].outputs) {
            values[output.id].source = Source::State(state.clone());
        }
        Ok(true)
    }

    pub fn refresh(&mut self) -> Result<()> {
        let version = Some(self.list.iter().flat_map(|derivation| &derivation.inputs).map(State::version).sum());
        if version != self.version {
            // A deferred filter passes through here, and so never takes memory of its own.
            let deferred =
                self.list.iter().filter_map(|derivation| derivation.inputs.first()).filter(|state| state.is_deferred());
            let staging = Buffer::zeros(&self.device, deferred.map(|state| state.spec().bytes()).max().unwrap_or(0))?;
            self.list.iter().try_for_each(|derivation| derivation.run(&self.device, &staging))?;
            self.version = version;
        }
        Ok(())
    }
}

impl Derivation {
    fn run(&self, device: &Device, staging: &Buffer) -> Result<()> {
        let bind = |states: &[State]| -> Vec<Operand> {
            states.iter().map(|state| Operand::new(state.spec(), state.buffer().address())).collect()
        };
        let mut inputs = bind(&self.inputs);
        for (index, state) in self.inputs.iter().enumerate() {
            if index > 0 {
                state.load()?;
            } else if state.stage(staging)? {
                inputs[0].address = staging.address();
            }
        }
        let prepared = Prepared::new(device, &self.kernel)?;
        let (scratch, mut sequence) = (Buffer::zeros(device, prepared.scratch_bytes)?, Sequence::new(device));
        sequence.push(
            prepared,
            &self.layer,
            Operands { inputs, outputs: bind(&self.outputs), scratch: scratch.address() },
        )?;
        sequence.run()
    }
}
