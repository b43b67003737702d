//! Merges ops with their neighbours, so that what passes between them never reaches memory.

use crate::engine::Tape;
use crate::engine::ops::bias::{Activation, Bias};
use crate::engine::ops::conv::{Conv, ConvInputGrad};
use crate::engine::ops::elementwise::Combine;
use crate::engine::ops::grouped::GroupedConv;
use crate::engine::ops::norm::{BatchNormGrad, FrozenNorm};
use crate::engine::tape::Node;
use std::sync::Arc;

/// One node that does the work of a producer and of its reader, given which of the reader's inputs it makes.
type Rule = fn(&Node, &Node, usize) -> Option<Node>;

/// Merges each op that another's kernel can do into that one.
pub fn fuse(tape: &mut Tape) {
    // A sum goes into a batch norm's gradient if it can, since cuDNN cannot take one into a convolution's.
    apply(tape, into_norm_gradient);
    apply(tape, into_convolution);
    apply(tape, into_grouped_convolution);
}

/// A merged node takes the later one's place, where all of its inputs exist.
fn apply(tape: &mut Tape, merge: Rule) {
    let readers = tape.readers();
    let mut producers = vec![None; tape.values.len()];
    let mut last_update = vec![None; tape.values.len()];
    let mut nodes: Vec<Option<Node>> = Vec::new();
    for mut node in std::mem::take(&mut tape.nodes) {
        for (input, tensor) in node.inputs.clone().into_iter().enumerate().rev() {
            let Some(position) = producers[tensor.id].filter(|_| readers[tensor.id] == 1) else { continue };
            let producer: &Option<Node> = &nodes[position];
            // The producer must not move past a write to a state that it reads.
            let movable = |producer: &&Node| producer.inputs.iter().all(|read| last_update[read.id] < Some(position));
            if let Some(merged) = producer.as_ref().filter(movable).and_then(|producer| merge(producer, &node, input)) {
                nodes[position] = None;
                node = merged;
                break;
            }
        }
        node.outputs.iter().for_each(|output| producers[output.id] = Some(nodes.len()));
        node.updated().for_each(|state| last_update[state.id] = Some(nodes.len()));
        nodes.push(Some(node));
    }
    tape.nodes = nodes.into_iter().flatten().collect();
}

fn into_norm_gradient(producer: &Node, reader: &Node, input: usize) -> Option<Node> {
    let sum = producer.op_as::<Combine>()?;
    let gradient = reader.op_as::<BatchNormGrad>()?;
    (input == 0 && sum.weights == [1.0, 1.0] && gradient.norm.keeps_mask() && !gradient.addend).then(|| Node {
        op: Arc::new(BatchNormGrad { addend: true, ..*gradient }),
        inputs: [&producer.inputs[..1], &reader.inputs[1..], &producer.inputs[1..]].concat(),
        ..reader.clone()
    })
}

fn into_convolution(producer: &Node, reader: &Node, input: usize) -> Option<Node> {
    let others = reader.inputs.iter().enumerate().filter(|&(index, _)| index != input).map(|(_, &tensor)| tensor);
    let inputs = producer.inputs.iter().copied().chain(others).collect();
    let outputs = reader.outputs.clone();
    if let (Some(conv), Some(norm), 0) = (producer.op_as::<Conv>(), reader.op_as::<FrozenNorm>(), input) {
        let op = Conv { norm: Some(norm.0.epilogue), ..*conv };
        return conv.norm.is_none().then(|| Node { op: Arc::new(op), layer: producer.layer.clone(), inputs, outputs });
    }
    let gradient = producer.op_as::<ConvInputGrad>()?;
    let sum = reader.op_as::<Combine>()?;
    let op = ConvInputGrad { addend: true, ..*gradient };
    (!gradient.addend && sum.weights == [1.0, 1.0]).then(|| Node {
        op: Arc::new(op),
        layer: producer.layer.clone(),
        inputs,
        outputs,
    })
}

fn into_grouped_convolution(producer: &Node, reader: &Node, input: usize) -> Option<Node> {
    let conv = producer.op_as::<GroupedConv>().filter(|conv| input == 0 && conv.activation == Activation::NONE)?;
    let mut inputs = producer.inputs.clone();
    let activation = if conv.norm {
        reader.op_as::<Bias>().filter(|bias| bias.is_zero)?.activation
    } else {
        let epilogue = reader.op_as::<FrozenNorm>().filter(|norm| !norm.0.epilogue.residual)?.0.epilogue;
        inputs.extend(&reader.inputs[1..]);
        if epilogue.relu { Activation::RELU } else { Activation::NONE }
    };
    let op = Arc::new(GroupedConv { norm: true, activation, ..*conv });
    Some(Node { op, layer: producer.layer.clone(), inputs, outputs: reader.outputs.clone() })
}
