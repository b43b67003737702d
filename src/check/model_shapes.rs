//! A case for each distinct op in the programs of a real model.

use super::{Case, Recording};
use crate::engine::program::fuse;
use crate::engine::tape::{Domain, Node};
use crate::engine::{self, DType, Device, Spec, Tape, Tensor};
use crate::inference::probe;
use crate::models::{Architecture, Branch, Classifier, Precision};
use crate::train::{Settings, TrainingStep};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// For inference on `batch` images and, but for f16 and int8, a training step on as many.
pub fn model_cases(architecture: &Architecture, dtype: DType, batch: usize, on_cuda: bool) -> crate::Result<Vec<Case>> {
    let cpu = Device::cpu(1)?;
    let mut inference = Tape::new();
    // A blank model's weights are never touched, so they take no memory.
    let model = if dtype == DType::U8 {
        probe::model(architecture.clone(), &cpu, Precision::Int8)
    } else {
        Classifier::blank(architecture.clone(), &cpu)
    }?;
    let pixels = inference.input(Spec::new(DType::U8, &[batch, architecture.size, architecture.size, 3]));
    model.infer_for(on_cuda, &mut inference, pixels, dtype, Branch::Main)?;
    super::fuse_for(on_cuda, &mut inference);
    let settings = Settings { precision: dtype.into(), ..Settings::for_backbone(architecture.backbone) };
    let training =
        matches!(dtype, DType::F32 | DType::Bf16).then(|| TrainingStep::tape(&model, &settings, batch)).transpose()?;
    Ok(tape_cases(&architecture.backbone.to_string(), [inference].into_iter().chain(training)))
}

/// Their names begin with `model`.
pub fn tape_cases(model: &str, tapes: impl IntoIterator<Item = Tape>) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut seen = HashSet::new();
    for mut tape in tapes {
        fuse(&mut tape);
        let tape = Arc::new(tape);
        for node in tape.nodes.iter().filter(|node| seen.insert(format!("{:?}", node.op))) {
            let name = format!("{model} {:?}", node.op);
            let tape = tape.clone();
            let node = node.clone();
            let record = move |recording: &mut Recording| {
                copy(&tape, &node, recording, &mut HashMap::new()).map(|()| Vec::new())
            };
            cases.push(Case { samples: super::SAMPLES, ..Case::new(name, record) });
        }
    }
    cases
}

/// Records `node` on fresh inputs. `copies` maps the tensors of `tape` to those of the recording.
fn copy(
    tape: &Tape,
    node: &Node,
    recording: &mut Recording,
    copies: &mut HashMap<usize, Tensor>,
) -> engine::Result<()> {
    for (index, &input) in node.inputs.iter().enumerate() {
        let saved = |other: &&Node| matches!(node.op.domain(index), Domain::Saved) && other.outputs.contains(&input);
        if let Some(forward) = tape.nodes.iter().find(saved) {
            if !copies.contains_key(&input.id) {
                copy(tape, forward, recording, copies)?;
            }
        } else if let Entry::Vacant(entry) = copies.entry(input.id) {
            let Spec { dtype, shape } = tape.spec(input);
            entry.insert(if node.op.updates(index) { recording.state(shape)? } else { recording.input(*dtype, shape) });
        }
    }
    let inputs: Vec<Tensor> = node.inputs.iter().map(|input| copies[&input.id]).collect();
    let outputs = recording.tape.push_shared(
        node.op.clone(),
        &inputs,
        node.outputs.iter().map(|&output| tape.spec(output).clone()).collect(),
    );
    copies.extend(node.outputs.iter().map(|output| output.id).zip(outputs));
    Ok(())
}
