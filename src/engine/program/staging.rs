//! How a program's inputs reach a card, and its outputs come back.
//!
//! Both cross the bus inside the program's graph, by `kernels/transfer.cu`, so a replay is one call to the driver. The
//! host writes an input into pinned memory and notes it in a list, which the graph's first kernel reads. The last kernel
//! copies every output to pinned memory. Inputs alternate between two buffers, so the next can be written during a replay.

use crate::engine::device::cpu::{Call, OnCpu};
use crate::engine::device::cuda::{Arg, Grid, LaunchPlan, OnCuda, Variant, arguments};
use crate::engine::device::{Cost, HostBuffer};
use crate::engine::tape::{Step, Value};
use crate::engine::{Device, Result, Tensor};
use std::ops::Range;
use std::sync::Arc;

/// So many blocks keep several times as many bytes in flight as the bus needs.
const MOST_BLOCKS: usize = 32;
const BYTES_IN_A_BLOCK: usize = 256 * 16;

/// Tensors that cross in one direction, each with its bytes in a staging buffer.
pub(super) struct Ports(Vec<(Tensor, Range<usize>)>);

impl Ports {
    pub fn inputs(values: &[Value]) -> Self {
        Self::of(values, (0..values.len()).filter(|&id| values[id].is_input()).map(Tensor::at))
    }

    pub fn of(values: &[Value], tensors: impl Iterator<Item = Tensor>) -> Self {
        let mut ports = Self(Vec::new());
        for tensor in tensors {
            let start = ports.bytes();
            ports.0.push((tensor, start..start + values[tensor.id].spec.bytes()));
        }
        ports
    }

    /// The size of a staging buffer that holds them all.
    fn bytes(&self) -> usize {
        self.0.last().map_or(0, |(_, range)| range.end.next_multiple_of(256))
    }

    /// The place of `tensor` among them.
    pub fn find(&self, tensor: Tensor) -> Option<usize> {
        self.0.iter().position(|(port, _)| port.id == tensor.id)
    }

    pub fn range(&self, port: usize) -> Range<usize> {
        self.0[port].1.clone()
    }

    fn tensors(&self) -> Vec<Tensor> {
        self.0.iter().map(|(tensor, _)| *tensor).collect()
    }

    fn grid(&self) -> Grid {
        let longest = self.0.iter().map(|(_, range)| range.len()).max().unwrap_or(0);
        Grid::blocks(longest.div_ceil(BYTES_IN_A_BLOCK).clamp(1, MOST_BLOCKS)).times(self.0.len())
    }
}

/// A `Segment` of `kernels/transfer.cu`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
struct Segment {
    source: u64,
    target: u64,
    bytes: u64,
}

pub(super) struct Staging {
    device: Device,
    /// The list that the upload reads, with a segment for each input.
    list: HostBuffer,
    /// What the next replay will upload.
    pending: Vec<Segment>,
    /// They are made at the first write, since a program that is given its inputs in place needs neither.
    inputs: Option<[HostBuffer; 2]>,
    input_bytes: usize,
    /// The one of the two that no replay is reading.
    free: usize,
    outputs: HostBuffer,
    running: bool,
}

impl Staging {
    /// Makes room for any one of these pairs of inputs and outputs.
    pub fn new<'a>(device: &Device, all: impl Iterator<Item = [&'a Ports; 2]> + Clone) -> Result<Self> {
        let most = |measure: fn([&Ports; 2]) -> usize| all.clone().map(measure).max().unwrap_or(0);
        let input_count = most(|[inputs, _]| inputs.0.len());
        Ok(Self {
            device: device.clone(),
            list: HostBuffer::zeros(device, input_count * size_of::<Segment>())?,
            pending: vec![Segment::default(); input_count],
            inputs: None,
            input_bytes: most(|[inputs, _]| inputs.bytes()),
            free: 0,
            outputs: HostBuffer::zeros(device, most(|[_, outputs]| outputs.bytes()))?,
            running: false,
        })
    }

    /// The step that fills the `inputs`, unless there are none.
    pub fn upload_step(&self, inputs: &Ports) -> Option<Step> {
        let kernel = Arc::new(Upload { list: self.list.address(), grid: inputs.grid() });
        let step =
            Step { kernel, layer: "upload".into(), inputs: Vec::new(), outputs: inputs.tensors(), updated: Vec::new() };
        (!inputs.0.is_empty()).then_some(step)
    }

    /// The step that brings back the `outputs`, unless there are none.
    pub fn download_step(&self, outputs: &Ports) -> Option<Step> {
        let start = self.outputs.address();
        let targets = outputs.0.iter().map(|(_, range)| start + range.start..start + range.end).collect();
        let kernel = Arc::new(Download { targets, grid: outputs.grid() });
        let step = Step {
            kernel,
            layer: "download".into(),
            inputs: outputs.tensors(),
            outputs: Vec::new(),
            updated: Vec::new(),
        };
        (!outputs.0.is_empty()).then_some(step)
    }

    /// Copies `bytes` aside, for the next replay to upload to the input at `target`.
    pub fn write(&mut self, inputs: &Ports, port: usize, target: usize, bytes: &[u8]) -> Result<()> {
        let buffers = match &mut self.inputs {
            Some(buffers) => buffers,
            absent => {
                let buffer = || HostBuffer::zeros(&self.device, self.input_bytes);
                absent.insert([buffer()?, buffer()?])
            }
        };
        let staged = &mut buffers[self.free][inputs.range(port)];
        staged.copy_from_slice(bytes);
        self.pending[port] =
            Segment { source: staged.as_ptr() as u64, target: target as u64, bytes: bytes.len() as u64 };
        Ok(())
    }

    /// Has the next replay upload `pinned` from where it lies.
    pub fn write_in_place(&mut self, port: usize, target: usize, pinned: &[u8]) {
        assert!(pinned.as_ptr().addr().is_multiple_of(16));
        self.pending[port] =
            Segment { source: pinned.as_ptr() as u64, target: target as u64, bytes: pinned.len() as u64 };
    }

    /// Drops the inputs that no replay has taken.
    pub fn forget_inputs(&mut self) {
        self.pending.fill(Segment::default());
    }

    /// Gives the pending inputs to the replay that is about to be queued.
    pub fn hand_over(&mut self) -> Result<()> {
        if *self.list != *bytemuck::cast_slice::<_, u8>(&self.pending) {
            // The last replay may not have read the list yet. The wait also frees the buffer that it took its inputs from.
            self.wait()?;
            self.list.copy_from_slice(bytemuck::cast_slice(&self.pending));
            self.free = 1 - self.free;
        }
        self.forget_inputs();
        self.running = true;
        Ok(())
    }

    /// Returns once the last replay has finished.
    pub fn wait(&mut self) -> Result<()> {
        if self.running {
            self.device.wait()?;
            self.running = false;
        }
        Ok(())
    }

    /// Waits for an output of the last replay.
    pub fn output(&mut self, range: Range<usize>) -> Result<&[u8]> {
        self.wait()?;
        Ok(&self.outputs[range])
    }
}

/// `() → (every input)`
#[derive(Debug)]
struct Upload {
    list: usize,
    grid: Grid,
}

/// `(every output) → ()`
#[derive(Debug)]
struct Download {
    targets: Vec<Range<usize>>,
    grid: Grid,
}

impl OnCuda for Upload {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        plan.launch("transfer::copy", Variant::F32, self.grid, arguments! { segments: Arg::Address(self.list) });
        Ok(())
    }
}

impl OnCuda for Download {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let segment = |(output, target): (usize, &Range<usize>)| {
            arguments! { source: Arg::Input(output), target: Arg::Address(target.start), bytes: target.len() }
        };
        let segments = Arg::Table(self.targets.iter().enumerate().map(segment).collect());
        plan.launch("transfer::copy", Variant::F32, self.grid, arguments! { segments });
        Ok(())
    }
}

macro_rules! only_on_a_card {
    ($($kernel:ty),*) => {$(
        impl OnCpu for $kernel {
            fn run(&self, _call: &mut Call<'_>) {
                unreachable!("the CPU's memory is the host's, so nothing is staged")
            }
        }

        impl Cost for $kernel {
            fn flops(&self) -> usize {
                0
            }
        }
    )*};
}

only_on_a_card!(Upload, Download);
