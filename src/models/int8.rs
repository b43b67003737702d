//! What makes a model an int8 one. Its backbone's blocks then compute in bytes; the stem and the head stay in floats.

use crate::engine::ops::conv::Conv;
use crate::engine::ops::conv::quantized::{Quantization, QuantizedLayer};
use crate::engine::ops::norm::FrozenNorm;
use crate::engine::ops::pool::MaxPool;
use crate::engine::tape::Node;
use crate::engine::{self, State, Tape, Tensor};
use std::collections::{BTreeMap, HashMap, HashSet};

/// What model files call the stem's result, with a pool or without.
pub const STEM: &str = "backbone.maxpool";

/// The value of one level of each layer's output, by the layer's name.
pub type ActivationScales = BTreeMap<String, f32>;

/// The scales of an int8 model's weights and activations.
pub struct Int8 {
    pub(super) activation_scales: ActivationScales,
    /// By layer, a scale for each filter. The model's weights are whole multiples of them.
    pub(super) weight_scales: BTreeMap<String, State>,
}

/// A tensor that an int8 model holds as bytes.
pub struct QuantizedLayerOutput {
    pub layer: String,
    pub tensor: Tensor,
    pub signed: bool,
}

impl Int8 {
    pub(super) fn quantization(&self, layer: &str, signed: bool) -> engine::Result<Quantization> {
        let scale = self.activation_scales.get(layer).copied().filter(|scale| scale.is_normal() && *scale > 0.0);
        let problem =
            || engine::Error::Usage { op: "int8", problem: format!("{layer} needs an activation scale above zero") };
        scale.map(|scale| Quantization { scale, signed }).ok_or_else(problem)
    }
}

/// A convolution and its frozen norm, as a tape has them.
struct Layer {
    name: String,
    input: Tensor,
    weights: [Tensor; 3],
    stride: usize,
    padding: usize,
    residual: Option<Tensor>,
    output: Tensor,
    is_rectified: bool,
}

impl Layer {
    fn of(nodes: &[Node]) -> Option<Self> {
        let [conv, norm] = nodes else { return None };
        let geometry = conv.op_as::<Conv>()?.geometry;
        let epilogue = norm.op_as::<FrozenNorm>().filter(|_| norm.inputs[0] == conv.outputs[0])?.0.epilogue;
        Some(Self {
            name: conv.layer.to_string(),
            input: conv.inputs[0],
            weights: [conv.inputs[1], norm.inputs[1], norm.inputs[2]],
            stride: geometry.stride,
            padding: geometry.padding,
            residual: norm.inputs.get(3).copied(),
            output: norm.outputs[0],
            is_rectified: epilogue.relu,
        })
    }
}

/// What follows a backbone's stem on a tape.
pub struct Blocks {
    stem: Tensor,
    /// The place of their first node.
    start: usize,
    layers: Vec<Layer>,
}

impl Blocks {
    /// Of the backbone whose nodes run from `first` to the tape's end. It is `None` unless all of it can run in bytes, which
    /// takes nothing but convolutions with batch norms, each reading what ReLU has left.
    pub fn of(tape: &Tape, first: usize) -> Option<Self> {
        let nodes = tape.nodes();
        Layer::of(nodes.get(first..first + 2)?).filter(|stem| stem.is_rectified)?;
        let start = first + 2 + usize::from(nodes.get(first + 2)?.op_as::<MaxPool>().is_some());
        let stem = nodes[start - 1].outputs[0];
        let layers: Vec<Layer> = nodes[start..].chunks(2).map(Layer::of).collect::<Option<_>>()?;
        let rectified = layers.iter().filter(|layer| layer.is_rectified).map(|layer| layer.output.id);
        let rectified: HashSet<usize> = rectified.chain([stem.id]).collect();
        layers.iter().all(|layer| rectified.contains(&layer.input.id)).then_some(Self { stem, start, layers })
    }

    /// The tensors that become bytes.
    pub fn activations(&self) -> Vec<QuantizedLayerOutput> {
        let stem = QuantizedLayerOutput { layer: STEM.into(), tensor: self.stem, signed: false };
        let output = |layer: &Layer| QuantizedLayerOutput {
            layer: layer.name.clone(),
            tensor: layer.output,
            signed: !layer.is_rectified,
        };
        [stem].into_iter().chain(self.layers.iter().map(output)).collect()
    }

    /// Each layer's name and filter.
    pub fn filters<'a>(&'a self, tape: &'a Tape) -> impl Iterator<Item = (&'a str, &'a State)> {
        self.layers.iter().filter_map(|layer| Some((&layer.name[..], tape.values[layer.weights[0].id].state()?)))
    }

    /// Records them again in bytes, in place of their nodes. The trunk that it returns has the stem's type.
    pub fn record_in_bytes(self, tape: &mut Tape, int8: &Int8) -> engine::Result<Tensor> {
        tape.nodes.truncate(self.start);
        let mut last = tape.layer(STEM).quantize(self.stem, int8.quantization(STEM, false)?)?;
        let mut in_bytes = HashMap::from([(self.stem.id, last)]);
        for Layer {
            name,
            input,
            weights: [filter, affine, running],
            stride,
            padding,
            residual,
            output,
            is_rectified,
        } in self.layers
        {
            let scales = tape.layer(&name).state(&int8.weight_scales[&name]);
            let layer = QuantizedLayer { filter, scales, norm: [affine, running], stride, padding };
            let residual = residual.map(|residual| in_bytes[&residual.id]);
            last =
                tape.quantized_conv(in_bytes[&input.id], &layer, residual, int8.quantization(&name, !is_rectified)?)?;
            in_bytes.insert(output.id, last);
        }
        tape.dequantize(last, tape.spec(self.stem).dtype)
    }
}
