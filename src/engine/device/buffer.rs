use super::cpu::Pages;
use super::cuda::DeviceMemory;
use super::{Backend, Device};
use crate::engine::Result;

/// Bytes on a device, at an address that is a multiple of 256.
pub(crate) struct Buffer {
    memory: Memory,
    bytes: usize,
    device: Device,
}

enum Memory {
    Host(Pages),
    Card(DeviceMemory),
}

impl Buffer {
    pub fn zeros(device: &Device, bytes: usize) -> Result<Self> {
        let _turn = device.take_turn();
        let memory = match device.backend() {
            Backend::Cpu(_) => Memory::Host(Pages::zeros(bytes)?),
            Backend::Cuda(cuda) => Memory::Card(cuda.allocate(bytes)?),
        };
        Ok(Self { memory, bytes, device: device.clone() })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn address(&self) -> usize {
        match &self.memory {
            Memory::Host(pages) => pages.address(),
            Memory::Card(memory) => memory.address(),
        }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.bytes);
        let _turn = self.device.take_turn();
        let target = self.address() + offset;
        match self.device.backend() {
            // SAFETY: the range is inside the buffer, and nothing else runs on the device during our turn.
            Backend::Cpu(_) => unsafe { (target as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) },
            Backend::Cuda(cuda) => cuda.upload(target, bytes)?,
        }
        Ok(())
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.bytes);
        let _turn = self.device.take_turn();
        let source = self.address() + offset;
        match self.device.backend() {
            // SAFETY: as in `write`.
            Backend::Cpu(_) => unsafe { (source as *const u8).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) },
            Backend::Cuda(cuda) => cuda.download(source, bytes)?,
        }
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let (Memory::Card(memory), Backend::Cuda(cuda)) = (&self.memory, self.device.backend()) {
            let _turn = self.device.take_turn();
            cuda.free(memory);
        }
    }
}
