//! Recipes bound to addresses. The first replay launches them one by one; later ones are a single CUDA graph.

use super::cudnn::Execution;
use super::recipe::{Arg, Grid, Work};
use super::{Cuda, DeviceMemory, check};
use crate::engine::device::Operands;
use crate::engine::{Error, Result};
use cudarc::driver::sys;
use std::ffi::c_void;
use std::ptr::null_mut;

/// Kernels index with `int`, and their loops step a little past the end.
const MAX_ELEMENTS: usize = 2_000_000_000;

enum Bound {
    /// Each argument is in the low bytes of its cell.
    Kernel {
        name: String,
        function: sys::CUfunction,
        grid: Grid,
        arguments: Vec<u64>,
    },
    Convolution(Execution),
}

#[derive(Default)]
pub(crate) struct Replay {
    work: Vec<Bound>,
    tables: Vec<DeviceMemory>,
    warm: bool,
    graph: Option<sys::CUgraphExec>,
}

// SAFETY: the driver's handles belong to no thread, and every use is during the device's turn.
unsafe impl Send for Replay {}

impl Replay {
    pub fn push(&mut self, cuda: &Cuda, work: Vec<Work>, operands: &Operands) -> Result<()> {
        if operands.inputs.iter().chain(&operands.outputs).any(|operand| operand.elements > MAX_ELEMENTS) {
            return Err(Error::Device(
                "a tensor is over CUDA's limit of 2 billion elements; try a smaller batch or size".into(),
            ));
        }
        let _context = cuda.enter()?;
        for work in work {
            let bound = match work {
                Work::Kernel(launch) => {
                    let function = cuda.modules().function(&launch, &cuda.card)?;
                    let arguments = self.resolve(cuda, &launch.arguments, operands)?;
                    Bound::Kernel { name: launch.full_name(), function, grid: launch.grid, arguments }
                }
                Work::Convolution { plan, tensors, workspace } => {
                    let workspace = self.resolve(cuda, &[workspace], operands)?[0];
                    Bound::Convolution(Execution::new(plan, &self.resolve(cuda, &tensors, operands)?, workspace)?)
                }
            };
            self.work.push(bound);
        }
        Ok(())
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

    pub fn run(&mut self, cuda: &Cuda) -> Result<()> {
        let _context = cuda.enter()?;
        if !self.warm || self.work.is_empty() {
            // cuDNN loads its kernels on first use, which cannot happen during a capture.
            self.warm = true;
            return self.enqueue(cuda);
        }
        let graph = self.graph.map_or_else(|| self.capture(cuda), Ok)?;
        self.graph = Some(graph);
        // SAFETY: the graph is ours, and the memory that it names outlives us.
        check("launching a graph", unsafe { sys::cuGraphLaunch(graph, cuda.stream) })
    }

    fn enqueue(&self, cuda: &Cuda) -> Result<()> {
        self.work.iter().try_for_each(|work| match work {
            Bound::Convolution(execution) => execution.enqueue(&cuda.planner),
            Bound::Kernel { name, function, grid, arguments } => {
                let mut pointers: Vec<*mut c_void> =
                    arguments.iter().map(|cell| std::ptr::from_ref(cell).cast_mut().cast()).collect();
                let [x, y, threads, shared] =
                    [grid.blocks[0], grid.blocks[1], grid.threads, grid.shared_bytes].map(|value| value as u32);
                // SAFETY: the arguments were checked against the kernel's parameters, and the driver only reads them.
                check(name, unsafe {
                    sys::cuLaunchKernel(
                        *function,
                        x,
                        y,
                        1,
                        threads,
                        1,
                        1,
                        shared,
                        cuda.stream,
                        pointers.as_mut_ptr(),
                        null_mut(),
                    )
                })
            }
        })
    }

    fn capture(&self, cuda: &Cuda) -> Result<sys::CUgraphExec> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the stream is ours during our turn. The capture is always ended, and its graph destroyed.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            check("beginning a capture", sys::cuStreamBeginCapture_v2(cuda.stream, mode))?;
            let captured =
                self.enqueue(cuda).and(check("ending a capture", sys::cuStreamEndCapture(cuda.stream, &mut graph)));
            let built = captured
                .and_then(|()| check("building a graph", sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            built.map(|()| executable)
        }
    }

    pub fn release(&mut self, cuda: &Cuda) {
        let Ok(_context) = cuda.enter() else { return };
        cuda.synchronize().ok();
        self.work.clear();
        self.tables.drain(..).for_each(|table| cuda.free(&table));
        if let Some(graph) = self.graph.take() {
            // SAFETY: it is ours, and has finished.
            unsafe { sys::cuGraphExecDestroy(graph) };
        }
    }
}
