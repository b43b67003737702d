//! The classifier as an ONNX graph in f32, from normalised NCHW images to logits, as `c2net_torch.py` computes it.

mod proto;

use super::{Architecture, Classifier, HeadKind, NORMALISATION};
use crate::Result;
use prost::Message;
use proto::{Attribute, Entry, Graph, Node, OperatorSet, Port, Tensor};
use serde_json::json;
use std::collections::HashMap;

const INPUT: &str = "images";
const OUTPUT: &str = "logits";

/// A tensor of the graph, by its place among the nodes.
#[derive(Clone, Copy)]
struct Value(Option<usize>);

struct Builder {
    graph: Graph,
    /// Those that no node has taken yet, with their shapes.
    weights: HashMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Builder {
    fn name(&self, value: Value) -> String {
        value.0.map_or(INPUT.into(), |node| self.graph.nodes[node].outputs[0].clone())
    }

    fn node(&mut self, operator: &str, values: &[Value], constants: &[String], attributes: Vec<Attribute>) -> Value {
        let index = self.graph.nodes.len();
        let inputs = values.iter().map(|&value| self.name(value)).chain(constants.iter().cloned()).collect();
        let name = format!("{operator}_{index}");
        self.graph.nodes.push(Node {
            inputs,
            outputs: vec![name.clone()],
            name,
            operator: operator.into(),
            attributes,
        });
        Value(Some(index))
    }

    fn plain(&mut self, operator: &str, values: &[Value]) -> Value {
        self.node(operator, values, &[], Vec::new())
    }

    fn constant(&mut self, name: String, shape: &[usize], element_type: i32, bytes: &[u8]) -> String {
        let sides = shape.iter().map(|&side| side as i64).collect();
        self.graph.initializers.push(Tensor { sides, element_type, name: name.clone(), bytes: bytes.into() });
        name
    }

    /// The tensors `<layer>.<part>` that exist.
    fn parameters(&mut self, layer: &str, parts: &[&str]) -> Vec<String> {
        let take = |part: &&str| {
            let (name, (shape, values)) = self.weights.remove_entry(&format!("{layer}.{part}"))?;
            Some(self.constant(name, &shape, proto::FLOAT, bytemuck::cast_slice(&values)))
        };
        parts.iter().filter_map(take).collect()
    }

    /// The batch stays first.
    fn reshape(&mut self, x: Value, sides: &[usize]) -> Value {
        let shape: Vec<i64> = std::iter::once(0).chain(sides.iter().map(|&side| side as i64)).collect();
        let shape = self.constant(
            format!("shape_{}", self.graph.nodes.len()),
            &[shape.len()],
            proto::INT64,
            bytemuck::cast_slice(&shape),
        );
        self.node("Reshape", &[x], &[shape], Vec::new())
    }

    fn mean(&mut self, x: Value, axes: &[usize]) -> Value {
        self.node("ReduceMean", &[x], &[], vec![Attribute::list("axes", axes)])
    }

    /// A one-dimensional filter runs down the rows if its layer is named for them, and else across the columns.
    fn conv(&mut self, layer: &str, x: Value, stride: usize) -> Value {
        let (shape, _) =
            self.weights.get_mut(&format!("{layer}.weight")).expect("the model has every layer that is exported");
        if shape.len() == 3 {
            shape.insert(if layer.contains(".row") { 3 } else { 2 }, 1);
        }
        let kernel = [shape[2], shape[3]];
        let constants = self.parameters(layer, &["weight", "bias"]);
        let pads = Attribute::list("pads", &kernel.map(|side| side / 2).repeat(2));
        self.node(
            "Conv",
            &[x],
            &constants,
            vec![Attribute::list("kernel_shape", &kernel), pads, Attribute::list("strides", &[stride; 2])],
        )
    }

    /// ONNX's default epsilon is ours.
    fn norm(&mut self, layer: &str, x: Value) -> Value {
        let constants = self.parameters(layer, &["weight", "bias", "running_mean", "running_var"]);
        self.node("BatchNormalization", &[x], &constants, Vec::new())
    }

    fn conv_and_norm(&mut self, [conv, norm]: [&str; 2], x: Value, stride: usize) -> Value {
        let convolved = self.conv(conv, x, stride);
        self.norm(norm, convolved)
    }

    fn backbone(&mut self, model: &Classifier) -> Result<Value> {
        let ([conv, norm], stride) = model.backbone.stem().layers();
        let stem = self.conv_and_norm([conv, norm], Value(None), stride);
        let window = [("kernel_shape", &[3, 3][..]), ("strides", &[2, 2]), ("pads", &[1; 4])]
            .map(|(name, values)| Attribute::list(name, values));
        let stem = self.plain("Relu", &[stem]);
        let pooled = self.node("MaxPool", &[stem], &[], window.into());
        Ok(model.backbone.blocks(pooled, |unit, x, residual, relu| {
            let y = self.conv_and_norm(unit.layers().0, x, unit.layers().1);
            let y = residual.map_or(y, |residual| self.plain("Add", &[y, residual]));
            Ok(if relu { self.plain("Relu", &[y]) } else { y })
        })?)
    }

    /// `x · sigmoid(logits)`
    fn gate(&mut self, x: Value, logits: Value) -> Value {
        let gates = self.plain("Sigmoid", &[logits]);
        self.plain("Mul", &[x, gates])
    }

    fn attention(&mut self, trunk: Value, [side, maps]: [usize; 2]) -> Value {
        let scores = self.conv_and_norm(["attend", "attend_bn"], trunk, 1);
        let scores = self.reshape(scores, &[maps, side * side]);
        let shares = self.node("Softmax", &[scores], &[], vec![Attribute::one("axis", 2)]);
        let positions = self.constant("positions".into(), &[1], proto::FLOAT, &((side * side) as f32).to_le_bytes());
        let shares = self.reshape(shares, &[maps, side, side]);
        let x = self.node("Mul", &[shares], &[positions], Vec::new());
        let strips = [("strip.row", 3), ("strip.col", 2)].map(|(layer, axis)| {
            let means = self.mean(x, &[axis]);
            self.conv(layer, means, 1)
        });
        let hidden = self.plain("Add", &strips);
        let hidden = self.plain("Relu", &[hidden]);
        let logits = self.conv("strip.fuse", hidden, 1);
        self.gate(x, logits)
    }

    fn refined(&mut self, trunk: Value, [side, maps]: [usize; 2], width: usize) -> Value {
        let attention = self.attention(trunk, [side, maps]);
        let features = self.conv_and_norm(["reduce", "reduce_bn"], trunk, 1);
        let factors =
            [self.reshape(features, &[maps, width, side * side]), self.reshape(attention, &[maps, 1, side * side])];
        let x = self.plain("Mul", &factors);
        let x = self.reshape(x, &[maps * width, side, side]);
        let [rows, columns, channels] = [("frm.row", 3), ("frm.col", 2), ("frm.chan", 1)].map(|(branch, axis)| {
            let means = self.mean(x, &[axis]);
            let hidden = self.conv(&format!("{branch}1"), means, 1);
            let hidden = self.plain("Relu", &[hidden]);
            self.conv(&format!("{branch}2"), hidden, 1)
        });
        let strips = self.plain("Add", &[rows, columns]);
        let logits = self.plain("Add", &[strips, channels]);
        self.gate(x, logits)
    }
}

fn metadata(architecture: &Architecture) -> Vec<Entry> {
    let entries = [
        ("labels", json!(architecture.labels())),
        ("classes", json!(architecture.classes)),
        ("mean", json!(NORMALISATION.mean.map(|value| (1e3 * f64::from(value)).round() / 1e3))),
        ("std", json!(NORMALISATION.deviation.map(|value| (1e3 * f64::from(value)).round() / 1e3))),
        ("c2net", json!(architecture)),
    ];
    entries.map(|(key, value)| Entry { key: key.into(), value: value.to_string() }).into()
}

impl Classifier {
    /// The bytes of an ONNX file, in operator set 13. An int8 model's weights are written as f32.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        let architecture = &self.architecture;
        let mut weights = HashMap::new();
        for parameter in self.parameters.iter() {
            let pieces = parameter.to_pieces(&parameter.state.to_vec()?);
            weights
                .extend(pieces.into_iter().map(|(piece, values)| (piece.name.clone(), (piece.shape.clone(), values))));
        }
        let graph = Graph {
            name: "c2net".into(),
            inputs: vec![Port::batch_of(INPUT, &[3, architecture.size, architecture.size])],
            outputs: vec![Port::batch_of(OUTPUT, &[architecture.classes.len()])],
            ..Graph::default()
        };
        let mut builder = Builder { graph, weights };
        let is_linear = architecture.head == HeadKind::Linear;
        let trunk = builder.backbone(self)?;
        let features =
            if is_linear { trunk } else { builder.refined(trunk, self.attention_shape(), architecture.width) };
        let pooled = builder.plain("GlobalAveragePool", &[features]);
        let embedding = if is_linear { pooled } else { builder.norm("neck", pooled) };
        let embedding = builder.plain("Flatten", &[embedding]);
        let fc = builder.parameters("fc", &["weight", "bias"]);
        builder.node("Gemm", &[embedding], &fc, vec![Attribute::one("transB", 1)]);
        builder.graph.nodes.last_mut().into_iter().for_each(|last| last.outputs = vec![OUTPUT.into()]);
        let model = proto::Model {
            ir_version: 7,
            producer_name: "c2net".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(builder.graph),
            operator_sets: vec![OperatorSet { version: 13 }],
            metadata: metadata(architecture),
        };
        Ok(model.encode_to_vec())
    }
}
