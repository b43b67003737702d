//! In bf16 training on a card, the optimiser meets cuDNN's convolutions directly. It reads the filters' gradients in bf16, as
//! cuDNN leaves them, and writes each filter's rounded copy along with the filter. That saves two launches for each layer.

use crate::engine::ops::conv::PackFilter;
use crate::engine::ops::elementwise::Convert;
use crate::engine::ops::optimizer::{GlobalNorm, Update};
use crate::engine::tape::{Lowering, Step};
use crate::engine::{DType, Tensor};
use std::sync::Arc;

fn place_among(tensors: &[Tensor], wanted: Tensor) -> Option<usize> {
    tensors.iter().position(|tensor| tensor.id == wanted.id)
}

fn fills_packs(lowering: &Lowering, tensor: Tensor) -> bool {
    let spec = &lowering.values[tensor.id].spec;
    spec.dtype == DType::Bf16 && spec.elements().is_multiple_of(Update::ROUNDED_PACK)
}

/// Drops each step that only widens a gradient for the optimiser. `outputs` are the tensors that the host reads.
pub fn read_rounded_gradients(lowering: &mut Lowering, outputs: &[Tensor]) {
    for position in (0..lowering.steps.len()).rev() {
        let step = &lowering.steps[position];
        if !step.kernel_as::<Convert>().is_some_and(Convert::only_widens) {
            continue;
        }
        let rounded = step.inputs[0];
        let widened = step.outputs[0];
        let is_optimiser =
            |step: &Step| step.kernel_as::<GlobalNorm>().is_some() || step.kernel_as::<Update>().is_some();
        let mut readers = lowering.steps.iter().filter(|step| place_among(&step.inputs, widened).is_some());
        if !(fills_packs(lowering, rounded) && readers.all(is_optimiser) && place_among(outputs, widened).is_none()) {
            continue;
        }
        lowering.steps.remove(position);
        for reader in &mut lowering.steps {
            while let Some(input) = place_among(&reader.inputs, widened) {
                reader.inputs[input] = rounded;
                if let Some(mut norm) = reader.kernel_as::<GlobalNorm>().cloned() {
                    norm.rounded_gradients.push(input);
                    reader.kernel = Arc::new(norm);
                } else if let Some(mut update) = reader.kernel_as::<Update>().cloned() {
                    update.rounded_gradients.push(input);
                    reader.kernel = Arc::new(update);
                }
            }
        }
    }
}

/// Takes out each step that rounds a filter whose copy the optimiser can keep up, and returns them. They must run before the
/// first replay, and again if anything else writes the filter. The program must have no other tape.
pub fn keep_filters_rounded(lowering: &mut Lowering) -> Vec<Step> {
    let mut taken = Vec::new();
    for position in (0..lowering.steps.len()).rev() {
        let Some(writer) = sole_writer(lowering, position) else { continue };
        let pack = lowering.steps.remove(position);
        let step = &mut lowering.steps[writer - 1];
        let mut update = step.kernel_as::<Update>().expect("the writer is an update").clone();
        update.rounded_parameters.extend(place_among(&step.inputs, pack.inputs[0]));
        step.kernel = Arc::new(update);
        step.outputs.push(pack.outputs[0]);
        taken.push(pack);
    }
    taken
}

/// If the step at `position` rounds a filter, the place of the one update that writes that filter, after every use of the copy.
fn sole_writer(lowering: &Lowering, position: usize) -> Option<usize> {
    let steps = &lowering.steps;
    let pack = &steps[position];
    pack.kernel_as::<PackFilter>()?;
    let (&[filter], &[copy]) = (&pack.inputs[..], &pack.outputs[..]) else { return None };
    let mut writers = (0..steps.len()).filter(|&step| place_among(&steps[step].updated, filter).is_some());
    let writer = writers.next().filter(|_| writers.next().is_none())?;
    let last_use = steps.iter().rposition(|step| place_among(&step.inputs, copy).is_some())?;
    (steps[writer].kernel_as::<Update>().is_some() && last_use < writer && fills_packs(lowering, copy))
        .then_some(writer)
}
