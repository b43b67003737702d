//! Launch plans bound to addresses. The first replay launches them one by one; later ones are a single CUDA graph.

use super::binder::{Binder, Cell};
use super::cudnn::Execution;
use super::handles::{Event, Graph};
use super::launch_plan::{Launch, Work};
use super::{Cuda, DeviceMemory, check, nvtx, sys};
use crate::engine::device::{KernelInfo, Operands};
use crate::engine::{Error, Result};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

/// Kernels index with `int`, and their loops step a little past the end.
const MAX_ELEMENTS: usize = 2_000_000_000;

/// After so many replays whose captures were all broken, a program keeps to single launches.
const MOST_BROKEN_CAPTURES: usize = 4;

struct BoundKernel {
    name: String,
    function: sys::CUfunction,
    blocks: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    starts_early: bool,
    /// They point into `_cells`.
    arguments: Vec<*mut c_void>,
    _cells: Vec<Cell>,
}

impl BoundKernel {
    fn new(launch: &Launch, binder: &mut Binder<'_>, is_first: bool) -> Result<(Self, KernelInfo)> {
        let (function, info) = binder.cuda.modules().function(launch, binder.cuda)?;
        let threads = info.threads.unwrap_or(32);
        let mut cells = launch.arguments.values().map(|argument| binder.cell(argument)).collect::<Result<Vec<_>>>()?;
        // What runs before the first launch belongs to another program, and may be writing this one's weights.
        let is_safe =
            !is_first && launch.arguments.values().all(|argument| argument.is_safe_to_read_early(binder.operands));
        let kernel = Self {
            name: info.name.clone(),
            function: function.raw,
            blocks: launch.grid.blocks_of(threads),
            threads: threads as u32,
            shared_bytes: launch.grid.shared_bytes(threads) as u32,
            starts_early: function.can_start_early && launch.may_start_early && is_safe,
            arguments: cells.iter_mut().map(|cell| std::ptr::from_mut(cell).cast()).collect(),
            _cells: cells,
        };
        Ok((kernel, info))
    }

    fn enqueue(&self, cuda: &Cuda) -> Result<()> {
        let mut early_start = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: self.blocks[0],
            gridDimY: self.blocks[1],
            gridDimZ: self.blocks[2],
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: cuda.stream,
            attrs: &mut early_start,
            numAttrs: self.starts_early.into(),
        };
        let arguments = self.arguments.as_ptr().cast_mut();
        // SAFETY: the arguments were checked against the kernel's parameters, and the driver only reads them.
        check(&self.name, unsafe { sys::cuLaunchKernelEx(&config, self.function, arguments, null_mut()) })
    }
}

enum Bound {
    Kernel(BoundKernel),
    Convolution(Execution),
}

impl Bound {
    fn enqueue(&self, cuda: &Cuda) -> Result<()> {
        match self {
            Self::Kernel(kernel) => kernel.enqueue(cuda),
            Self::Convolution(execution) => execution.enqueue(cuda.planner()?),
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
    broken_captures: usize,
    graph: Option<Graph>,
    /// For profiles: an event before each step and after the last, and a graph that records them.
    marks: Vec<Event>,
    marked_graph: Option<Graph>,
}

// SAFETY: the driver's handles belong to no thread, and every use is during the device's turn.
unsafe impl Send for Replay {}

impl Replay {
    /// Binds one step's work to its operands, and describes its launches.
    pub fn push(&mut self, cuda: &Cuda, layer: &str, work: Vec<Work>, operands: &Operands) -> Result<Vec<KernelInfo>> {
        if operands.inputs.iter().chain(&operands.outputs).any(|operand| operand.elements > MAX_ELEMENTS) {
            return Err(Error::Device(
                "a tensor is over CUDA's limit of 2 billion elements; try a smaller batch or size".into(),
            ));
        }
        let _context = cuda.enter()?;
        let mut binder = Binder { cuda, operands, tables: &mut self.tables };
        let mut bound = Vec::new();
        let mut infos = Vec::new();
        for work in work {
            match work {
                Work::Kernel(launch) => {
                    let (kernel, info) =
                        BoundKernel::new(&launch, &mut binder, self.steps.is_empty() && bound.is_empty())?;
                    bound.push(Bound::Kernel(kernel));
                    infos.push(info);
                }
                Work::Convolution { plan, tensors, workspace } => {
                    infos.push(KernelInfo::named(plan.to_string()));
                    bound.push(Bound::Convolution(Execution::new(
                        plan,
                        &binder.words(&tensors)?,
                        binder.word(&workspace)?,
                    )?));
                }
            }
        }
        self.steps.push((CString::new(layer).unwrap_or_default(), bound));
        Ok(infos)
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
        let is_warm = std::mem::replace(&mut self.warm, true);
        is_warm && cuda.options.graphs && !self.steps.is_empty() && self.broken_captures < MOST_BROKEN_CAPTURES
    }

    /// Enqueues the steps during a capture, each after its own predecessors.
    fn enqueue_branches(&self, cuda: &Cuda) -> Result<()> {
        // The last nodes of each step.
        let mut ends: Vec<Vec<sys::CUgraphNode>> = Vec::new();
        let branch = |index: usize| {
            let Some(earlier) = self.predecessors.as_ref().and_then(|all| all.get(index)) else { return Ok(()) };
            if index > 0 {
                ends.push(Graph::latest_nodes(cuda)?);
            }
            Graph::continue_from(cuda, &mut earlier.iter().flat_map(|&step| ends[step].clone()).collect::<Vec<_>>())
        };
        self.enqueue(cuda, branch)
    }

    /// Queues one replay, as a graph if that can be had.
    pub fn run(&mut self, cuda: &Cuda) -> Result<()> {
        let _context = cuda.enter()?;
        if self.may_capture(cuda) && self.graph.is_none() {
            self.graph = Graph::capture(cuda, || self.enqueue_branches(cuda))?;
            self.broken_captures += usize::from(self.graph.is_none());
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
            self.marked_graph = Graph::capture(cuda, || enqueue(self, true))?;
        }
        self.marked_graph.as_ref().map_or_else(|| enqueue(self, false), |graph| graph.launch(cuda))?;
        cuda.synchronize()?;
        self.marks.windows(2).map(|pair| pair[1].seconds_since(&pair[0])).collect()
    }

    /// The device's seconds for so many replays in a row.
    pub fn time(&mut self, cuda: &Cuda, replays: usize) -> Result<f64> {
        let _context = cuda.enter()?;
        cuda.time(|| (0..replays).try_for_each(|_| self.run(cuda)))
    }

    pub fn release(&mut self, cuda: &Cuda) {
        let Ok(_context) = cuda.enter() else { return };
        cuda.synchronize().ok();
        self.tables.iter().for_each(|table| cuda.free(table));
        *self = Self::default();
    }
}
