//! The classifier as an ONNX graph in f32, from normalised NCHW images to logits, as `c2net_torch.py` computes it.

mod builder;
mod head;
mod proto;
mod trunk;

use super::{Architecture, BACKBONE_PREFIX, Classifier, HeadKind, Pass};
use crate::Result;
use crate::engine::{Spec, Tape};
use builder::{Builder, INPUT};
use prost::Message;
use proto::{Attribute, Entry, Graph, OperatorSet, Port};
use serde_json::json;
use std::collections::HashMap;

const OUTPUT: &str = "logits";

fn metadata(architecture: &Architecture) -> Vec<Entry> {
    let normalisation = architecture.backbone.definition().normalisation;
    let entries = [
        ("labels", json!(architecture.labels())),
        ("classes", json!(architecture.classes)),
        ("mean", json!(normalisation.mean.map(|value| (1e3 * f64::from(value)).round() / 1e3))),
        ("std", json!(normalisation.deviation.map(|value| (1e3 * f64::from(value)).round() / 1e3))),
        ("c2net", json!(architecture)),
    ];
    entries.map(|(key, value)| Entry { key: key.into(), value: value.to_string() }).into()
}

impl Classifier {
    /// The bytes of an ONNX file, in operator set 13. An int8 model's weights are written as f32.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        let architecture = &self.architecture;
        let mut weights = HashMap::new();
        for parameter in self.parameters.iter().filter(|parameter| !parameter.name().starts_with(BACKBONE_PREFIX)) {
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
        let mut tape = Tape::new();
        let images = tape.input(Spec::f32(&[1, architecture.size, architecture.size, 3]));
        let trunk = self.backbone.trunk(&mut Pass::inference(&mut tape), images)?;
        let trunk = trunk::translate(&mut builder, &tape, trunk)?;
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
