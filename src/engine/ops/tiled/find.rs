//! Finds the ops that one of our kernels can do at once.

use super::{ConvProblem, HeadProblem, Problem, StemProblem, Tiled};
use crate::engine::ops::bias::Bias;
use crate::engine::ops::conv::quantized::{Quantize, QuantizedConv};
use crate::engine::ops::conv::{ActivatedConv, Conv};
use crate::engine::ops::input::Views;
use crate::engine::ops::linear::Linear;
use crate::engine::ops::norm::{Epilogue, FrozenNorm};
use crate::engine::ops::pool::MaxPool;
use crate::engine::ops::refine::Refine;
use crate::engine::tape::{Node, Op};
use crate::engine::{DType, Tape, Tensor};
use std::sync::Arc;

const BARE: Epilogue = Epilogue { residual: false, relu: false };

/// The ops of a group, known by the last of them.
struct Found {
    problem: Problem,
    layer: Arc<str>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The positions of the others.
    absorbed: Vec<usize>,
}

/// Puts a [`Tiled`] in the place of the last op of each group. The tape's batch norms have been fused already.
pub fn group(tape: &mut Tape, on_cuda: bool) {
    // A group moves its earlier ops later, which a write to a state between them would forbid.
    if tape.nodes.iter().any(|node| node.updated().next().is_some()) {
        return;
    }
    let finder = Finder::new(tape, on_cuda);
    let mut is_absorbed = vec![false; tape.nodes.len()];
    let mut nodes = Vec::new();
    for (position, node) in tape.nodes.iter().enumerate().rev() {
        if is_absorbed[position] {
            continue;
        }
        if let Some((merged, absorbed)) = finder.activated_conv(node) {
            is_absorbed[absorbed] = true;
            nodes.push(merged);
            continue;
        }
        let found = finder.head(node).or_else(|| finder.stem(node)).or_else(|| finder.conv(node));
        nodes.push(match found {
            Some(Found { problem, layer, inputs, outputs, absorbed }) => {
                absorbed.iter().for_each(|&position| is_absorbed[position] = true);
                Node { op: Arc::new(Tiled { problem, choice: None }), layer, inputs, outputs }
            }
            None => node.clone(),
        });
    }
    nodes.reverse();
    tape.nodes = nodes;
}

fn is_16_bit(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::Bf16)
}

struct Finder<'a> {
    tape: &'a Tape,
    on_cuda: bool,
    readers: Vec<usize>,
    producers: Vec<Option<usize>>,
}

impl<'a> Finder<'a> {
    fn new(tape: &'a Tape, on_cuda: bool) -> Self {
        let mut producers = vec![None; tape.values.len()];
        for (position, node) in tape.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|output| producers[output.id] = Some(position));
        }
        Self { tape, on_cuda, readers: tape.readers(), producers }
    }

    /// Whether the device has kernels for floats of this type.
    fn takes(&self, dtype: DType) -> bool {
        !self.on_cuda || is_16_bit(dtype)
    }

    /// The op that makes `tensor`, with its node and position, if it is an `O`.
    fn producer<O: Op>(&self, tensor: Tensor) -> Option<(&'a O, &'a Node, usize)> {
        let position = self.producers[tensor.id]?;
        let node = &self.tape.nodes[position];
        Some((node.op_as()?, node, position))
    }

    /// The same for a tensor that is read only once, and so need not reach memory.
    fn private_producer<O: Op>(&self, tensor: Tensor) -> Option<(&'a O, &'a Node, usize)> {
        self.producer(tensor).filter(|_| self.readers[tensor.id] == 1)
    }

    /// How many times ops read it, as against the host.
    fn op_readers(&self, tensor: Tensor) -> usize {
        self.readers[tensor.id] - self.tape.outputs.iter().filter(|output| output.id == tensor.id).count()
    }

    /// On the CPU, the node that does this activation with the convolution before it, and that one's position.
    fn activated_conv(&self, node: &Node) -> Option<(Node, usize)> {
        let bias = node.op_as::<Bias>().filter(|bias| bias.is_zero && !self.on_cuda)?;
        let (conv, conv_node, position) = self.private_producer::<Conv>(node.inputs[0])?;
        let op = Arc::new(ActivatedConv(*conv, bias.activation));
        Some((Node { op, outputs: node.outputs.clone(), ..conv_node.clone() }, position))
    }

    fn conv(&self, node: &Node) -> Option<Found> {
        let mut inputs = node.inputs.clone();
        let mut absorbed = Vec::new();
        let mut problem = if let Some(&QuantizedConv { geometry, quantization }) = node.op_as() {
            let epilogue = quantization.epilogue();
            ConvProblem { geometry, epilogue, shortcut: None, quantization: Some(quantization) }
        } else {
            let conv = node.op_as::<Conv>().filter(|conv| self.takes(conv.geometry.dtype))?;
            ConvProblem { geometry: conv.geometry, epilogue: conv.norm?, shortcut: None, quantization: None }
        };
        if problem.epilogue.residual
            && let Some((shortcut, shortcut_node, position)) = self.private_producer::<Conv>(*node.inputs.last()?)
            && shortcut.norm == Some(BARE)
            && shortcut.geometry.kernel == 1
            && shortcut.geometry.padding == 0
        {
            problem.shortcut = Some(shortcut.geometry);
            problem.epilogue.residual = false;
            inputs.pop();
            inputs.extend(&shortcut_node.inputs);
            absorbed.push(position);
        }
        let joins_on_cpu = || Some(node.op_as::<Conv>()?.can_join_on_cpu(&problem.shortcut?));
        if !self.on_cuda && joins_on_cpu() != Some(true) {
            return None;
        }
        let layer = node.layer.clone();
        Some(Found { problem: Problem::Conv(problem), layer, inputs, outputs: node.outputs.clone(), absorbed })
    }

    /// `last` is the pool, or in int8 what quantizes its result.
    fn stem(&self, last: &Node) -> Option<Found> {
        let output = last.op_as::<Quantize>().map(|quantize| quantize.quantization);
        let mut absorbed = Vec::new();
        let pool = match output {
            Some(scale) => {
                let (_, pool, position) = self.private_producer::<MaxPool>(last.inputs[0]).filter(|_| !scale.signed)?;
                absorbed.push(position);
                pool
            }
            None => last.op_as::<MaxPool>().map(|_| last)?,
        };
        let (conv, conv_node, conv_position) = self.private_producer::<Conv>(pool.inputs[0])?;
        let (views, views_node, views_position) = self.private_producer::<Views>(conv_node.inputs[0])?;
        absorbed.extend([conv_position, views_position]);
        let geometry = conv.geometry;
        let problem = StemProblem {
            dtype: geometry.dtype,
            batch: geometry.batch,
            size: geometry.height,
            normalisation: views.normalisation,
            output,
        };
        let is_resnets = geometry == problem.geometry() && conv.norm == Some(StemProblem::EPILOGUE);
        (is_resnets && self.takes(geometry.dtype) && views.augmentation.is_none()).then(|| Found {
            problem: Problem::Stem(problem),
            layer: conv_node.layer.clone(),
            inputs: [&views_node.inputs, &conv_node.inputs[1..]].concat(),
            outputs: last.outputs.clone(),
            absorbed,
        })
    }

    /// `last` is the classifier.
    fn head(&self, last: &Node) -> Option<Found> {
        last.op_as::<Linear>().filter(|_| self.on_cuda)?;
        let &[embedding, weight, bias] = &last.inputs[..] else { return None };
        let (neck, neck_node, neck_position) = self.producer::<FrozenNorm>(embedding)?;
        let (_, refine, refine_position) = self.private_producer::<Refine>(neck_node.inputs[0])?;
        let attention = refine.outputs[1];
        let &[batch, side, width, maps] = &self.tape.spec(attention).shape[..] else { return None };
        let dtype = self.tape.spec(refine.inputs[0]).dtype;
        let has_default_sizes =
            maps == HeadProblem::MAPS && self.tape.spec(embedding).shape == [batch, HeadProblem::FEATURES];
        let stands_alone = self.op_readers(embedding) == 1 && self.op_readers(attention) == 0;
        (is_16_bit(dtype) && side == width && has_default_sizes && neck.0.epilogue == BARE && stands_alone).then(|| {
            Found {
                problem: Problem::Head(HeadProblem { dtype, batch, side, classes: self.tape.spec(bias).elements() }),
                layer: "head".into(),
                inputs: [&refine.inputs, &neck_node.inputs[1..], &[weight, bias]].concat(),
                outputs: vec![last.outputs[0], embedding, attention],
                absorbed: vec![neck_position, refine_position],
            }
        })
    }
}
