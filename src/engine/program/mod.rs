//! A compiled tape. Its memory is reserved up front, and a replay allocates nothing.

mod arena;
mod compile;
mod fuse;

pub use compile::lower;
pub use fuse::fuse;

use super::device::{Buffer, Sequence};
use super::error::{Result, require};
use super::tape::{Source, Value};
use super::tensor::Element;
use super::{Device, HostTensor, Spec, State, Tape, Tensor};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub enum Placement {
    /// Tensors that are never alive together share memory.
    Arena,
    /// For checks: each tensor is an allocation of its own, filled with NaN, so that sanitizers see overruns.
    Isolated,
}

enum Place {
    State(State),
    Buffer(Arc<Buffer>, usize),
}

impl Place {
    fn locate(&self) -> (&Buffer, usize) {
        match self {
            Self::State(state) => (state.buffer(), 0),
            Self::Buffer(buffer, offset) => (buffer, *offset),
        }
    }

    fn address(&self) -> usize {
        let (buffer, offset) = self.locate();
        buffer.address() + offset
    }
}

struct Variant {
    sequence: Sequence,
    values: Vec<Value>,
    outputs: Vec<Tensor>,
    places: Vec<Place>,
}

pub struct Program {
    variants: Vec<Variant>,
    selected: usize,
    /// Recomputes the derived weights.
    derive: Sequence,
    derived_from: Vec<State>,
    derived_version: Option<u64>,
    written: Vec<State>,
    buffers: Vec<Arc<Buffer>>,
}

impl Program {
    pub fn new(device: &Device, tape: Tape) -> Result<Self> {
        Self::with_variants(device, vec![tape], Placement::Arena)
    }

    /// Compiles tapes that share one arena and their derived weights, such as one model at several batch sizes.
    pub fn with_variants(device: &Device, tapes: Vec<Tape>, placement: Placement) -> Result<Self> {
        compile::compile(device, tapes, placement)
    }

    /// Chooses the tape that later calls refer to. The inputs and outputs of the others are lost.
    pub fn select(&mut self, variant: usize) -> Result<()> {
        require!(variant < self.variants.len(), "select", "there is no variant {variant}");
        self.selected = variant;
        Ok(())
    }

    pub fn write<T: Element>(&mut self, input: Tensor, values: &[T]) -> Result<()> {
        self.check_slice("write", input, values)?;
        self.write_bytes(input, bytemuck::cast_slice(values))
    }

    pub fn write_host(&mut self, input: Tensor, tensor: &HostTensor) -> Result<()> {
        let spec = self.spec(input)?;
        require!(spec == tensor.spec(), "write", "expected {spec:?}, found {:?}", tensor.spec());
        self.write_bytes(input, tensor.bytes())
    }

    /// Replays the program, after refreshing the derived weights if a state behind them has changed.
    pub fn run(&mut self) -> Result<()> {
        let version = Some(self.derived_from.iter().map(State::version).sum());
        if version != self.derived_version {
            self.derive.run()?;
            self.derived_version = version;
        }
        self.variants[self.selected].sequence.run()?;
        self.written.iter().for_each(State::mark_written);
        Ok(())
    }

    /// Copies out a tensor that was marked with [`Tape::output`], once the replay has finished.
    pub fn read<T: Element>(&self, output: Tensor, values: &mut [T]) -> Result<()> {
        self.check_slice("read", output, values)?;
        self.read_bytes(output, bytemuck::cast_slice_mut(values))
    }

    pub fn read_scalar(&self, output: Tensor) -> Result<f32> {
        let mut value = [0.0];
        self.read(output, &mut value)?;
        Ok(value[0])
    }

    pub fn read_host(&self, output: Tensor) -> Result<HostTensor> {
        let mut tensor = HostTensor::zeros(self.spec(output)?.clone());
        self.read_bytes(output, tensor.bytes_mut())?;
        Ok(tensor)
    }

    /// The device memory that a replay uses: the arena, the states and the derived weights.
    pub fn memory_bytes(&self) -> usize {
        let places = self.variants.iter().flat_map(|variant| &variant.places).map(|place| place.locate().0);
        let buffers = places.chain(self.buffers.iter().map(|buffer| &**buffer));
        buffers.map(|buffer| (buffer.address(), buffer.bytes())).collect::<HashMap<_, _>>().values().sum()
    }

    fn spec(&self, tensor: Tensor) -> Result<&Spec> {
        let values = &self.variants[self.selected].values;
        require!(tensor.id < values.len(), "program", "the tensor is from another tape");
        Ok(&values[tensor.id].spec)
    }

    fn check_slice<T: Element>(&self, op: &'static str, tensor: Tensor, values: &[T]) -> Result<()> {
        let spec = self.spec(tensor)?;
        let fits = spec.dtype == T::DTYPE && spec.elements() == values.len();
        require!(fits, op, "{} values of {} do not match {spec:?}", values.len(), T::DTYPE);
        Ok(())
    }

    fn write_bytes(&self, input: Tensor, bytes: &[u8]) -> Result<()> {
        let variant = &self.variants[self.selected];
        require!(matches!(variant.values[input.id].source, Source::Input), "write", "the tensor is not an input");
        let (buffer, offset) = variant.places[input.id].locate();
        buffer.write(offset, bytes)
    }

    fn read_bytes(&self, output: Tensor, bytes: &mut [u8]) -> Result<()> {
        let variant = &self.variants[self.selected];
        require!(variant.outputs.iter().any(|kept| kept.id == output.id), "read", "the tensor is not an output");
        let (buffer, offset) = variant.places[output.id].locate();
        buffer.read(offset, bytes)
    }
}
