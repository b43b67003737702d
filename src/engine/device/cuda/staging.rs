//! A program's inputs and outputs, on their way through pinned memory.
//!
//! On an idle device an input is copied straight to its place. While a replay is running, it is copied on a second
//! stream to a landing area, and moves to its place just before the next replay, so the upload overlaps the compute.
//! The first read after a replay brings back all outputs, with the only synchronisation.

use super::handles::Event;
use super::sys;
use super::{Cuda, DeviceMemory, check};
use crate::engine::Result;
use crate::engine::device::{Backend, Device};
use std::ptr::null_mut;

/// One tensor: its place on the device, and in the staging memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot {
    pub address: usize,
    pub offset: usize,
    pub bytes: usize,
}

pub(crate) struct Staging {
    pinned: *mut u8,
    /// As large as the inputs, which come first in the staging memory.
    landing: Option<DeviceMemory>,
    copy_stream: sys::CUstream,
    /// The uploads have landed, and the last replay has taken its inputs.
    landed: Event,
    taken: Event,
    waiting: Vec<Slot>,
    running: bool,
    fetched: bool,
    device: Device,
}

// SAFETY: the handles belong to no thread, and the pinned memory is ours alone.
unsafe impl Send for Staging {}

/// Runs `work` during the device's turn, with its context current.
pub(super) fn on_card<T>(device: &Device, work: impl FnOnce(&Cuda) -> Result<T>) -> Result<T> {
    let Backend::Cuda(cuda) = device.backend() else { unreachable!("the caller has checked that it is a card") };
    let _turn = device.take_turn();
    let _context = cuda.enter()?;
    work(cuda)
}

impl Staging {
    /// `None` on the CPU, whose memory is the host's. Slots lie within `bytes`, and inputs within `input_bytes`.
    pub fn new(device: &Device, bytes: usize, input_bytes: usize, inputs: usize) -> Result<Option<Self>> {
        if !device.is_cuda() {
            return Ok(None);
        }
        let (landed, taken) = on_card(device, |cuda| Ok((Event::new(cuda, false)?, Event::new(cuda, false)?)))?;
        let waiting = Vec::with_capacity(inputs);
        let device = device.clone();
        let mut staging = Self {
            pinned: null_mut(),
            landing: None,
            copy_stream: null_mut(),
            landed,
            taken,
            waiting,
            running: false,
            fetched: false,
            device,
        };
        on_card(&staging.device, |cuda| {
            staging.landing = Some(cuda.allocate(input_bytes)?);
            // SAFETY: each pointer is to what the call writes. Flags of 0 keep the memory fast to read.
            unsafe {
                check("pinning memory", sys::cuMemHostAlloc((&raw mut staging.pinned).cast(), bytes.max(1), 0))?;
                check(
                    "making a stream",
                    sys::cuStreamCreate(&mut staging.copy_stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32),
                )
            }
        })?;
        Ok(Some(staging))
    }

    fn landing(&self, slot: Slot) -> usize {
        self.landing.as_ref().map_or(0, DeviceMemory::address) + slot.offset
    }

    /// For the next replay.
    pub fn write(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        assert_eq!(slot.bytes, bytes.len());
        let overlapped = self.running || !self.waiting.is_empty();
        // SAFETY: the slot lies in the pinned memory. A copy from it that is still under way is either waited for, or
        // is overtaken by this one on the same stream.
        on_card(&self.device, |cuda| unsafe {
            if self.running && self.waiting.is_empty() {
                check("waiting for an upload", sys::cuEventSynchronize(self.taken.raw))?;
            }
            let pinned = self.pinned.add(slot.offset);
            pinned.copy_from_nonoverlapping(bytes.as_ptr(), slot.bytes);
            let (target, stream) =
                if overlapped { (self.landing(slot), self.copy_stream) } else { (slot.address, cuda.stream) };
            check("uploading", sys::cuMemcpyHtoDAsync_v2(target as u64, pinned.cast(), slot.bytes, stream))
        })?;
        if overlapped && !self.waiting.contains(&slot) {
            self.waiting.push(slot);
        }
        Ok(())
    }

    /// Call it just before a replay is queued.
    pub fn hand_over(&mut self) -> Result<()> {
        on_card(&self.device, |cuda| {
            if !self.waiting.is_empty() {
                self.landed.record(self.copy_stream, false)?;
                // SAFETY: the event and the stream are live.
                check("ordering an upload", unsafe { sys::cuStreamWaitEvent(cuda.stream, self.landed.raw, 0) })?;
                self.waiting.iter().try_for_each(|&slot| cuda.copy(slot.address, self.landing(slot), slot.bytes))?;
            }
            self.taken.record(cuda.stream, false)
        })?;
        self.waiting.clear();
        self.running = true;
        self.fetched = false;
        Ok(())
    }

    /// `slot` is one of `outputs`.
    pub fn read(&mut self, outputs: &[Slot], slot: Slot, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(slot.bytes, bytes.len());
        if !self.fetched {
            on_card(&self.device, |cuda| {
                for output in outputs {
                    // SAFETY: the slot lies in the pinned memory, which is not read until the stream has finished.
                    let status = unsafe {
                        sys::cuMemcpyDtoHAsync_v2(
                            self.pinned.add(output.offset).cast(),
                            output.address as u64,
                            output.bytes,
                            cuda.stream,
                        )
                    };
                    check("downloading", status)?;
                }
                cuda.synchronize()
            })?;
            self.running = false;
            self.fetched = true;
        }
        // SAFETY: the slot lies in the pinned memory, and its copy has finished.
        unsafe { self.pinned.add(slot.offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), slot.bytes) };
        Ok(())
    }

    /// Drops the inputs that are still on their way, and waits until nothing uses the staging memory.
    pub fn reset(&mut self) -> Result<()> {
        if self.running || !self.waiting.is_empty() {
            // SAFETY: the stream is ours.
            let drain = || check("uploading", unsafe { sys::cuStreamSynchronize(self.copy_stream) });
            on_card(&self.device, |cuda| drain().and(cuda.synchronize()))?;
        }
        self.waiting.clear();
        self.running = false;
        self.fetched = false;
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.reset().ok();
        let release = |cuda: &Cuda| {
            // Freeing waits for the main stream.
            self.landing.iter().for_each(|landing| cuda.free(landing));
            // SAFETY: they are ours, and both streams are idle.
            unsafe {
                (!self.pinned.is_null()).then(|| sys::cuMemFreeHost(self.pinned.cast()));
                (!self.copy_stream.is_null()).then(|| sys::cuStreamDestroy_v2(self.copy_stream));
            }
            Ok(())
        };
        on_card(&self.device, release).ok();
    }
}
