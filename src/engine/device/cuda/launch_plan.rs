//! How an op says what to launch. A plan is plain data, with no addresses in it, so it can be made without a GPU.

use super::cudnn::{Convolution, Plan, Planner};
use super::tiles::Tile;
use super::units::Unit;
use super::{Arg, Arguments, Cuda, declarations};
use crate::engine::{DType, Result};
use std::sync::Arc;

/// What a block may ask for on every supported card.
pub const COMMON_SHARED_BYTES: usize = 96 << 10;
/// Enough to fill the largest card twice; kernels stride over the rest.
const MAX_THREADS: usize = 2112 * 256;

const MAX_BLOCKS_DOWN: usize = 65_535;

/// An op's code for CUDA.
pub trait OnCuda {
    /// Adds the op's work to the plan, in order.
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()>;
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
    shared_bytes: usize,
    shared_floats_per_thread: usize,
}

impl Grid {
    pub fn blocks(count: usize) -> Self {
        Self { across: count, in_threads: false, down: 1, shared_bytes: 0, shared_floats_per_thread: 0 }
    }

    /// Covers a `GRID_THREADS` loop of this length.
    pub fn threads(count: usize) -> Self {
        Self { in_threads: true, ..Self::blocks(count.clamp(1, MAX_THREADS)) }
    }

    /// Covers a `GRID_WARPS` loop of this length.
    pub fn warps(count: usize) -> Self {
        Self::threads(32 * count)
    }

    /// Once for each `blockIdx.y`. Past the limit of that, `blockIdx.z` counts on, and the last few may be spare.
    pub fn times(self, down: usize) -> Self {
        Self { down, ..self }
    }

    pub fn with_shared_floats(self, shared_floats: usize) -> Self {
        Self { shared_bytes: 4 * shared_floats, ..self }
    }

    pub fn with_shared_floats_per_thread(self, shared_floats_per_thread: usize) -> Self {
        Self { shared_floats_per_thread, ..self }
    }

    /// The compiler widens reads of shared memory to 16 bytes, so the last one needs room for that.
    pub(super) fn shared_bytes(&self, threads: usize) -> usize {
        (self.shared_bytes + 4 * threads * self.shared_floats_per_thread).next_multiple_of(16)
    }

    /// The blocks along x, y and z.
    pub(super) fn blocks_of(&self, threads: usize) -> [u32; 3] {
        let across = if self.in_threads { self.across.div_ceil(threads) } else { self.across };
        let deep = self.down.div_ceil(MAX_BLOCKS_DOWN);
        [across, self.down.div_ceil(deep), deep].map(|value| value as u32)
    }
}

/// One launch of a kernel of ours.
pub struct Launch {
    pub(super) unit: Unit<'static>,
    /// As profilers show it: `c2net::<file>::<variant>::<kernel>`.
    pub(super) name: String,
    pub(super) grid: Grid,
    /// They are in the order of the kernel's parameters.
    pub(super) arguments: Arguments,
    /// Whether it is worth launching while the kernel before it runs, if it is able to wait for that one.
    pub(super) may_start_early: bool,
}

/// One thing that an op puts on the stream.
pub enum Work {
    Kernel(Launch),
    /// `tensors` are in the order of [`Convolution::roles`].
    Convolution {
        plan: Arc<Plan>,
        tensors: Vec<Arg>,
        workspace: Arg,
    },
}

/// What plans a launch plan's convolutions.
enum Site<'a> {
    Card(&'a Cuda),
    Description(&'a Planner),
}

/// All that one op puts on the stream, and the working memory for it.
pub struct LaunchPlan<'a> {
    site: Site<'a>,
    pub work: Vec<Work>,
    pub scratch_bytes: usize,
}

impl<'a> LaunchPlan<'a> {
    /// The card's context is current.
    pub(super) fn for_card(op: &dyn OnCuda, cuda: &'a Cuda) -> Result<Self> {
        Self::of(op, Site::Card(cuda))
    }

    /// For a card that need not be present. See [`Planner::for_description`].
    pub fn for_description(op: &dyn OnCuda, planner: &'a Planner) -> Result<Self> {
        Self::of(op, Site::Description(planner))
    }

    fn of(op: &dyn OnCuda, site: Site<'a>) -> Result<Self> {
        let mut plan = Self { site, work: Vec::new(), scratch_bytes: 0 };
        op.launches(&mut plan)?;
        Ok(plan)
    }

    /// Memory that lasts for this op's launches.
    pub fn scratch(&mut self, bytes: usize) -> Arg {
        let offset = self.scratch_bytes;
        self.scratch_bytes += bytes.next_multiple_of(256);
        Arg::Scratch(offset)
    }

    /// Adds a launch of the kernel `name`, which is `<file>::<kernel>`.
    pub fn launch(&mut self, name: &'static str, variant: Variant, grid: Grid, arguments: Arguments) {
        let (family, kernel) = name.split_once("::").unwrap_or_default();
        self.work.push(Work::Kernel(Launch {
            unit: Unit { family, tile: None },
            name: format!("c2net::{family}::{}x{}::{kernel}", variant.dtype, variant.pack),
            grid,
            arguments: arranged(arguments, family, kernel),
            may_start_early: true,
        }));
    }

    /// Adds a launch of a tile's kernel. The tile brings its own shared memory.
    pub fn launch_tile(&mut self, tile: Tile, grid: Grid, arguments: Arguments, may_start_early: bool) {
        self.work.push(Work::Kernel(Launch {
            unit: Unit::of_tile(tile),
            name: format!("c2net::{tile}::{}", tile.kernel()),
            grid: Grid { shared_bytes: tile.shared_bytes(), ..grid },
            arguments: arranged(arguments, tile.family(), tile.kernel()),
            may_start_early,
        }));
    }

    /// Adds the convolution if cuDNN has a plan for it, and says whether it has.
    pub fn try_convolve(&mut self, convolution: Convolution, tensors: &[Arg]) -> Result<bool> {
        let plan = match self.site {
            Site::Card(cuda) => cuda.planner()?.plan(convolution, Some(cuda))?,
            Site::Description(planner) => planner.plan(convolution, None)?,
        };
        let Some(plan) = plan else { return Ok(false) };
        let workspace = self.scratch(plan.workspace_bytes).when(plan.workspace_bytes > 0);
        self.work.push(Work::Convolution { plan, tensors: tensors.to_vec(), workspace });
        Ok(true)
    }

    /// Adds a convolution of cuDNN's. `tensors` are in the order of [`Convolution::roles`].
    pub fn convolve(&mut self, convolution: Convolution, tensors: &[Arg]) -> Result<()> {
        if !self.try_convolve(convolution, tensors)? {
            return Err(crate::engine::Error::Device(format!("cuDNN has no plan for {convolution:?}")));
        }
        Ok(())
    }
}

/// A mismatch depends on nothing but our own sources, and the case table launches every kernel, so it is a panic.
fn arranged(mut arguments: Arguments, family: &str, kernel: &str) -> Arguments {
    let Some(parameters) = declarations::parameters(family, kernel) else {
        panic!("kernels/{family}.cu has no kernel {kernel}");
    };
    if let Err(mismatch) = arguments.arrange(&parameters, family) {
        panic!("{family}::{kernel} {mismatch}");
    }
    arguments
}
