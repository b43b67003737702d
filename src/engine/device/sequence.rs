//! Kernels bound to addresses, ready to replay.

use super::cpu::{self, OnCpu};
use super::cuda::{OnCuda, Replay, Work};
use super::{Backend, Device};
use crate::engine::{DType, Result};
use std::fmt::Debug;
use std::sync::Arc;

/// Work that every device can do. Its `Debug` text identifies it: equal text means equal work.
pub trait Kernel: OnCpu + OnCuda + Debug + Send + Sync + 'static {}

impl<K: OnCpu + OnCuda + Debug + Send + Sync + 'static> Kernel for K {}

/// Where one of a kernel's tensors lies.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub address: usize,
    pub elements: usize,
    pub dtype: DType,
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
            Backend::Cuda(cuda) => cuda.recipe(&**kernel).map(|recipe| (recipe.scratch_bytes, recipe.work))?,
        };
        Ok(Self { scratch_bytes, kernel: kernel.clone(), work })
    }
}

/// Kernels that run in order. Only the list of its device's kind is filled.
pub(crate) struct Sequence {
    on_cpu: Vec<(Arc<dyn Kernel>, cpu::Scratch, Operands)>,
    on_cuda: Replay,
    device: Device,
}

impl Sequence {
    pub fn new(device: &Device) -> Self {
        Self { on_cpu: Vec::new(), on_cuda: Replay::default(), device: device.clone() }
    }

    /// `operands` must lie in buffers of this device that outlive the sequence, with the shapes that the kernel
    /// was made for, and nothing that it writes may overlap another operand. The program compiler sees to that.
    pub fn push(&mut self, Prepared { kernel, work, .. }: Prepared, operands: Operands) -> Result<()> {
        let _turn = self.device.take_turn();
        match self.device.backend() {
            Backend::Cpu(cpu) => self.on_cpu.push((kernel.clone(), kernel.scratch(cpu.isa()), operands)),
            Backend::Cuda(cuda) => self.on_cuda.push(cuda, work, &operands)?,
        }
        Ok(())
    }

    /// On CUDA this returns once the work is queued.
    pub fn run(&mut self) -> Result<()> {
        let _turn = self.device.take_turn();
        match self.device.backend() {
            Backend::Cpu(cpu) => {
                for (kernel, scratch, operands) in &self.on_cpu {
                    // SAFETY: `push` states what the operands are, and nothing else touches them during our turn.
                    kernel.run(&mut unsafe { cpu::Call::new(cpu, operands, *scratch) });
                }
                Ok(())
            }
            Backend::Cuda(cuda) => self.on_cuda.run(cuda),
        }
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        if let Backend::Cuda(cuda) = self.device.backend() {
            let _turn = self.device.take_turn();
            self.on_cuda.release(cuda);
        }
    }
}
