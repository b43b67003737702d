//! Translates a backbone's tape for one image, op by op. A tape's maps are NHWC, and the graph's are NCHW.

use super::builder::{Builder, Value};
use super::proto::Attribute;
use crate::engine::ops::attention::{DEPTH, SCALE, TOKENS, WindowAttention, offset};
use crate::engine::ops::bias::{Activation, Bias};
use crate::engine::ops::channels::{Join, Part, Transpose};
use crate::engine::ops::conv::{Conv, Geometry};
use crate::engine::ops::elementwise::Combine;
use crate::engine::ops::gate::Gate;
use crate::engine::ops::grouped::GroupedConv;
use crate::engine::ops::layer_norm::LayerNorm;
use crate::engine::ops::linear::Linear;
use crate::engine::ops::norm::FrozenNorm;
use crate::engine::ops::pool::{MaxPool, MeanPool};
use crate::engine::tape::{Node, Values, table};
use crate::engine::{Tape, Tensor};
use crate::{Error, Result};
use std::collections::HashMap;

/// Where each axis of a tape's map lies in the graph's.
const AXES: [usize; 4] = [0, 2, 3, 1];

struct Translator<'a> {
    graph: &'a mut Builder,
    tape: &'a Tape,
    /// By their places on the tape: the tensors that depend on the image, and those that do not.
    values: HashMap<usize, Value>,
    constants: HashMap<usize, Values>,
}

/// Adds the whole `tape`, and returns its `trunk`.
pub fn translate(graph: &mut Builder, tape: &Tape, trunk: Tensor) -> Result<Value> {
    let mut translator = Translator { graph, tape, values: HashMap::new(), constants: HashMap::new() };
    for (id, value) in tape.values.iter().enumerate() {
        if let Some(state) = value.state() {
            translator.constants.insert(id, table(state.to_vec::<f32>()?.into_iter().map(f64::from).collect()));
        } else if value.is_input() {
            translator.values.insert(id, Value::INPUT);
        }
    }
    for node in tape.nodes() {
        let constants: Option<Vec<Values>> =
            node.inputs.iter().map(|input| translator.constants.get(&input.id).cloned()).collect();
        if let Some(constants) = constants {
            translator.constants.extend(node.outputs.iter().map(|output| output.id).zip(node.op.reference(&constants)));
        } else {
            let value =
                translator.node(node).ok_or_else(|| Error::Setting(format!("{:?} has no form in ONNX", node.op)))?;
            translator.values.insert(node.outputs[0].id, value);
        }
    }
    Ok(translator.values[&trunk.id])
}

impl Translator<'_> {
    fn value(&self, tensor: Tensor) -> Option<Value> {
        self.values.get(&tensor.id).copied()
    }

    fn shape(&self, tensor: Tensor) -> &[usize] {
        &self.tape.spec(tensor).shape
    }

    /// A constant of this `shape`, whose elements `place` finds in the node's `input`.
    fn constant(
        &mut self,
        node: &Node,
        input: usize,
        shape: &[usize],
        place: impl Fn(usize) -> usize,
    ) -> Option<String> {
        let elements = self.constants.get(&node.inputs[input].id)?;
        let values: Vec<f32> = (0..shape.iter().product()).map(|index| elements(place(index)) as f32).collect();
        Some(self.graph.floats(&node.layer, shape, &values))
    }

    /// Applies an operator to `x` and one row of the node's `input`, which has a value for each channel.
    fn by_channel(&mut self, operator: &str, x: Value, node: &Node, input: usize, row: usize) -> Option<Value> {
        let channels = self.tape.spec(node.inputs[input]).channels();
        let constant = self.constant(node, input, &[channels, 1, 1], |c| row * channels + c)?;
        Some(self.graph.node(operator, &[x], &[constant], Vec::new()))
    }

    fn node(&mut self, node: &Node) -> Option<Value> {
        let x = self.value(node.inputs[0])?;
        let last = self.value(*node.inputs.last()?);
        if let Some(conv) = node.op_as::<Conv>() {
            self.conv(node, x, conv.geometry, conv.geometry.channels)
        } else if let Some(conv) = node.op_as::<GroupedConv>() {
            self.conv(node, x, conv.grouping.geometry, conv.grouping.group)
        } else if let Some(norm) = node.op_as::<FrozenNorm>() {
            self.batch_norm(node, x, last, norm)
        } else if let Some(norm) = node.op_as::<LayerNorm>() {
            self.layer_norm(node, x, norm.epsilon)
        } else if let Some(bias) = node.op_as::<Bias>() {
            let x = if bias.is_zero { x } else { self.by_channel("Add", x, node, 1, 0)? };
            self.activation(x, bias.activation)
        } else if let Some(attention) = node.op_as::<WindowAttention>() {
            self.attention(node, x, attention)
        } else if node.op_as::<Linear>().is_some() && node.inputs.len() == 2 {
            // A vector for each image is a map of one pixel in the graph.
            let filter = self.constant(node, 1, &[self.shape(node.inputs[1]), &[1, 1]].concat(), |index| index)?;
            Some(self.graph.node("Conv", &[x], &[filter], Vec::new()))
        } else if node.op_as::<Combine>().is_some_and(|sum| sum.weights == [1.0, 1.0]) {
            Some(self.graph.plain("Add", &[x, last?]))
        } else if node.op_as::<Gate>().is_some() {
            Some(self.graph.plain("Mul", &[x, last?]))
        } else if node.op_as::<MeanPool>().is_some() {
            Some(self.graph.plain("GlobalAveragePool", &[x]))
        } else if node.op_as::<MaxPool>().is_some() {
            let window = [("kernel_shape", &[3, 3][..]), ("strides", &[2, 2]), ("pads", &[1; 4])];
            Some(self.graph.node(
                "MaxPool",
                &[x],
                &[],
                window.map(|(name, values)| Attribute::list(name, values)).into(),
            ))
        } else {
            self.rearrangement(node, x, last)
        }
    }

    /// `group` is the channels that each filter reads.
    fn conv(&mut self, node: &Node, x: Value, geometry: Geometry, group: usize) -> Option<Value> {
        let Geometry { channels, filters, kernel, stride, padding, .. } = geometry;
        let taps = geometry.taps();
        let place = |index: usize| (index / taps / group * taps + index % taps) * group + index / taps % group;
        let filter = self.constant(node, 1, &[filters, group, kernel, kernel], place)?;
        let window = [("kernel_shape", &[kernel; 2][..]), ("strides", &[stride; 2]), ("pads", &[padding; 4])];
        let mut attributes = Vec::from(window.map(|(name, values)| Attribute::list(name, values)));
        attributes.push(Attribute::one("group", (channels / group) as i64));
        Some(self.graph.node("Conv", &[x], &[filter], attributes))
    }

    /// ONNX's default epsilon is ours.
    fn batch_norm(
        &mut self,
        node: &Node,
        x: Value,
        residual: Option<Value>,
        FrozenNorm(norm): &FrozenNorm,
    ) -> Option<Value> {
        let rows =
            (0..4).map(|row| self.constant(node, 1 + row / 2, &[norm.channels], |c| row % 2 * norm.channels + c));
        let rows: Vec<String> = rows.collect::<Option<_>>()?;
        let y = self.graph.node("BatchNormalization", &[x], &rows, Vec::new());
        let y = if norm.epilogue.residual { self.graph.plain("Add", &[y, residual?]) } else { y };
        Some(if norm.epilogue.relu { self.graph.plain("Relu", &[y]) } else { y })
    }

    /// At inference its bias is zeros, since the layer before it has added its own.
    fn layer_norm(&mut self, node: &Node, x: Value, epsilon: f32) -> Option<Value> {
        let graph = &mut *self.graph;
        let mean = graph.mean(x, &[1]);
        let centred = graph.plain("Sub", &[x, mean]);
        let squares = graph.plain("Mul", &[centred, centred]);
        let variance = graph.mean(squares, &[1]);
        let variance = graph.with_number("Add", variance, epsilon);
        let deviation = graph.plain("Sqrt", &[variance]);
        let normalised = graph.plain("Div", &[centred, deviation]);
        let scaled = self.by_channel("Mul", normalised, node, 2, 0)?;
        self.by_channel("Add", scaled, node, 2, 1)
    }

    fn activation(&mut self, x: Value, activation: Activation) -> Option<Value> {
        let graph = &mut *self.graph;
        Some(match activation {
            Activation::Leaky(_) => return None,
            Activation::Sigmoid => graph.plain("Sigmoid", &[x]),
            Activation::Silu => graph.gate(x, x),
            // Runtimes know this order, and fuse it.
            Activation::Gelu => {
                let scaled = graph.with_number("Div", x, std::f32::consts::SQRT_2);
                let erf = graph.plain("Erf", &[scaled]);
                let twice_below = graph.with_number("Add", erf, 1.0);
                let product = graph.plain("Mul", &[x, twice_below]);
                graph.with_number("Mul", product, 0.5)
            }
        })
    }

    fn channels(&mut self, x: Value, start: usize, length: usize) -> Value {
        let bounds = [start, start + length, 1].map(|value| self.graph.integers(&[1], &[value]));
        self.graph.node("Slice", &[x], &bounds, Vec::new())
    }

    fn rearrangement(&mut self, node: &Node, x: Value, other: Option<Value>) -> Option<Value> {
        if let Some(part) = node.op_as::<Part>() {
            return Some(self.channels(x, part.start, part.length));
        }
        if let Some(&Join { axis, .. }) = node.op_as() {
            let Some(other) = other else {
                // Only padding joins a constant, which is zeros.
                let mut pads = [0; 8];
                pads[4 + AXES[axis]] = self.shape(node.inputs[1])[axis];
                let pads = self.graph.integers(&[8], &pads);
                return Some(self.graph.node("Pad", &[x], &[pads], Vec::new()));
            };
            return Some(self.graph.node("Concat", &[x, other], &[], vec![Attribute::one("axis", AXES[axis] as i64)]));
        }
        let &Transpose { sides: [down, across], run, .. } = node.op_as()?;
        let result = self.tape.spec(node.outputs[0]);
        let x = self.graph.transpose(x, &[0, 2, 3, 1]);
        let x = self.graph.reshape(x, &[result.elements() / (down * across * run), down, across, run]);
        let x = self.graph.transpose(x, &[0, 1, 3, 2, 4]);
        let x = self.graph.reshape(x, &result.shape[1..]);
        Some(self.graph.transpose(x, &[0, 3, 1, 2]))
    }

    fn attention(&mut self, node: &Node, qkv: Value, op: &WindowAttention) -> Option<Value> {
        let &[_, height, width, channels] = self.shape(node.outputs[0]) else { return None };
        let windows: Vec<_> = (0..op.windows()).map(|window| op.tokens(window)).collect();
        let pixels: Vec<usize> = windows.as_flattened().iter().map(|token| token.pixel).collect();
        let mut places = vec![0; pixels.len()];
        pixels.iter().enumerate().for_each(|(place, &pixel)| places[pixel] = place);
        let pixels = self.graph.integers(&[windows.len(), TOKENS], &pixels);
        // Each becomes `[N, heads, windows, tokens, depth]`, but the keys have the last two exchanged.
        let [queries, keys, values] = [0, 1, 2].map(|part| {
            let x = self.channels(qkv, part * channels, channels);
            let x = self.graph.reshape(x, &[op.heads, DEPTH, height * width]);
            let x = self.graph.node("Gather", &[x], std::slice::from_ref(&pixels), vec![Attribute::one("axis", 3)]);
            self.graph.transpose(x, if part == 1 { &[0, 1, 3, 2, 4] } else { &[0, 1, 3, 4, 2] })
        });
        let pairs = TOKENS * TOKENS;
        let place = |index: usize| offset(index % pairs / TOKENS, index % TOKENS) * op.heads + index / pairs;
        let biases = self.constant(node, 1, &[op.heads, 1, TOKENS, TOKENS], place)?;
        let masks: Vec<f32> =
            windows.iter().flat_map(|tokens| tokens.map(|query| tokens.map(|key| query.mask(key)))).flatten().collect();

        let graph = &mut *self.graph;
        let masks = graph.floats("masks", &[windows.len(), TOKENS, TOKENS], &masks);
        let scores = graph.plain("MatMul", &[queries, keys]);
        let scores = graph.with_number("Mul", scores, SCALE);
        let scores =
            [biases, masks].into_iter().fold(scores, |scores, term| graph.node("Add", &[scores], &[term], Vec::new()));
        let weights = graph.node("Softmax", &[scores], &[], vec![Attribute::one("axis", 4)]);
        let y = graph.plain("MatMul", &[weights, values]);
        let y = graph.transpose(y, &[0, 1, 4, 2, 3]);
        let y = graph.reshape(y, &[channels, height * width]);
        let places = graph.integers(&[height, width], &places);
        Some(graph.node("Gather", &[y], &[places], vec![Attribute::one("axis", 2)]))
    }
}
