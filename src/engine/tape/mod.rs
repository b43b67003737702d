//! Recording. Calling an op on a [`Tape`] checks shapes and returns a handle; nothing runs.

mod backward;
mod lower;
mod op;
mod verdict;

pub use backward::Backward;
pub use lower::{Lower, Lowering, Step, Target};
pub use op::{Domain, Op, Reference, Values, formula, table, values_of};
pub use verdict::{Tolerance, Verdict};

use super::error::{Result, require};
use super::{DType, Spec, State};
use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

/// A handle to a value on the tape that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub(crate) id: usize,
    detached: bool,
}

impl Tensor {
    pub(crate) fn at(id: usize) -> Self {
        Self { id, detached: false }
    }

    /// The same value, through which no gradient flows.
    pub fn detach(self) -> Self {
        Self { detached: true, ..self }
    }
}

/// Where a tensor's contents come from.
#[derive(Clone)]
pub enum Source {
    /// Written by the host between replays.
    Input,
    State(State),
    Computed,
}

/// What a tape knows of one tensor.
#[derive(Clone)]
pub struct Value {
    pub spec: Spec,
    pub source: Source,
}

impl Value {
    pub fn state(&self) -> Option<&State> {
        if let Source::State(state) = &self.source { Some(state) } else { None }
    }

    pub fn is_input(&self) -> bool {
        matches!(self.source, Source::Input)
    }
}

/// One call of an op.
#[derive(Clone)]
pub struct Node {
    pub op: Arc<dyn Op>,
    pub layer: Arc<str>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

impl Node {
    /// The op, if it is of this type.
    pub fn op_as<O: Op>(&self) -> Option<&O> {
        (&*self.op as &dyn Any).downcast_ref()
    }

    /// The inputs that the op overwrites.
    pub fn updated(&self) -> impl Iterator<Item = Tensor> {
        self.inputs.iter().enumerate().filter(|&(index, _)| self.op.updates(index)).map(|(_, &tensor)| tensor)
    }
}

/// A list of ops and their tensors, in the order of their calls.
#[derive(Clone, Default)]
pub struct Tape {
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Tensor>,
    states: HashMap<usize, Tensor>,
    layer: Arc<str>,
}

impl Tape {
    pub fn new() -> Self {
        Self::default()
    }

    /// A tensor that the host writes before a replay.
    pub fn input(&mut self, spec: Spec) -> Tensor {
        self.value(spec, Source::Input)
    }

    /// The handle of `state`, which is the same however often it is asked for.
    pub fn state(&mut self, state: &State) -> Tensor {
        if let Some(&tensor) = self.states.get(&state.id()) {
            return tensor;
        }
        let tensor = self.value(state.spec().clone(), Source::State(state.clone()));
        self.states.insert(state.id(), tensor);
        tensor
    }

    /// Keeps `tensor` for the host to read after a replay.
    pub fn output(&mut self, tensor: Tensor) -> Tensor {
        self.outputs.push(tensor);
        tensor
    }

    /// Names the ops that follow, for profiles.
    pub fn layer(&mut self, name: &str) -> &mut Self {
        self.layer = name.into();
        self
    }

    pub fn spec(&self, tensor: Tensor) -> &Spec {
        &self.values[tensor.id].spec
    }

    /// How many times each value is read, by an op or by the host.
    pub(crate) fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.values.len()];
        for tensor in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            readers[tensor.id] += 1;
        }
        readers
    }

    /// The values that the first op to read `tensor` takes there.
    pub(crate) fn domain_of(&self, tensor: Tensor) -> Domain {
        let reads =
            |node: &Node| node.inputs.iter().position(|input| input.id == tensor.id).map(|at| node.op.domain(at));
        self.nodes.iter().find_map(reads).unwrap_or(Domain::Signed(1.0))
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    fn value(&mut self, spec: Spec, source: Source) -> Tensor {
        self.values.push(Value { spec, source });
        Tensor::at(self.values.len() - 1)
    }

    /// Records a call whose shapes have been checked.
    pub(crate) fn push<const N: usize>(&mut self, op: impl Op, inputs: &[Tensor], outputs: [Spec; N]) -> [Tensor; N] {
        let outputs = self.push_shared(Arc::new(op), inputs, outputs.into());
        std::array::from_fn(|index| outputs[index])
    }

    pub(crate) fn push_shared(&mut self, op: Arc<dyn Op>, inputs: &[Tensor], outputs: Vec<Spec>) -> Vec<Tensor> {
        let outputs: Vec<_> = outputs.into_iter().map(|spec| self.value(spec, Source::Computed)).collect();
        self.nodes.push(Node { op, layer: self.layer.clone(), inputs: inputs.to_vec(), outputs: outputs.clone() });
        outputs
    }

    /// The sides of a tensor that must have `N` axes, none of them empty.
    pub(crate) fn dims<const N: usize>(&self, op: &'static str, tensor: Tensor) -> Result<[usize; N]> {
        let spec = self.spec(tensor);
        require!(spec.shape.len() == N && spec.elements() > 0, op, "expected {N} axes, found {spec:?}");
        Ok(std::array::from_fn(|axis| spec.shape[axis]))
    }

    pub(crate) fn expect(&self, op: &'static str, tensor: Tensor, expected: &Spec) -> Result<()> {
        require!(self.spec(tensor) == expected, op, "expected {expected:?}, found {:?}", self.spec(tensor));
        Ok(())
    }

    /// The type of a tensor that must hold floating-point values.
    pub(crate) fn float_type(&self, op: &'static str, tensor: Tensor) -> Result<DType> {
        let spec = self.spec(tensor);
        require!(spec.dtype.is_float() && spec.elements() > 0, op, "expected floats, found {spec:?}");
        Ok(spec.dtype)
    }

    /// The sides of an f32 tensor that must have `N` axes.
    pub(crate) fn f32_dims<const N: usize>(&self, op: &'static str, tensor: Tensor) -> Result<[usize; N]> {
        let dims = self.dims(op, tensor)?;
        self.expect(op, tensor, &Spec::f32(&dims))?;
        Ok(dims)
    }
}
