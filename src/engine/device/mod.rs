//! Where programs run, and the memory that they run in.

mod buffer;
mod ceilings;
pub mod cpu;
pub mod cuda;
mod host_buffer;
mod sequence;
mod state;

pub(crate) use buffer::Buffer;
pub use host_buffer::HostBuffer;
pub use sequence::{Cost, Kernel, KernelInfo};
pub(crate) use sequence::{Operand, Operands, Prepared, Sequence};
pub use state::{Deferred, State};

use super::{DType, Result};
use cpu::{Cpu, Isa, Maker};
use cuda::{Cuda, CudaOptions};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A CPU thread pool or a CUDA stream. Clones name the same device, which does one thing at a time.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    backend: Backend,
    turn: Mutex<()>,
}

/// The two kinds of device.
pub enum Backend {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
}

impl Device {
    /// The CPU, with the best micro-kernels that it can run.
    pub fn cpu(threads: usize) -> Result<Self> {
        Self::cpu_with(threads, Isa::best())
    }

    /// The CPU, with this family of micro-kernels.
    pub fn cpu_with(threads: usize, isa: Isa) -> Result<Self> {
        Ok(Self::new(Backend::Cpu(Cpu::new(threads, isa)?)))
    }

    /// A stream on the card of this number.
    pub fn cuda(ordinal: usize, options: CudaOptions) -> Result<Self> {
        Ok(Self::new(Backend::Cuda(Cuda::new(ordinal, options)?.into())))
    }

    /// Other threads, or another stream, that can read this device's memory while it works.
    pub(crate) fn sibling(&self, threads: usize) -> Result<Self> {
        match self.backend() {
            Backend::Cpu(cpu) => Self::cpu_with(threads, cpu.isa()),
            Backend::Cuda(cuda) => Ok(Self::new(Backend::Cuda(cuda.sibling()?.into()))),
        }
    }

    fn new(backend: Backend) -> Self {
        Self(Arc::new(Shared { backend, turn: Mutex::new(()) }))
    }

    pub fn backend(&self) -> &Backend {
        &self.0.backend
    }

    pub fn as_cuda(&self) -> Option<&Cuda> {
        if let Backend::Cuda(cuda) = self.backend() { Some(cuda) } else { None }
    }

    pub fn is_cuda(&self) -> bool {
        self.as_cuda().is_some()
    }

    /// The fastest type here. Training never takes f16, whose gradients would underflow.
    pub fn fastest_type(&self, training: bool) -> DType {
        match self.backend() {
            Backend::Cpu(cpu) if !cpu.isa().is_faster_in_bf16(Maker::of_this_processor()) => DType::F32,
            // On Jetson Orin, cuDNN's fused engines use the tensor cores only in f16.
            Backend::Cuda(cuda) if cuda.card.limits.capability == 87 && !training => DType::F16,
            _ => DType::Bf16,
        }
    }

    /// Returns when everything queued has finished.
    pub fn wait(&self) -> Result<()> {
        let _turn = self.take_turn();
        self.as_cuda().map_or(Ok(()), |cuda| cuda.enter().and_then(|_context| cuda.synchronize()))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Held for every access to the device's memory, which is what makes sharing a [`State`] safe.
    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.0.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.backend() {
            Backend::Cpu(cpu) if cpu.threads() == 1 => write!(f, "cpu ({}, 1 thread)", cpu.isa()),
            Backend::Cpu(cpu) => write!(f, "cpu ({}, {} threads)", cpu.isa(), cpu.threads()),
            Backend::Cuda(cuda) => write!(f, "cuda:{} ({})", cuda.card.ordinal, cuda.card.name),
        }
    }
}
