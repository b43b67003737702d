//! A compiled tape. Its memory is reserved up front, and a replay allocates nothing.

mod arena;
mod compile;
mod derived;
mod describe;
mod fuse;
mod order;
mod plan;
mod rounded;
mod staging;
mod tuner;

pub use compile::lower;
pub(crate) use derived::SharedWeights;
pub use describe::StepInfo;
pub use fuse::fuse;
pub use tuner::retry_failed_tiles;

use super::device::{Buffer, HostBuffer, Sequence};
use super::error::{Result, require};
use super::tape::Value;
use super::tensor::Element;
use super::{DType, Device, Error, HostTensor, Spec, State, Tape, Tensor};
use derived::Derived;
use staging::{Ports, Staging};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

/// Where a program's tensors lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Tensors that are never alive together share memory.
    Arena,
    /// The same, but a replay on a card moves nothing to or from the host. It is for timing.
    Unstaged,
    /// For checks: each tensor is an allocation of its own, filled with NaN, so that sanitizers see overruns.
    Isolated,
}

#[derive(Clone)]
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

struct CompiledTape {
    sequence: Sequence,
    values: Vec<Value>,
    steps: Vec<StepInfo>,
    inputs: Ports,
    outputs: Ports,
    places: Vec<Place>,
    /// The places of the states that no step reads, such as filters that are only packed.
    idle: HashSet<usize>,
}

/// One or more tapes, compiled for a device over one arena.
pub struct Program {
    /// Only a card has it.
    staging: Option<Staging>,
    tapes: Vec<CompiledTape>,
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
        Self::with_tapes(device, vec![tape], Placement::Arena)
    }

    /// Compiles tapes that share one arena and their derived weights, such as one model at several batch sizes.
    pub fn with_tapes(device: &Device, tapes: Vec<Tape>, placement: Placement) -> Result<Self> {
        compile::compile(device, tuner::settle_all(device, tapes)?, placement, None)
    }

    /// Compiles tapes for a sibling of the device that holds the weights.
    pub(crate) fn sharing(device: &Device, tapes: Vec<Tape>, weights: &SharedWeights) -> Result<Self> {
        compile::compile(device, tuner::settle_all(device, tapes)?, Placement::Arena, Some(weights))
    }

    /// Chooses the tape that later calls refer to. The inputs and outputs of the others are lost.
    pub fn select(&mut self, tape: usize) -> Result<()> {
        require!(tape < self.tapes.len(), "select", "there is no tape {tape}");
        if std::mem::replace(&mut self.selected, tape) != tape
            && let Some(staging) = &mut self.staging
        {
            staging.forget_inputs();
        }
        Ok(())
    }

    /// Sets an input of the next replay. On CUDA the last one may still be running.
    pub fn write<T: Element>(&mut self, input: Tensor, values: &[T]) -> Result<()> {
        self.check_slice("write", input, values)?;
        self.write_bytes(input, bytemuck::cast_slice(values))
    }

    /// Sets the first bytes of an input to a part of `buffer`, which a card uploads from where it lies.
    ///
    /// # Safety
    /// The buffer was made for this program's device, and is neither written nor dropped until the next replay has ended.
    pub unsafe fn write_in_place(&mut self, input: Tensor, buffer: &HostBuffer, part: Range<usize>) -> Result<()> {
        let spec = self.spec(input)?;
        require!(part.len() <= spec.bytes(), "write", "{} bytes do not fit {spec:?}", part.len());
        let tape = &self.tapes[self.selected];
        let port = tape.inputs.find(input).ok_or_else(|| not_a_port("write", "input"))?;
        let Some(staging) = &mut self.staging else { return self.write_bytes(input, &buffer[part]) };
        staging.write_in_place(port, tape.places[input.id].address(), &buffer[part]);
        Ok(())
    }

    /// Sets an input from a tensor of the same type and shape.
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

    /// On the CPU, has the system map every page of the arena now, so that no replay waits for one. The arena's contents
    /// are lost.
    pub(crate) fn map_arena(&self) -> Result<()> {
        const PAGE_BYTES: usize = 4096;
        let arena = self.tapes[0].places.iter().find_map(|place| match place {
            Place::Buffer(arena, _) if !arena.device().is_cuda() => Some(arena),
            _ => None,
        });
        let Some(arena) = arena else { return Ok(()) };
        (0..arena.bytes()).step_by(PAGE_BYTES).try_for_each(|offset| arena.write(offset, &[0]))
    }

    /// For timing. Whole words are left at zero, since they may be indices.
    fn fill_inputs_with_noise(&self) -> Result<()> {
        let tape = &self.tapes[self.selected];
        for (value, place) in tape.values.iter().zip(&tape.places) {
            if value.is_input() && value.spec.dtype != DType::U32 {
                let (buffer, offset) = place.locate();
                buffer.fill_with_noise(offset, value.spec.bytes())?;
            }
        }
        Ok(())
    }

    fn replay<T>(&mut self, run: impl FnOnce(&mut Sequence) -> Result<T>) -> Result<T> {
        self.derived.refresh()?;
        if let Some(staging) = &mut self.staging {
            staging.hand_over()?;
        }
        // After a failure nobody will wait, so whatever was queued must let go of the inputs here.
        let result = run(&mut self.tapes[self.selected].sequence).inspect_err(|_| drop(self.wait()))?;
        self.written.iter().for_each(State::mark_written);
        self.derived.keep_up();
        Ok(result)
    }

    /// Returns once the last replay has finished with its inputs and has written its outputs.
    pub fn wait(&mut self) -> Result<()> {
        self.staging.as_mut().map_or(Ok(()), Staging::wait)
    }

    /// Whether the first of the [`Program::steps`] is an upload, and the last a download.
    pub fn has_transfers(&self) -> bool {
        self.staging.is_some()
    }

    /// Describes each step of the selected tape, in order.
    pub fn steps(&self) -> &[StepInfo] {
        &self.tapes[self.selected].steps
    }

    /// Copies out a tensor that was marked with [`Tape::output`], once the replay has finished.
    pub fn read<T: Element>(&mut self, output: Tensor, values: &mut [T]) -> Result<()> {
        self.check_slice("read", output, values)?;
        self.read_part(output, 0, values)
    }

    /// Copies out only the part of an output that starts at element `first`.
    pub fn read_part<T: Element>(&mut self, output: Tensor, first: usize, values: &mut [T]) -> Result<()> {
        let spec = self.spec(output)?;
        let fits = spec.dtype == T::DTYPE && first + values.len() <= spec.elements();
        require!(fits, "read", "{} values of {} from {first} are not in {spec:?}", values.len(), T::DTYPE);
        self.read_bytes(output, first * size_of::<T>(), bytemuck::cast_slice_mut(values))
    }

    /// Reads an output that is one f32.
    pub fn read_scalar(&mut self, output: Tensor) -> Result<f32> {
        let mut value = [0.0];
        self.read(output, &mut value)?;
        Ok(value[0])
    }

    /// Reads an output into a new tensor.
    pub fn read_host(&mut self, output: Tensor) -> Result<HostTensor> {
        let mut tensor = HostTensor::zeros(self.spec(output)?.clone());
        self.read_bytes(output, 0, tensor.bytes_mut())?;
        Ok(tensor)
    }

    /// The device memory that a replay uses: the arena, the states and the derived weights. On the CPU, filters that are
    /// only packed do not count, since a model from a file never loads them.
    pub fn memory_bytes(&self) -> usize {
        let mut bytes_by_address = HashMap::new();
        for tape in &self.tapes {
            for (id, place) in tape.places.iter().enumerate() {
                let (buffer, _) = place.locate();
                if buffer.device().is_cuda() || !tape.idle.contains(&id) {
                    bytes_by_address.insert(buffer.address(), buffer.bytes());
                }
            }
        }
        bytes_by_address.values().sum()
    }

    fn spec(&self, tensor: Tensor) -> Result<&Spec> {
        let values = &self.tapes[self.selected].values;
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
        let tape = &self.tapes[self.selected];
        let port = tape.inputs.find(input).ok_or_else(|| not_a_port("write", "input"))?;
        let (buffer, offset) = tape.places[input.id].locate();
        match &mut self.staging {
            Some(staging) => staging.write(&tape.inputs, port, buffer.address() + offset, bytes),
            None => buffer.write(offset, bytes),
        }
    }

    fn read_bytes(&mut self, output: Tensor, first: usize, bytes: &mut [u8]) -> Result<()> {
        let tape = &self.tapes[self.selected];
        let port = tape.outputs.find(output).ok_or_else(|| not_a_port("read", "output"))?;
        let (buffer, offset) = tape.places[output.id].locate();
        let Some(staging) = &mut self.staging else { return buffer.read(offset + first, bytes) };
        bytes.copy_from_slice(&staging.output(tape.outputs.range(port))?[first..][..bytes.len()]);
        Ok(())
    }
}

fn not_a_port(op: &'static str, kind: &str) -> Error {
    Error::Usage { op, problem: format!("the tensor is not an {kind}") }
}
