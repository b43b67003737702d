//! How an op says what to launch. A recipe is plain data, with no addresses in it, so it can be made without a GPU.

use super::Cuda;
use super::cudnn::{Convolution, Plan, Planner};
use super::images::Parameter;
use crate::engine::{DType, Result};
use std::sync::Arc;

/// What a block may ask for on every supported card.
pub const MAX_SHARED_BYTES: usize = 96 << 10;
/// Enough to fill the largest card twice; kernels stride over the rest.
const MAX_THREADS: usize = 2112 * 256;

/// An op's code for CUDA.
pub trait OnCuda {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()>;
}

#[derive(Clone, Debug)]
pub enum Arg {
    Input(usize),
    Output(usize),
    /// Bytes into the op's scratch.
    Scratch(usize),
    Null,
    /// A pointer to these, in device memory, eight bytes each.
    Table(Vec<Arg>),
    Int(usize),
    Float(f32),
}

impl Arg {
    pub fn flag(set: bool) -> Self {
        Self::Int(set.into())
    }

    /// Null unless `present`.
    pub fn when(self, present: bool) -> Self {
        if present { self } else { Self::Null }
    }

    pub(super) fn parameter(&self) -> Parameter {
        match self {
            Self::Int(_) => Parameter::Int,
            Self::Float(_) => Parameter::Float,
            _ => Parameter::Pointer,
        }
    }
}

/// One of the compiled forms of a kernel: its element type, and the elements that a thread moves at once.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    dtype: DType,
    pub pack: usize,
}

impl Variant {
    pub const F32: Self = Self::scalar(DType::F32);

    pub const fn scalar(dtype: DType) -> Self {
        Self { dtype, pack: 1 }
    }

    /// 16 bytes at once, if rows of `length` elements divide so.
    pub fn widest(dtype: DType, length: usize) -> Self {
        let pack = 16 / dtype.size();
        Self { dtype, pack: if length.is_multiple_of(pack) { pack } else { 1 } }
    }
}

/// What a launch must cover. The size of a block is the kernel's own, from its `KERNEL(n)`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    across: usize,
    /// Whether `across` counts threads instead of blocks.
    in_threads: bool,
    down: usize,
    shared_floats: usize,
    shared_floats_per_thread: usize,
}

impl Grid {
    pub fn blocks(count: usize) -> Self {
        Self { across: count, in_threads: false, down: 1, shared_floats: 0, shared_floats_per_thread: 0 }
    }

    /// For a `GRID_THREADS` loop.
    pub fn threads(count: usize) -> Self {
        Self { in_threads: true, ..Self::blocks(count.clamp(1, MAX_THREADS)) }
    }

    /// For a `GRID_WARPS` loop.
    pub fn warps(count: usize) -> Self {
        Self::threads(32 * count)
    }

    /// Once for each `blockIdx.y`.
    pub fn times(self, down: usize) -> Self {
        Self { down, ..self }
    }

    pub fn with_shared_floats(self, shared_floats: usize) -> Self {
        Self { shared_floats, ..self }
    }

    pub fn with_shared_floats_per_thread(self, shared_floats_per_thread: usize) -> Self {
        Self { shared_floats_per_thread, ..self }
    }

    pub(super) fn shared_bytes(&self, threads: usize) -> usize {
        4 * (self.shared_floats + threads * self.shared_floats_per_thread)
    }

    /// The blocks across and down, the threads and the shared bytes.
    pub(super) fn shape(&self, threads: usize) -> [u32; 4] {
        let across = if self.in_threads { self.across.div_ceil(threads) } else { self.across };
        [across, self.down, threads, self.shared_bytes(threads)].map(|value| value as u32)
    }
}

pub struct Launch {
    /// `<file>::<kernel>`
    name: &'static str,
    variant: Variant,
    pub grid: Grid,
    pub arguments: Vec<Arg>,
}

impl Launch {
    pub(super) fn family(&self) -> &'static str {
        self.name.split_once("::").unwrap_or_default().0
    }

    /// As profilers show it.
    pub fn full_name(&self) -> String {
        format!("c2net::{}", self.name.replacen("::", &format!("::{}x{}::", self.variant.dtype, self.variant.pack), 1))
    }
}

pub enum Work {
    Kernel(Launch),
    /// `tensors` are in the order of [`Convolution::roles`].
    Convolution {
        plan: Arc<Plan>,
        tensors: Vec<Arg>,
        workspace: Arg,
    },
}

pub struct Recipe<'a> {
    planner: &'a Planner,
    /// Where engines can be timed.
    cuda: Option<&'a Cuda>,
    pub work: Vec<Work>,
    pub scratch_bytes: usize,
}

impl<'a> Recipe<'a> {
    pub fn of(op: &dyn OnCuda, planner: &'a Planner, cuda: Option<&'a Cuda>) -> Result<Self> {
        let mut recipe = Self { planner, cuda, work: Vec::new(), scratch_bytes: 0 };
        op.launches(&mut recipe)?;
        Ok(recipe)
    }

    /// Memory that lasts for this op's launches.
    pub fn scratch(&mut self, bytes: usize) -> Arg {
        let offset = self.scratch_bytes;
        self.scratch_bytes += bytes.next_multiple_of(256);
        Arg::Scratch(offset)
    }

    pub fn launch(
        &mut self,
        name: &'static str,
        variant: Variant,
        grid: Grid,
        arguments: impl IntoIterator<Item = Arg>,
    ) {
        self.work.push(Work::Kernel(Launch { name, variant, grid, arguments: arguments.into_iter().collect() }));
    }

    /// Adds the convolution if cuDNN has a plan for it, and says whether it has.
    pub fn try_convolve(&mut self, convolution: Convolution, tensors: &[Arg]) -> Result<bool> {
        let Some(plan) = self.planner.plan(convolution, self.cuda)? else { return Ok(false) };
        let workspace = self.scratch(plan.workspace_bytes).when(plan.workspace_bytes > 0);
        self.work.push(Work::Convolution { plan, tensors: tensors.to_vec(), workspace });
        Ok(true)
    }

    pub fn convolve(&mut self, convolution: Convolution, tensors: &[Arg]) -> Result<()> {
        let unplanned = || crate::engine::Error::Device(format!("cuDNN has no plan for {convolution:?}"));
        self.try_convolve(convolution, tensors)?.then_some(()).ok_or_else(unplanned)
    }
}
