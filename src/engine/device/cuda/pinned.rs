//! Host memory that a card's kernels can read and write.

use super::{check, on_card, sys};
use crate::engine::{Device, Error, Result};

/// With unified addressing, which every supported card has, its address is the same on the card.
pub(crate) struct PinnedMemory {
    address: usize,
    device: Device,
}

impl PinnedMemory {
    pub fn zeros(device: &Device, bytes: usize) -> Result<Self> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the pointer is to what the call writes. Flags of 0 keep the memory fast for the host to read.
        on_card(device, |_| match unsafe { sys::cuMemHostAlloc(&mut start, bytes.max(1), 0) } {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory { device: "the CPU", bytes }),
            status => check("pinning memory", status),
        })?;
        // SAFETY: the allocation is at least this long.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(Self { address: start as usize, device: device.clone() })
    }

    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        let free = |cuda: &super::Cuda| {
            // Queued kernels may still use it.
            cuda.synchronize().ok();
            // SAFETY: it is ours, and the stream is idle.
            check("freeing pinned memory", unsafe { sys::cuMemFreeHost(self.address as *mut _) })
        };
        on_card(&self.device, free).ok();
    }
}
