//! One tape's steps on their way into a program: how long each tensor lives, and then where it lies.

use super::arena::Lifetime;
use super::order::{Footprint, predecessors};
use super::staging::{Ports, Staging};
use super::{CompiledTape, Place, StepInfo};
use crate::engine::device::{Operand, Operands, Prepared, Sequence};
use crate::engine::tape::{Step, Value};
use crate::engine::{Device, Result, Tensor};
use std::collections::HashSet;

/// Memory that is reused at once would make every step of a CUDA graph wait for the one before. So there, a tensor up
/// to this size keeps its memory for so many more steps.
const SMALL_BYTES: usize = 8 << 20;
const SMALL_SLACK: usize = 24;
/// The same for whatever a step touches whose results nothing needs for a long while, such as a filter's gradient.
const LEISURELY_SLACK: usize = 6;

/// A tape whose memory has been planned but not yet reserved.
pub struct Planned {
    values: Vec<Value>,
    pub inputs: Ports,
    pub outputs: Ports,
    steps: Vec<(Step, Prepared)>,
    /// One for each value, and then one for each step's scratch.
    pub lifetimes: Vec<Lifetime>,
}

impl Planned {
    /// Works out each tensor's lifetime, and has the device plan each step.
    pub fn new(device: &Device, values: Vec<Value>, steps: Vec<Step>, outputs: Vec<Tensor>) -> Result<Self> {
        let mut lifetimes = vec![Lifetime { bytes: 0, first: usize::MAX, last: 0 }; values.len()];
        let mut touch = |id: usize, step: usize| {
            if values[id].state().is_none() {
                let Lifetime { first, last, .. } = lifetimes[id];
                lifetimes[id] =
                    Lifetime { bytes: values[id].spec.bytes(), first: first.min(step), last: last.max(step) };
            }
        };
        for (index, step) in steps.iter().enumerate() {
            step.inputs.iter().chain(&step.outputs).for_each(|tensor| touch(tensor.id, index));
        }
        // Inputs outlast a replay, so that it can be repeated.
        for (id, _) in values.iter().enumerate().filter(|(_, value)| value.is_input()) {
            touch(id, 0);
            touch(id, steps.len());
        }
        outputs.iter().for_each(|output| touch(output.id, steps.len()));

        let mut prepared_steps = Vec::new();
        for (index, step) in steps.into_iter().enumerate() {
            let prepared = Prepared::new(device, &step.kernel)?;
            lifetimes.push(Lifetime { bytes: prepared.scratch_bytes, first: index, last: index });
            prepared_steps.push((step, prepared));
        }
        let inputs = Ports::inputs(&values);
        let outputs = Ports::of(&values, outputs.into_iter());
        let mut planned = Self { values, inputs, outputs, steps: prepared_steps, lifetimes };
        if device.is_cuda() {
            planned.leave_room_to_overlap();
        }
        Ok(planned)
    }

    fn leave_room_to_overlap(&mut self) {
        for lifetime in self.lifetimes.iter_mut().filter(|lifetime| lifetime.bytes <= SMALL_BYTES) {
            lifetime.last += SMALL_SLACK;
        }
        for (index, (step, _)) in self.steps.iter().enumerate() {
            let mut soon = self.steps[index + 1..].iter().take(SMALL_SLACK).flat_map(|(later, _)| &later.inputs);
            if !soon.any(|input| step.outputs.iter().any(|output| output.id == input.id)) {
                for id in step.inputs.iter().map(|input| input.id).chain([self.values.len() + index]) {
                    self.lifetimes[id].last = self.lifetimes[id].last.max(index + LEISURELY_SLACK);
                }
            }
            // What comes from the weights alone can be made at the very start.
            if step.inputs.iter().all(|input| self.values[input.id].state().is_some()) {
                step.outputs.iter().for_each(|output| self.lifetimes[output.id].first = 0);
            }
        }
    }

    /// Puts the transfers before and after the tape's own steps. They need no scratch, so any place serves for that.
    fn add_transfers(&mut self, device: &Device, staging: &Staging, places: &mut Vec<Place>) -> Result<()> {
        let prepared = |step: Step| Prepared::new(device, &step.kernel).map(|prepared| (step, prepared));
        if let Some(upload) = staging.upload_step(&self.inputs) {
            self.steps.insert(0, prepared(upload)?);
            places.insert(self.values.len(), places[0].clone());
        }
        if let Some(download) = staging.download_step(&self.outputs) {
            self.steps.push(prepared(download)?);
            places.push(places[0].clone());
        }
        Ok(())
    }

    /// `places` has an entry for each lifetime.
    pub fn bind(mut self, device: &Device, mut places: Vec<Place>, staging: Option<&Staging>) -> Result<CompiledTape> {
        if let Some(staging) = staging {
            self.add_transfers(device, staging, &mut places)?;
        }
        for (place, value) in places.iter_mut().zip(&self.values) {
            if let Some(state) = value.state() {
                *place = Place::State(state.clone());
            }
        }
        let mut sequence = Sequence::new(device);
        let mut steps = Vec::new();
        let mut footprints = Vec::new();
        let read: HashSet<usize> = self.steps.iter().flat_map(|(step, _)| &step.inputs).map(|input| input.id).collect();
        let idle =
            (0..self.values.len()).filter(|id| self.values[*id].state().is_some() && !read.contains(id)).collect();
        let updated = self.steps.iter().flat_map(|(step, _)| step.updated.iter().chain(&step.outputs));
        let updated: HashSet<usize> = updated.map(|tensor| tensor.id).collect();
        let operand = |tensor: &Tensor| {
            let value = &self.values[tensor.id];
            let is_constant = value.state().is_some() && !updated.contains(&tensor.id);
            Operand { is_constant, ..Operand::new(&value.spec, places[tensor.id].address()) }
        };
        for ((step, prepared), scratch) in self.steps.into_iter().zip(&places[self.values.len()..]) {
            let memory = |tensor| operand(tensor).memory();
            let scratch = scratch.address();
            let written = step.outputs.iter().chain(&step.updated).map(memory);
            footprints.push(Footprint {
                reads: step.inputs.iter().map(memory).collect(),
                writes: written.chain(std::iter::once(scratch..scratch + prepared.scratch_bytes)).collect(),
            });
            let [inputs, outputs] = [&step.inputs, &step.outputs].map(|tensors| tensors.iter().map(operand).collect());
            let kernels = sequence.push(prepared, &step.layer, Operands { inputs, outputs, scratch })?;
            steps.push(StepInfo::of(&step, &self.values, kernels));
        }
        sequence.allow_overlap(|| predecessors(&footprints));
        Ok(CompiledTape {
            sequence,
            steps,
            inputs: self.inputs,
            outputs: self.outputs,
            values: self.values,
            places,
            idle,
        })
    }
}
