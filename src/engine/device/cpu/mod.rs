//! The CPU back end: threads, instruction-set dispatch and micro-kernels.

mod call;
mod isa;
pub(crate) mod lanes;
pub(crate) mod math;
mod pool;
pub(crate) mod tile;

pub use call::{Call, OnCpu, Scratch};
pub(crate) use call::{Shared, carve, chunks, parallel, tasks};
pub use isa::{Isa, Maker};
pub(crate) use pool::Pool;

use crate::engine::{Error, Result};
use memmap2::{MmapOptions, MmapRaw};

/// A pool of threads, and the micro-kernels that they run.
pub struct Cpu {
    isa: Isa,
    pub(super) pool: Pool,
}

impl Cpu {
    pub(super) fn new(threads: usize, isa: Isa) -> Result<Self> {
        if !isa.is_available() {
            return Err(Error::Device(format!("this processor cannot run {isa}")));
        }
        Ok(Self { isa, pool: Pool::new(threads.max(1))? })
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Zeroed memory straight from the system, which costs nothing until it is touched.
pub(super) struct Pages(MmapRaw);

impl Pages {
    pub fn zeros(bytes: usize) -> Result<Self> {
        let map = MmapOptions::new().len(bytes.max(1)).map_anon();
        let map = map.map_err(|_| Error::OutOfMemory { device: "the CPU", bytes })?;
        let pages = Self(map.into());
        pages.expect_use(true);
        Ok(pages)
    }

    /// Memory that will be used gets huge pages where the system allows, for fewer faults and TLB misses. A huge page
    /// can span neighbouring buffers, so memory that will not be must say so.
    pub fn expect_use(&self, used: bool) {
        #[cfg(target_os = "linux")]
        self.0.advise(if used { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage }).ok();
    }

    pub fn address(&self) -> usize {
        self.0.as_mut_ptr() as usize
    }
}
