//! A compiled tape. Its memory is reserved up front, and a replay allocates nothing.

mod arena;
mod compile;
mod derived;
mod describe;
mod fuse;
mod order;
mod plan;
mod ports;
mod tuner;

pub use compile::lower;
pub(crate) use derived::SharedWeights;
pub use describe::StepInfo;
pub use fuse::fuse;
pub use tuner::retry_failed_tiles;

use super::device::cuda::{Slot, Staging};
use super::device::{Buffer, Sequence};
use super::error::{Result, require};
use super::tape::Value;
use super::tensor::Element;
use super::{DType, Device, Error, HostTensor, Spec, State, Tape, Tensor};
use derived::Derived;
use ports::Ports;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Clone, Copy)]
pub enum Placement {
    /// Tensors that are never alive together share memory.
    Arena,
    /// The same, without the pinned memory that inputs and outputs pass through. It is for timing.
    Unstaged,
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
    steps: Vec<StepInfo>,
    ports: Ports,
    places: Vec<Place>,
    /// The places of the states that no step reads, such as filters that are only packed.
    idle: HashSet<usize>,
}

pub struct Program {
    /// First, so that its copies end before the memory that they name is freed.
    staging: Option<Staging>,
    variants: Vec<Variant>,
    selected: usize,
    derived: Derived,
    written: Vec<State>,
}

impl SharedWeights {
    /// See [`SharedWeights::of_settled`].
    pub fn new(device: &Device, tape: Tape) -> Result<Self> {
        Self::of_settled(device, tuner::settle(device, tape)?)
    }
}

impl Program {
    pub fn new(device: &Device, tape: Tape) -> Result<Self> {
        Self::with_variants(device, vec![tape], Placement::Arena)
    }

    /// Compiles tapes that share one arena and their derived weights, such as one model at several batch sizes.
    pub fn with_variants(device: &Device, tapes: Vec<Tape>, placement: Placement) -> Result<Self> {
        compile::compile(device, tuner::settle_all(device, tapes)?, placement, None)
    }

    /// For a sibling of the device that holds the weights.
    pub(crate) fn sharing(device: &Device, tapes: Vec<Tape>, weights: &SharedWeights) -> Result<Self> {
        compile::compile(device, tuner::settle_all(device, tapes)?, Placement::Arena, Some(weights))
    }

    /// Chooses the tape that later calls refer to. The inputs and outputs of the others are lost.
    pub fn select(&mut self, variant: usize) -> Result<()> {
        require!(variant < self.variants.len(), "select", "there is no variant {variant}");
        if std::mem::replace(&mut self.selected, variant) != variant {
            self.staging.as_mut().map_or(Ok(()), Staging::reset)?;
        }
        Ok(())
    }

    /// Sets an input of the next replay. On CUDA, if the last one is still running, the upload overlaps it.
    pub fn write<T: Element>(&mut self, input: Tensor, values: &[T]) -> Result<()> {
        self.check_slice("write", input, values)?;
        self.write_bytes(input, bytemuck::cast_slice(values))
    }

    /// Sets only the first bytes of an input.
    pub fn write_start(&mut self, input: Tensor, bytes: &[u8]) -> Result<()> {
        let spec = self.spec(input)?;
        require!(bytes.len() <= spec.bytes(), "write", "{} bytes do not fit {spec:?}", bytes.len());
        self.write_bytes(input, bytes)
    }

    pub fn write_host(&mut self, input: Tensor, tensor: &HostTensor) -> Result<()> {
        let spec = self.spec(input)?;
        require!(spec == tensor.spec(), "write", "expected {spec:?}, found {:?}", tensor.spec());
        self.write_bytes(input, tensor.bytes())
    }

    /// Replays the program, after refreshing the derived weights if a state behind them has changed.
    /// On CUDA it returns once the work is queued.
    pub fn run(&mut self) -> Result<()> {
        self.replay(Sequence::run)
    }

    /// Replays the program to the end, and gives the seconds of each of its [`Program::steps`].
    pub fn run_timed(&mut self) -> Result<Vec<f64>> {
        self.replay(Sequence::run_timed)
    }

    /// On a card, the device's seconds for so many replays in a row.
    fn time_on_card(&mut self, replays: usize) -> Result<f64> {
        self.replay(|sequence| sequence.time_on_card(replays))
    }

    /// For timing. Whole words are left at zero, since they may be indices.
    fn fill_inputs_with_noise(&self) -> Result<()> {
        let variant = &self.variants[self.selected];
        for (value, place) in variant.values.iter().zip(&variant.places) {
            if value.is_input() && value.spec.dtype != DType::U32 {
                let (buffer, offset) = place.locate();
                buffer.fill_with_noise(offset, value.spec.bytes())?;
            }
        }
        Ok(())
    }

    fn replay<T>(&mut self, run: impl FnOnce(&mut Sequence) -> Result<T>) -> Result<T> {
        self.derived.refresh()?;
        self.staging.as_mut().map_or(Ok(()), Staging::hand_over)?;
        // After a failure nobody will read, so the staging memory is made idle here.
        let result = run(&mut self.variants[self.selected].sequence)
            .inspect_err(|_| drop(self.staging.as_mut().map(Staging::reset)))?;
        self.written.iter().for_each(State::mark_written);
        Ok(result)
    }

    pub fn steps(&self) -> &[StepInfo] {
        &self.variants[self.selected].steps
    }

    /// Copies out a tensor that was marked with [`Tape::output`], once the replay has finished.
    pub fn read<T: Element>(&mut self, output: Tensor, values: &mut [T]) -> Result<()> {
        self.check_slice("read", output, values)?;
        self.read_bytes(output, bytemuck::cast_slice_mut(values))
    }

    pub fn read_scalar(&mut self, output: Tensor) -> Result<f32> {
        let mut value = [0.0];
        self.read(output, &mut value)?;
        Ok(value[0])
    }

    pub fn read_host(&mut self, output: Tensor) -> Result<HostTensor> {
        let mut tensor = HostTensor::zeros(self.spec(output)?.clone());
        self.read_bytes(output, tensor.bytes_mut())?;
        Ok(tensor)
    }

    /// The device memory that a replay uses: the arena, the states and the derived weights. On the CPU, filters that are
    /// only packed do not count, since a model from a file never loads them.
    pub fn memory_bytes(&self) -> usize {
        let places = self.variants.iter().flat_map(|variant| {
            variant.places.iter().enumerate().map(|(id, place)| (place.locate().0, variant.idle.contains(&id)))
        });
        let buffers = places.filter(|(buffer, is_idle)| !is_idle || buffer.device().is_cuda()).map(|place| place.0);
        let landing =
            self.variants.iter().map(|variant| variant.ports.input_bytes()).max().filter(|_| self.staging.is_some());
        buffers.map(|buffer| (buffer.address(), buffer.bytes())).collect::<HashMap<_, _>>().values().sum::<usize>()
            + landing.unwrap_or(0)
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

    fn write_bytes(&mut self, input: Tensor, bytes: &[u8]) -> Result<()> {
        let variant = &self.variants[self.selected];
        let slot = variant.ports.input(input).ok_or_else(|| not_a_port("write", "input"))?;
        let (buffer, offset) = variant.places[input.id].locate();
        self.staging.as_mut().map_or_else(
            || buffer.write(offset, bytes),
            |staging| staging.write(Slot { bytes: bytes.len(), ..slot }, bytes),
        )
    }

    fn read_bytes(&mut self, output: Tensor, bytes: &mut [u8]) -> Result<()> {
        let variant = &self.variants[self.selected];
        let slot = variant.ports.output(output).ok_or_else(|| not_a_port("read", "output"))?;
        let (buffer, offset) = variant.places[output.id].locate();
        match &mut self.staging {
            Some(staging) => staging.read(variant.ports.outputs(), slot, bytes),
            None => buffer.read(offset, bytes),
        }
    }
}

fn not_a_port(op: &'static str, kind: &str) -> Error {
    Error::Usage { op, problem: format!("the tensor is not an {kind}") }
}
