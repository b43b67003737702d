//! Kernels bound to addresses, ready to replay.

use super::cpu::{self, OnCpu};
use super::cuda::{OnCuda, Replay, Work};
use super::{Backend, Device};
use crate::engine::{DType, Result, Spec};
use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

/// Work that every device can do. Its `Debug` text identifies it: equal text means equal work.
pub trait Kernel: OnCpu + OnCuda + Cost + Debug + Send + Sync + Any {}

impl<K: OnCpu + OnCuda + Cost + Debug + Send + Sync + 'static> Kernel for K {}

/// The work in a kernel, for profiles.
pub trait Cost {
    /// A multiply-add counts two, and anything else one.
    fn flops(&self) -> usize;

    /// What a second pass over its operands reads.
    fn reread_bytes(&self) -> usize {
        0
    }

    /// What tells it from other kernels of its op on the same shapes, such as `3×3/2 +relu`.
    fn detail(&self) -> String {
        String::new()
    }

    /// The type that it multiplies in.
    fn arithmetic(&self) -> DType {
        DType::F32
    }
}

/// One launch, or the CPU's method. Only our own CUDA kernels have the numbers.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct KernelInfo {
    pub name: String,
    pub threads: Option<usize>,
    pub registers: Option<usize>,
    pub shared_bytes: Option<usize>,
    pub spill_bytes: Option<usize>,
}

impl KernelInfo {
    pub(super) fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

/// Where one of a kernel's tensors lies.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub address: usize,
    pub elements: usize,
    pub dtype: DType,
    /// No step of the same sequence writes it.
    pub is_constant: bool,
}

impl Operand {
    pub fn new(spec: &Spec, address: usize) -> Self {
        Self { address, elements: spec.elements(), dtype: spec.dtype, is_constant: false }
    }

    pub fn memory(&self) -> std::ops::Range<usize> {
        self.address..self.address + self.elements * self.dtype.size()
    }
}

pub(crate) struct Operands {
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    pub scratch: usize,
}

/// A kernel that a device has planned, and that lacks only its addresses.
pub(crate) struct Prepared {
    pub scratch_bytes: usize,
    kernel: Arc<dyn Kernel>,
    /// Empty on the CPU, which calls the kernel itself.
    work: Vec<Work>,
}

impl Prepared {
    pub fn new(device: &Device, kernel: &Arc<dyn Kernel>) -> Result<Self> {
        let _turn = device.take_turn();
        let (scratch_bytes, work) = match device.backend() {
            Backend::Cpu(cpu) => (kernel.scratch(cpu.isa()).bytes(cpu.threads()), Vec::new()),
            Backend::Cuda(cuda) => cuda.launch_plan(&**kernel).map(|plan| (plan.scratch_bytes, plan.work))?,
        };
        Ok(Self { scratch_bytes, kernel: kernel.clone(), work })
    }
}

type CpuStep = (Arc<dyn Kernel>, cpu::Scratch, Operands);

/// Kernels that run in order. Only the list of its device's kind is filled.
pub(crate) struct Sequence {
    on_cpu: Vec<CpuStep>,
    on_cuda: Replay,
    device: Device,
}

impl Sequence {
    pub fn new(device: &Device) -> Self {
        Self { on_cpu: Vec::new(), on_cuda: Replay::default(), device: device.clone() }
    }

    /// `operands` must lie in buffers of this device that outlive the sequence, with the shapes that the kernel
    /// was made for, and nothing that it writes may overlap another operand. The program compiler sees to that.
    pub fn push(
        &mut self,
        Prepared { kernel, work, .. }: Prepared,
        layer: &str,
        operands: Operands,
    ) -> Result<Vec<KernelInfo>> {
        let _turn = self.device.take_turn();
        match self.device.backend() {
            Backend::Cpu(cpu) => {
                self.on_cpu.push((kernel.clone(), kernel.scratch(cpu.isa()), operands));
                Ok(vec![KernelInfo::named(kernel.method(cpu.isa()))])
            }
            Backend::Cuda(cuda) => self.on_cuda.push(cuda, layer, work, &operands),
        }
    }

    /// Lets each step of a CUDA graph start once its `predecessors` have finished.
    pub fn allow_overlap(&mut self, predecessors: impl FnOnce() -> Vec<Vec<usize>>) {
        if self.device.is_cuda() {
            self.on_cuda.predecessors = Some(predecessors());
        }
    }

    /// On CUDA this returns once the work is queued.
    pub fn run(&mut self) -> Result<()> {
        let _turn = self.device.take_turn();
        match self.device.backend() {
            Backend::Cpu(cpu) => self.on_cpu.iter().for_each(|step| run_on_cpu(cpu, step)),
            Backend::Cuda(cuda) => self.on_cuda.run(cuda)?,
        }
        Ok(())
    }

    /// On CUDA, the device's seconds for so many runs in a row.
    pub fn time_on_card(&mut self, runs: usize) -> Result<f64> {
        let _turn = self.device.take_turn();
        self.device.as_cuda().map_or(Ok(0.0), |cuda| self.on_cuda.time(cuda, runs))
    }

    /// Runs to the end, and gives the seconds of each step.
    pub fn run_timed(&mut self) -> Result<Vec<f64>> {
        let _turn = self.device.take_turn();
        let timed = |cpu, step| {
            let started = std::time::Instant::now();
            run_on_cpu(cpu, step);
            started.elapsed().as_secs_f64()
        };
        match self.device.backend() {
            Backend::Cpu(cpu) => Ok(self.on_cpu.iter().map(|step| timed(cpu, step)).collect()),
            Backend::Cuda(cuda) => self.on_cuda.run_timed(cuda),
        }
    }
}

/// It is the device's turn.
fn run_on_cpu(cpu: &cpu::Cpu, (kernel, scratch, operands): &CpuStep) {
    // SAFETY: `Sequence::push` states what the operands are, and nothing else touches them during the turn.
    kernel.run(&mut unsafe { cpu::Call::new(cpu, operands, *scratch) });
}

impl Drop for Sequence {
    fn drop(&mut self) {
        if let Backend::Cuda(cuda) = self.device.backend() {
            let _turn = self.device.take_turn();
            self.on_cuda.release(cuda);
        }
    }
}
