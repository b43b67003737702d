//! The tensors that cross between the host and a program.

use super::Place;
use crate::engine::device::cuda::{Slot, Staging};
use crate::engine::tape::{Source, Value};
use crate::engine::{Device, Result, Tensor};

/// Inputs, and then outputs, each with its place in the staging memory.
pub(super) struct Ports {
    ids: Vec<usize>,
    slots: Vec<Slot>,
    inputs: usize,
}

fn extent(slots: &[Slot]) -> usize {
    slots.last().map_or(0, |slot| (slot.offset + slot.bytes).next_multiple_of(256))
}

impl Ports {
    pub fn new(values: &[Value], outputs: &[Tensor], places: &[Place]) -> Self {
        let mut ids: Vec<usize> = (0..values.len()).filter(|&id| matches!(values[id].source, Source::Input)).collect();
        let inputs = ids.len();
        let mut slots = Vec::new();
        ids.extend(outputs.iter().map(|output| output.id));
        for &id in &ids {
            slots.push(Slot { address: places[id].address(), offset: extent(&slots), bytes: values[id].spec.bytes() });
        }
        Self { ids, slots, inputs }
    }

    /// Large enough for any of `all`.
    pub fn staging<'a>(device: &Device, all: impl Iterator<Item = &'a Self> + Clone) -> Result<Option<Staging>> {
        let most = |measure: fn(&Self) -> usize| all.clone().map(measure).max().unwrap_or(0);
        Staging::new(device, most(|ports| extent(&ports.slots)), most(Self::input_bytes), most(|ports| ports.inputs))
    }

    pub fn input_bytes(&self) -> usize {
        extent(&self.slots[..self.inputs])
    }

    pub fn input(&self, tensor: Tensor) -> Option<Slot> {
        Some(self.slots[self.ids[..self.inputs].iter().position(|&id| id == tensor.id)?])
    }

    pub fn output(&self, tensor: Tensor) -> Option<Slot> {
        Some(self.outputs()[self.ids[self.inputs..].iter().position(|&id| id == tensor.id)?])
    }

    pub fn outputs(&self) -> &[Slot] {
        &self.slots[self.inputs..]
    }
}
