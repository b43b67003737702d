//! From tapes to a program: fuse, drop dead ops, lower, set derived weights aside, place tensors, bind kernels.

use super::derived::{Derived, SharedWeights};
use super::plan::Planned;
use super::staging::Staging;
use super::{CompiledTape, Place, Placement, Program, arena, fuse, rounded};
use crate::engine::device::Buffer;
use crate::engine::error::{Result, require};
use crate::engine::tape::{Lowering, Target, Value};
use crate::engine::{DType, Device, State, Tape};
use std::collections::HashSet;
use std::sync::Arc;

/// The kernels that compute a tape's outputs and state updates on `target`.
pub fn lower(mut tape: Tape, target: Target) -> Lowering {
    simplify(&mut tape);
    let mut lowering = Lowering { target, layer: Arc::default(), values: tape.values, steps: Vec::new() };
    for node in &tape.nodes {
        lowering.layer = node.layer.clone();
        node.op.lower(node, &mut lowering);
    }
    if let Target::Cuda(_) = target {
        rounded::read_rounded_gradients(&mut lowering, &tape.outputs);
    }
    lowering
}

/// Drops dead ops, and fuses the rest.
pub(super) fn simplify(tape: &mut Tape) {
    drop_dead_ops(tape);
    fuse(tape);
}

fn drop_dead_ops(tape: &mut Tape) {
    let mut needed: HashSet<usize> = tape.outputs.iter().map(|tensor| tensor.id).collect();
    tape.nodes.reverse();
    tape.nodes.retain(|node| {
        let live = node.updated().next().is_some() || node.outputs.iter().any(|output| needed.contains(&output.id));
        if live {
            needed.extend(node.inputs.iter().map(|input| input.id));
        }
        live
    });
    tape.nodes.reverse();
}

/// A buffer of its own, filled with NaN.
fn isolated_place(device: &Device, bytes: usize) -> Result<Place> {
    let buffer = Buffer::zeros(device, bytes.max(1))?;
    buffer.write(0, &vec![0xff; buffer.bytes()])?;
    Ok(Place::Buffer(Arc::new(buffer), 0))
}

/// On CUDA the tapes have been through the tuner.
pub(super) fn compile(
    device: &Device,
    tapes: Vec<Tape>,
    placement: Placement,
    shared: Option<&SharedWeights>,
) -> Result<Program> {
    let mut own = Derived::new(device);
    let mut shared = shared.map(SharedWeights::lock);
    let derived = shared.as_deref_mut().unwrap_or(&mut own);
    require!(!tapes.is_empty(), "compile", "there is no tape");
    let mut written: Vec<State> = Vec::new();
    let mut lowered = Vec::new();
    let is_alone = tapes.len() == 1;
    for tape in tapes {
        let portable = device.is_cuda() || tape.values.iter().all(|value| value.spec.dtype != DType::F16);
        require!(portable, "compile", "f16 runs only on CUDA");
        let outputs = tape.outputs.clone();
        let mut lowering = lower(tape, Target::of(device));
        if device.is_cuda() && is_alone {
            for pack in rounded::keep_filters_rounded(&mut lowering) {
                derived.adopt(&pack, &mut lowering.values, &[])?;
                written.extend(lowering.values[pack.outputs[0].id].state().cloned());
            }
        }
        let Lowering { values, steps, .. } = lowering;
        let local = values.iter().filter_map(Value::state).all(|state| state.buffer().device().is(derived.device()));
        require!(local, "compile", "a state belongs to another device");
        for step in &steps {
            for updated in &step.updated {
                let alone = step.inputs.iter().filter(|input| input.id == updated.id).count() == 1;
                let state = values[updated.id].state().filter(|_| alone);
                require!(state.is_some(), "compile", "{:?} must update a state that it is given once", step.kernel);
                written.extend(state.cloned());
            }
        }
        lowered.push((values, steps, outputs));
    }

    require!(written.is_empty() || derived.device().is(device), "compile", "shared weights cannot be updated");
    let mut planned = Vec::new();
    for (mut values, steps, outputs) in lowered {
        let mut replayed = Vec::new();
        for step in steps {
            if !derived.adopt(&step, &mut values, &written)? {
                replayed.push(step);
            }
        }
        let used = replayed.iter().flat_map(|step| &step.inputs).chain(&outputs);
        used.filter_map(|tensor| values[tensor.id].state()).try_for_each(State::load)?;
        planned.push(Planned::new(device, values, replayed, outputs)?);
    }

    if let Some(mut shared) = shared {
        shared.derive_new()?;
    }
    own.refresh()?;
    let places: Vec<Vec<Place>> = match placement {
        Placement::Arena | Placement::Unstaged => {
            let layouts: Vec<_> = planned.iter().map(|tape| arena::place(&tape.lifetimes)).collect();
            let arena = Arc::new(Buffer::zeros(device, layouts.iter().map(|layout| layout.1).max().unwrap_or(0))?);
            let in_arena = |offset| Place::Buffer(arena.clone(), offset);
            layouts.into_iter().map(|(offsets, _)| offsets.into_iter().map(in_arena).collect()).collect()
        }
        Placement::Isolated => {
            let isolate = |tape: &Planned| tape.lifetimes.iter().map(|l| isolated_place(device, l.bytes)).collect();
            planned.iter().map(isolate).collect::<Result<_>>()?
        }
    };
    let staging = if placement == Placement::Arena && device.is_cuda() {
        Some(Staging::new(device, planned.iter().map(|tape| [&tape.inputs, &tape.outputs]))?)
    } else {
        None
    };
    let tapes = planned.into_iter().zip(places).map(|(tape, places)| tape.bind(device, places, staging.as_ref()));
    let tapes: Vec<CompiledTape> = tapes.collect::<Result<_>>()?;
    Ok(Program { staging, tapes, selected: 0, derived: own, written })
}
