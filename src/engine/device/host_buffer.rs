use super::Device;
use super::cpu::Pages;
use super::cuda::PinnedMemory;
use crate::engine::Result;
use std::ops::{Deref, DerefMut};

/// Bytes in the host's memory that a device can read in place. For a card they are pinned.
pub struct HostBuffer {
    memory: Memory,
    bytes: usize,
}

enum Memory {
    Pageable(Pages),
    Pinned(PinnedMemory),
}

impl HostBuffer {
    /// The buffer starts at a multiple of 16.
    pub fn zeros(device: &Device, bytes: usize) -> Result<Self> {
        let memory = if device.is_cuda() {
            Memory::Pinned(PinnedMemory::zeros(device, bytes)?)
        } else {
            Memory::Pageable(Pages::zeros(bytes)?)
        };
        Ok(Self { memory, bytes })
    }

    /// The address of its first byte, which is the same for the host and the device.
    pub fn address(&self) -> usize {
        match &self.memory {
            Memory::Pageable(pages) => pages.address(),
            Memory::Pinned(pinned) => pinned.address(),
        }
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is ours and initialised. Whoever lets a card write it waits before reading.
        unsafe { std::slice::from_raw_parts(self.address() as *const u8, self.bytes) }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address() as *mut u8, self.bytes) }
    }
}
