//! Working with memory and streams that belong to the host program, which shares the card's primary context.

use super::check;
use super::handles::Event;
use super::on_card;
use super::sys;
use crate::engine::error::require;
use crate::engine::{Device, Result};
use std::ffi::c_void;

/// Orders a device's stream with another, without the host waiting.
pub struct ForeignStream {
    event: Event,
    device: Device,
}

// SAFETY: the event belongs to no thread, and is used during the device's turn.
unsafe impl Send for ForeignStream {}

impl ForeignStream {
    /// `None` on the CPU.
    pub fn new(device: &Device) -> Result<Option<Self>> {
        let made = device.is_cuda().then(|| on_card(device, |cuda| Event::new(cuda, false)));
        Ok(made.transpose()?.map(|event| Self { event, device: device.clone() }))
    }

    /// A kernel that read a bad address would end CUDA for the whole process, so both ends are asked after first.
    pub fn require_reachable(&self, address: u64, bytes: usize) -> Result<()> {
        on_card(&self.device, |_| {
            for end in [address, address.saturating_add(bytes as u64 - 1)] {
                let mut seen = 0_u64;
                let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
                // SAFETY: the attribute is an address, and the driver checks the one that it is asked about.
                let status = unsafe { sys::cuPointerGetAttribute((&raw mut seen).cast(), attribute, end) };
                let is_unknown = status == sys::CUresult::CUDA_ERROR_INVALID_VALUE
                    || (status == sys::CUresult::CUDA_SUCCESS && seen != end);
                require!(
                    !is_unknown,
                    "frame",
                    "{bytes} bytes at {address:#x} are not all in memory that the card can read"
                );
                check("finding a frame", status)?;
            }
            Ok(())
        })
    }

    /// Our later work waits for what is on `stream` now.
    ///
    /// # Safety
    /// It is null or a live stream of the same context.
    pub unsafe fn follow(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        on_card(&self.device, |cuda| unsafe { self.order(stream.cast(), cuda.stream) })
    }

    /// Later work on `stream` waits for what is on ours now.
    ///
    /// # Safety
    /// As for [`ForeignStream::follow`].
    pub unsafe fn lead(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        on_card(&self.device, |cuda| unsafe { self.order(cuda.stream, stream.cast()) })
    }

    unsafe fn order(&self, first: sys::CUstream, second: sys::CUstream) -> Result<()> {
        self.event.record(first, false)?;
        // SAFETY: the event is ours, and the streams are live.
        check("ordering two streams", unsafe { sys::cuStreamWaitEvent(second, self.event.raw, 0) })
    }
}
