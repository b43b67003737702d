use super::cpu::Pages;
use super::cuda::DeviceMemory;
use super::{Backend, Deferred, Device};
use crate::engine::{Result, Spec};
use std::sync::OnceLock;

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

    /// Tells the system whether the memory deserves huge pages.
    pub fn expect_use(&self, used: bool) {
        if let Memory::Host(pages) = &self.memory {
            pages.expect_use(used);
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

    /// Writes an f32 tensor at its start. On the CPU every thread fetches a part.
    pub fn fill(&self, spec: &Spec, source: &dyn Deferred) -> Result<()> {
        assert!(4 * spec.elements() <= self.bytes);
        let Backend::Cpu(cpu) = self.device.backend() else {
            let mut values = vec![0.0; spec.elements()];
            source.fill(0, &mut values)?;
            return self.write(0, bytemuck::cast_slice(&values));
        };
        let row_length = spec.elements() / spec.shape[0];
        let start = self.address();
        let rows = (1_usize << 15).div_ceil(row_length);
        let failure = OnceLock::new();
        let _turn = self.device.take_turn();
        // SAFETY: the parts are disjoint and inside the buffer, and nothing else runs on the device during our turn.
        unsafe {
            cpu.pool.run(spec.shape[0].div_ceil(rows), &|task, _| {
                let first = task * rows;
                let count = rows.min(spec.shape[0] - task * rows);
                let part =
                    std::slice::from_raw_parts_mut((start as *mut f32).add(first * row_length), count * row_length);
                source.fill(first, part).unwrap_or_else(|cause| drop(failure.set(cause)));
            });
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// On a card, for timing. It does nothing on the CPU, whose speed does not depend on the values.
    pub fn fill_with_noise(&self, offset: usize, bytes: usize) -> Result<()> {
        assert!(offset + bytes <= self.bytes);
        let _turn = self.device.take_turn();
        self.device.as_cuda().map_or(Ok(()), |cuda| cuda.fill_with_noise(self.address() + offset, bytes))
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
