//! Kernels that read only states which the program never writes: packed filters, folded norms, constants. They run
//! before the first replay, and again whenever one of those states has changed.

use crate::engine::device::{Buffer, Kernel, Operand, Operands, Prepared, Sequence};
use crate::engine::error::require;
use crate::engine::tape::{Lowering, Source, Step, Target, Value};
use crate::engine::{Device, Result, Spec, State, Tape};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

struct Derivation {
    kernel: Arc<dyn Kernel>,
    layer: Arc<str>,
    inputs: Vec<State>,
    outputs: Vec<State>,
}

/// The steps that have been set aside, with their results.
pub struct Derived {
    device: Device,
    /// Made once no input is deferred, so that a refresh allocates nothing. The buffer is its scratch.
    bound: Option<(Sequence, Buffer)>,
    list: Vec<Derivation>,
    /// Places in the list by kernel and inputs, so that variants share their weights.
    known: HashMap<(String, Vec<usize>), usize>,
    /// The sum of the inputs' versions when they last ran.
    version: Option<u64>,
    /// How many of the list have run.
    derived: usize,
    /// Its inputs are gone, so it can take no more.
    sealed: bool,
}

/// One model's derived weights, for programs on siblings of its device. Nothing may write its states from here on, and
/// that is what makes it safe for those to read them at once.
pub(crate) struct SharedWeights(Mutex<Derived>);

impl SharedWeights {
    /// Each program adds the weights that it needs.
    pub(super) fn empty(device: &Device) -> Self {
        Self(Mutex::new(Derived::new(device)))
    }

    /// With the weights that `tape` needs. On the CPU, which then lets go of the model's file, programs may need no others.
    /// On a card they may, since another batch may be given to cuDNN, whose filters lie in another order.
    pub(super) fn of_settled(device: &Device, tape: Tape) -> Result<Self> {
        let Lowering { mut values, steps, .. } = super::lower(tape, Target::of(device));
        let mut derived = Derived::new(device);
        for step in steps {
            if !derived.adopt(&step, &mut values, &[])? {
                step.inputs.iter().filter_map(|input| values[input.id].state()).try_for_each(State::load)?;
            }
        }
        derived.refresh().and_then(|()| device.wait())?;
        derived.list.iter().flat_map(|derivation| &derivation.inputs).for_each(State::abandon);
        derived.sealed = !device.is_cuda();
        Ok(Self(Mutex::new(derived)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Derived> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Derived {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            bound: None,
            list: Vec::new(),
            known: HashMap::new(),
            version: None,
            derived: 0,
            sealed: false,
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Takes over `step` if it can, and turns its outputs into states.
    pub fn adopt(&mut self, step: &Step, values: &mut [Value], written: &[State]) -> Result<bool> {
        let constant = |state: &&State| written.iter().all(|other| other.id() != state.id());
        let inputs = step.inputs.iter().map(|input| values[input.id].state().filter(constant).cloned());
        let Some(inputs) = inputs.collect::<Option<Vec<State>>>() else { return Ok(false) };
        let specs: Vec<Spec> = step.outputs.iter().map(|output| values[output.id].spec.clone()).collect();
        let key = (format!("{:?} {specs:?}", step.kernel), inputs.iter().map(State::id).collect());
        require!(
            !self.sealed || self.known.contains_key(&key),
            "compile",
            "{:?} is not among the shared weights",
            step.kernel
        );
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

    fn inputs_version(&self) -> u64 {
        self.list.iter().flat_map(|derivation| &derivation.inputs).map(State::version).sum()
    }

    /// Follows a replay. Whatever input of these it has written, it has written the result too.
    pub fn keep_up(&mut self) {
        self.version = Some(self.inputs_version());
    }

    /// Runs them again if a state that they read has been written.
    pub fn refresh(&mut self) -> Result<()> {
        let version = Some(self.inputs_version());
        if version == self.version {
            return Ok(());
        }
        let filters = self.list.iter().filter_map(|derivation| derivation.inputs.first());
        if let Some(bytes) = filters.filter(|state| state.is_deferred()).map(|state| state.spec().bytes()).max() {
            // A deferred filter passes through here, and so never takes memory of its own.
            let staging = Buffer::zeros(&self.device, bytes)?;
            self.list.chunks(1).try_for_each(|one| self.bind(one, Some(&staging))?.0.run())?;
        } else {
            let bound = self.bound.take().map_or_else(|| self.bind(&self.list, None), Ok)?;
            self.bound.insert(bound).0.run()?;
        }
        self.version = version;
        self.derived = self.list.len();
        Ok(())
    }

    /// Runs to their end only the kernels that have never run, since other devices may be reading what the rest made.
    pub fn derive_new(&mut self) -> Result<()> {
        if self.derived < self.list.len() {
            let (mut sequence, _scratch) = self.bind(&self.list[self.derived..], None)?;
            sequence.run()?;
            self.device.wait()?;
            self.derived = self.list.len();
        }
        Ok(())
    }

    /// With `staging`, a deferred first input is fetched into it.
    fn bind(&self, derivations: &[Derivation], staging: Option<&Buffer>) -> Result<(Sequence, Buffer)> {
        let prepared = derivations
            .iter()
            .map(|derivation| Prepared::new(&self.device, &derivation.kernel))
            .collect::<Result<Vec<_>>>()?;
        let scratch =
            Buffer::zeros(&self.device, prepared.iter().map(|prepared| prepared.scratch_bytes).max().unwrap_or(0))?;
        let mut sequence = Sequence::new(&self.device);
        for (derivation, prepared) in derivations.iter().zip(prepared) {
            let operand = |state: &State| Operand::new(state.spec(), state.buffer().address());
            let [mut inputs, outputs] =
                [&derivation.inputs, &derivation.outputs].map(|states| states.iter().map(operand).collect::<Vec<_>>());
            for (index, state) in derivation.inputs.iter().enumerate() {
                match staging.filter(|_| index == 0) {
                    Some(staging) if state.stage(staging)? => inputs[0].address = staging.address(),
                    _ => state.load()?,
                }
            }
            sequence.push(prepared, &derivation.layer, Operands { inputs, outputs, scratch: scratch.address() })?;
        }
        Ok((sequence, scratch))
    }
}
