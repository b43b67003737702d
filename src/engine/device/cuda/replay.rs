//! Recipes bound to addresses. The first replay launches them one by one; later ones are a single CUDA graph.

use super::cudnn::Execution;
use super::handles::{Event, Graph};
use super::modules::Function;
use super::recipe::{Arg, Work};
use super::{Cuda, DeviceMemory, check, nvtx};
use crate::engine::device::{KernelInfo, Operands};
use crate::engine::{Error, Result};
use cudarc::driver::sys;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

/// Kernels index with `int`, and their loops step a little past the end.
const MAX_ELEMENTS: usize = 2_000_000_000;

enum Bound {
    /// `shape` is the blocks across and down, the threads and the shared bytes. Each argument is in the low bytes of its cell.
    Kernel {
        name: String,
        function: Function,
        shape: [u32; 4],
        arguments: Vec<u64>,
    },
    Convolution(Execution),
}

impl Bound {
    fn enqueue(&self, cuda: &Cuda) -> Result<()> {
        match self {
            Self::Convolution(execution) => execution.enqueue(&cuda.planner),
            Self::Kernel { name, function, shape: [x, y, threads, shared], arguments } => {
                let mut pointers: Vec<*mut c_void> =
                    arguments.iter().map(|cell| std::ptr::from_ref(cell).cast_mut().cast()).collect();
                let mut early_start = sys::CUlaunchAttribute {
                    id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                    pad: [0; 4],
                    value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
                };
                let config = sys::CUlaunchConfig {
                    gridDimX: *x,
                    gridDimY: *y,
                    gridDimZ: 1,
                    blockDimX: *threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: *shared,
                    hStream: cuda.stream,
                    attrs: &mut early_start,
                    numAttrs: function.starts_early.into(),
                };
                // SAFETY: the arguments were checked against the kernel's parameters, and the driver only reads them.
                check(name, unsafe { sys::cuLaunchKernelEx(&config, function.raw, pointers.as_mut_ptr(), null_mut()) })
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Replay {
    /// Each step's layer, and its work.
    steps: Vec<(CString, Vec<Bound>)>,
    /// The steps that each must follow in the graph. Without them it follows all that come before it.
    pub predecessors: Option<Vec<Vec<usize>>>,
    tables: Vec<DeviceMemory>,
    warm: bool,
    graph: Option<Graph>,
    /// For profiles: an event before each step and after the last, and a graph that records them.
    marks: Vec<Event>,
    marked_graph: Option<Graph>,
}

// SAFETY: the driver's handles belong to no thread, and every use is during the device's turn.
unsafe impl Send for Replay {}

impl Replay {
    pub fn push(&mut self, cuda: &Cuda, layer: &str, work: Vec<Work>, operands: &Operands) -> Result<Vec<KernelInfo>> {
        if operands.inputs.iter().chain(&operands.outputs).any(|operand| operand.elements > MAX_ELEMENTS) {
            return Err(Error::Device(
                "a tensor is over CUDA's limit of 2 billion elements; try a smaller batch or size".into(),
            ));
        }
        let _context = cuda.enter()?;
        let bind = |work| match work {
            Work::Kernel(launch) => {
                let (function, info) = cuda.modules().function(&launch, cuda)?;
                let (shape, arguments) =
                    (launch.grid.shape(info.threads.unwrap_or(32)), self.resolve(cuda, &launch.arguments, operands)?);
                Ok((Bound::Kernel { name: info.name.clone(), function, shape, arguments }, info))
            }
            Work::Convolution { plan, tensors, workspace } => {
                let (info, workspace) =
                    (KernelInfo::named(plan.to_string()), self.resolve(cuda, &[workspace], operands)?[0]);
                Ok((
                    Bound::Convolution(Execution::new(plan, &self.resolve(cuda, &tensors, operands)?, workspace)?),
                    info,
                ))
            }
        };
        let (bound, infos) = work.into_iter().map(bind).collect::<Result<_>>()?;
        self.steps.push((CString::new(layer).unwrap_or_default(), bound));
        Ok(infos)
    }

    fn resolve(&mut self, cuda: &Cuda, arguments: &[Arg], operands: &Operands) -> Result<Vec<u64>> {
        let resolve = |argument: &Arg| {
            Ok(match *argument {
                Arg::Input(index) => operands.inputs[index].address,
                Arg::Output(index) => operands.outputs[index].address,
                Arg::Scratch(offset) => operands.scratch + offset,
                Arg::Null => 0,
                Arg::Int(value) => value,
                Arg::Float(value) => value.to_bits() as usize,
                Arg::Table(ref cells) => {
                    let cells = self.resolve(cuda, cells, operands)?;
                    let table = cuda.allocate(8 * cells.len())?;
                    let address = table.address();
                    self.tables.push(table);
                    cuda.upload(address, bytemuck::cast_slice(&cells))?;
                    address
                }
            } as u64)
        };
        arguments.iter().map(resolve).collect()
    }

    /// Launches every step singly. `boundary(index)` is called before each step and after the last.
    fn enqueue(&self, cuda: &Cuda, mut boundary: impl FnMut(usize) -> Result<()>) -> Result<()> {
        for (index, (layer, work)) in self.steps.iter().enumerate() {
            boundary(index)?;
            let launch = || work.iter().try_for_each(|work| work.enqueue(cuda));
            if cuda.options.name_layers { nvtx::range(layer, launch) } else { launch() }?;
        }
        boundary(self.steps.len())
    }

    /// cuDNN loads its kernels on first use, which cannot happen during a capture.
    fn may_capture(&mut self, cuda: &Cuda) -> bool {
        std::mem::replace(&mut self.warm, true) && cuda.options.graphs && !self.steps.is_empty()
    }

    fn capture(&self, cuda: &Cuda) -> Result<Graph> {
        // The last nodes of each step.
        let mut ends: Vec<Vec<sys::CUgraphNode>> = Vec::new();
        let branch = |index: usize| {
            let Some(earlier) = self.predecessors.as_ref().and_then(|all| all.get(index)) else { return Ok(()) };
            if index > 0 {
                ends.push(Graph::latest_nodes(cuda)?);
            }
            Graph::continue_from(cuda, &mut earlier.iter().flat_map(|&step| ends[step].clone()).collect::<Vec<_>>())
        };
        Graph::capture(cuda, || self.enqueue(cuda, branch))
    }

    pub fn run(&mut self, cuda: &Cuda) -> Result<()> {
        let _context = cuda.enter()?;
        if self.may_capture(cuda) && self.graph.is_none() {
            self.graph = Some(self.capture(cuda)?);
        }
        self.graph.as_ref().map_or_else(|| self.enqueue(cuda, |_| Ok(())), |graph| graph.launch(cuda))
    }

    /// One replay, and the device's seconds for each step of it.
    pub fn run_timed(&mut self, cuda: &Cuda) -> Result<Vec<f64>> {
        let _context = cuda.enter()?;
        while self.marks.len() <= self.steps.len() {
            self.marks.push(Event::new(cuda, true)?);
        }
        let may_capture = self.may_capture(cuda);
        let enqueue =
            |replay: &Self, in_graph| replay.enqueue(cuda, |index| replay.marks[index].record(cuda.stream, in_graph));
        if may_capture && self.marked_graph.is_none() {
            self.marked_graph = Some(Graph::capture(cuda, || enqueue(self, true))?);
        }
        self.marked_graph.as_ref().map_or_else(|| enqueue(self, false), |graph| graph.launch(cuda))?;
        cuda.synchronize()?;
        self.marks.windows(2).map(|pair| pair[1].seconds_since(&pair[0])).collect()
    }

    pub fn release(&mut self, cuda: &Cuda) {
        let Ok(_context) = cuda.enter() else { return };
        cuda.synchronize().ok();
        self.tables.iter().for_each(|table| cuda.free(table));
        *self = Self::default();
    }
}
