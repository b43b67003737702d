//! Adds nodes and constants to a graph.

use super::proto::{self, Attribute, Graph, Node, Tensor};
use std::collections::HashMap;

pub const INPUT: &str = "images";

/// A tensor of the graph, by its place among the nodes.
#[derive(Clone, Copy)]
pub struct Value(Option<usize>);

impl Value {
    pub const INPUT: Self = Self(None);
}

pub struct Builder {
    pub graph: Graph,
    /// The head's tensors that no node has taken yet, with their shapes.
    pub weights: HashMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Builder {
    pub fn name(&self, value: Value) -> String {
        value.0.map_or(INPUT.into(), |node| self.graph.nodes[node].outputs[0].clone())
    }

    pub fn node(
        &mut self,
        operator: &str,
        values: &[Value],
        constants: &[String],
        attributes: Vec<Attribute>,
    ) -> Value {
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

    pub fn plain(&mut self, operator: &str, values: &[Value]) -> Value {
        self.node(operator, values, &[], Vec::new())
    }

    pub fn constant(&mut self, name: String, shape: &[usize], element_type: i32, bytes: &[u8]) -> String {
        let sides = shape.iter().map(|&side| side as i64).collect();
        self.graph.initializers.push(Tensor { sides, element_type, name: name.clone(), bytes: bytes.into() });
        name
    }

    /// A constant whose name is made its own.
    pub fn floats(&mut self, name: &str, shape: &[usize], values: &[f32]) -> String {
        self.constant(
            format!("{name}_{}", self.graph.initializers.len()),
            shape,
            proto::FLOAT,
            bytemuck::cast_slice(values),
        )
    }

    pub fn integers(&mut self, shape: &[usize], values: &[usize]) -> String {
        let values: Vec<i64> = values.iter().map(|&value| value as i64).collect();
        self.constant(
            format!("integers_{}", self.graph.initializers.len()),
            shape,
            proto::INT64,
            bytemuck::cast_slice(&values),
        )
    }

    /// An operator on `x` and one number.
    pub fn with_number(&mut self, operator: &str, x: Value, number: f32) -> Value {
        let number = self.floats("number", &[1], &[number]);
        self.node(operator, &[x], &[number], Vec::new())
    }

    /// The batch stays first.
    pub fn reshape(&mut self, x: Value, sides: &[usize]) -> Value {
        let shape = self.integers(&[1 + sides.len()], &[&[0], sides].concat());
        self.node("Reshape", &[x], &[shape], Vec::new())
    }

    pub fn transpose(&mut self, x: Value, axes: &[usize]) -> Value {
        self.node("Transpose", &[x], &[], vec![Attribute::list("perm", axes)])
    }

    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Value {
        self.node("ReduceMean", &[x], &[], vec![Attribute::list("axes", axes)])
    }

    /// `x · sigmoid(logits)`
    pub fn gate(&mut self, x: Value, logits: Value) -> Value {
        let gates = self.plain("Sigmoid", &[logits]);
        self.plain("Mul", &[x, gates])
    }
}
