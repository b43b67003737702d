//! The CUDA back end: one stream on a card's primary context. The libraries are loaded at run time, so one binary
//! serves machines with and without a GPU.

mod arguments;
mod binder;
mod card;
pub mod cudnn;
mod declarations;
mod foreign;
mod functions;
mod handles;
pub mod images;
mod launch_plan;
pub mod libraries;
mod modules;
pub mod nvrtc;
mod nvtx;
mod options;
mod pinned;
mod replay;
mod search;
pub mod signatures;
mod sys;
mod tensor_map;
pub mod tiles;
pub mod units;

pub(crate) use arguments::arguments;
pub use arguments::{Arg, Arguments, inputs, outputs};
pub use card::{Card, Limits};
pub use foreign::ForeignStream;
pub use launch_plan::{COMMON_SHARED_BYTES, Grid, LaunchPlan, OnCuda, Variant, Work};
pub use options::{Convolutions, CudaOptions, Notices, TuningCache};
pub(crate) use pinned::PinnedMemory;
pub(super) use replay::Replay;
pub use search::FOLDER_VARIABLE;
pub use tensor_map::{BoxShape, TensorMap};

use super::{Backend, Device};
use crate::engine::random::Stream;
use crate::engine::{Error, Result};
use cudnn::Planner;
use modules::Modules;
use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use sys::CUresult;

fn check(action: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = null();
    // SAFETY: the driver sets `text` to a static string, or leaves it null.
    let cause = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy() }
    };
    let message = format!("CUDA failed at {action}: {cause} (code {})", status as u32);
    Err(match status as u32 {
        // An uncorrectable memory or link error, or a kernel that faulted or ran too long.
        214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 => Error::Lost(message),
        _ => Error::Device(format!(
            "{message}; the call may be tried again without a restart, and if it keeps failing, run `c2net doctor`"
        )),
    })
}

/// Runs `work` during the device's turn, with its context current.
fn on_card<T>(device: &Device, work: impl FnOnce(&Cuda) -> Result<T>) -> Result<T> {
    let Backend::Cuda(cuda) = device.backend() else { unreachable!("the caller has checked that it is a card") };
    let _turn = device.take_turn();
    let _context = cuda.enter()?;
    work(cuda)
}

/// An allocation, which [`Cuda::free`] gives back.
pub(super) struct DeviceMemory(sys::CUdeviceptr);

impl DeviceMemory {
    pub fn address(&self) -> usize {
        self.0 as usize
    }
}

/// Keeps a context current, and then restores the one that the thread had.
pub(super) struct Entered(());

impl Entered {
    fn new(context: sys::CUcontext) -> Result<Self> {
        // SAFETY: the context is retained for longer than we live.
        check("entering the context", unsafe { sys::cuCtxPushCurrent_v2(context) }).map(Self)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it pops what `new` pushed.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

/// A stream on a card, with the kernels and the plans that it has loaded.
pub struct Cuda {
    pub options: CudaOptions,
    pub card: Card,
    context: sys::CUcontext,
    stream: sys::CUstream,
    /// Made when a program first needs cuDNN.
    planner: OnceLock<Planner>,
    modules: Mutex<Modules>,
}

// SAFETY: the handles belong to no thread, and the device that owns this lets one thread use them at a time.
unsafe impl Send for Cuda {}
// SAFETY: as above.
unsafe impl Sync for Cuda {}

impl Cuda {
    pub(super) fn new(ordinal: usize, options: CudaOptions) -> Result<Self> {
        let card = Card::at(ordinal)?;
        if card.limits.capability < 80 {
            return Err(Error::Device(format!(
                "{} is sm_{}, and sm_80 or later is needed",
                card.name, card.limits.capability
            )));
        }
        let mut cuda = Self {
            options,
            card,
            context: null_mut(),
            stream: null_mut(),
            planner: OnceLock::new(),
            modules: Mutex::default(),
        };
        // SAFETY: each pointer is to what the call writes, and `drop` releases what has been made.
        unsafe {
            check("opening the card", sys::cuDevicePrimaryCtxRetain(&mut cuda.context, cuda.card.handle))?;
            let _context = cuda.enter()?;
            check(
                "making a stream",
                sys::cuStreamCreate(&mut cuda.stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32),
            )?;
        }
        Ok(cuda)
    }

    /// Another stream on the same card.
    pub(super) fn sibling(&self) -> Result<Self> {
        Self::new(self.card.ordinal, self.options.clone())
    }

    /// The device's stream, as a host program would pass one of its own.
    pub(crate) fn raw_stream(&self) -> *mut std::ffi::c_void {
        self.stream.cast()
    }

    pub(super) fn enter(&self) -> Result<Entered> {
        Entered::new(self.context)
    }

    fn modules(&self) -> MutexGuard<'_, Modules> {
        self.modules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn launch_plan(&self, op: &dyn OnCuda) -> Result<LaunchPlan<'_>> {
        let _context = self.enter()?;
        LaunchPlan::for_card(op, self)
    }

    /// Loads cuDNN, if this card may use it.
    pub fn cudnn(&self) -> Result<&'static libraries::Cudnn> {
        if self.options.convolutions == Convolutions::Own {
            return Err(Error::NeedsCudnn("`--convolutions own` rules it out".into()));
        }
        let cudnn = libraries::cudnn()?;
        if cudnn.cuda_major > self.card.driver / 1000 {
            return Err(Error::NeedsCudnn(format!(
                "cuDNN is {cudnn}, and the driver supports only CUDA {}; update the driver, or install the cuDNN for that \
                 CUDA, and then restart the process",
                libraries::dotted(self.card.driver)
            )));
        }
        Ok(cudnn)
    }

    /// The context is current, and it is the device's turn.
    fn planner(&self) -> Result<&Planner> {
        if let Some(planner) = self.planner.get() {
            return Ok(planner);
        }
        self.cudnn()?;
        // SAFETY: the context is current, and `drop` ends the planner before the stream.
        let planner = unsafe { Planner::on_stream(self.stream) }?;
        Ok(self.planner.get_or_init(|| planner))
    }

    /// Begins the key of whatever is remembered of our kernels. It names the card, the driver and the code.
    pub fn identity(&self) -> String {
        let mut code = DefaultHasher::new();
        (images::BUILD, &self.options.edited_sources).hash(&mut code);
        format!("{}, build {:016x}", self.card, code.finish())
    }

    /// The card as cuDNN describes it, which is enough to plan for it on a machine without one.
    pub fn cudnn_description(&self) -> Result<String> {
        let _context = self.enter()?;
        self.cudnn()?;
        cudnn::describe_card(self.card.ordinal)
    }

    /// Zeroed, for whatever is queued next.
    pub(super) fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        let _context = self.enter()?;
        let mut address = 0;
        // SAFETY: the pointer is to what the call writes, and the allocation is as large as what is zeroed.
        unsafe {
            match sys::cuMemAlloc_v2(&mut address, bytes.max(1)) {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(Error::OutOfMemory { device: "the GPU", bytes }),
                status => check("allocating", status)?,
            }
            check("clearing memory", sys::cuMemsetD8Async(address, 0, bytes.max(1), self.stream))?;
        }
        Ok(DeviceMemory(address))
    }

    /// Waits for the queued work, which may still use the memory. Nothing may use it afterwards.
    pub(super) fn free(&self, memory: &DeviceMemory) {
        let Ok(_context) = self.enter() else { return };
        self.synchronize().ok();
        // SAFETY: it is ours, and its owner is being dropped.
        unsafe { sys::cuMemFree_v2(memory.0) };
    }

    pub(super) fn upload(&self, address: usize, bytes: &[u8]) -> Result<()> {
        let _context = self.enter()?;
        // SAFETY: the source stays borrowed until the copy has finished.
        check("uploading", unsafe {
            sys::cuMemcpyHtoDAsync_v2(address as u64, bytes.as_ptr().cast(), bytes.len(), self.stream)
        })?;
        self.synchronize()
    }

    pub(super) fn download(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        let _context = self.enter()?;
        // SAFETY: the target stays borrowed until the copy has finished.
        check("downloading", unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address as u64, bytes.len(), self.stream)
        })?;
        self.synchronize()
    }

    /// Queues a copy within the device. The context is current.
    pub(super) fn copy(&self, target: usize, source: usize, bytes: usize) -> Result<()> {
        // SAFETY: the driver checks both ranges.
        check("copying", unsafe { sys::cuMemcpyDtoDAsync_v2(target as u64, source as u64, bytes, self.stream) })
    }

    /// Writes values of either sign that are small and finite in every type. On zeros a card runs faster than it ever will.
    pub(super) fn fill_with_noise(&self, address: usize, bytes: usize) -> Result<()> {
        let _context = self.enter()?;
        let seed: Vec<u16> = (0..1 << 13).map(|index| Stream::new(0).bits(index) as u16 & 0x83ff | 0x3800).collect();
        let mut filled = bytes.min(2 * seed.len());
        if filled > 0 {
            self.upload(address, &bytemuck::cast_slice(&seed)[..filled])?;
        }
        while filled < bytes {
            self.copy(address + filled, address, filled.min(bytes - filled))?;
            filled *= 2;
        }
        Ok(())
    }

    /// Tells a profiler that was started with its capture off to switch it on or off.
    pub fn set_profiling(&self, on: bool) -> Result<()> {
        let _context = self.enter()?;
        // SAFETY: the context is current. Without a profiler they do nothing, and their status is of no use.
        unsafe { if on { sys::cuProfilerStart() } else { sys::cuProfilerStop() } };
        Ok(())
    }

    /// The context is current.
    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        check("running kernels", unsafe { sys::cuStreamSynchronize(self.stream) })
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if self.context.is_null() {
            return;
        }
        if let Ok(_context) = self.enter() {
            self.planner.take();
            self.modules().unload();
            if !self.stream.is_null() {
                // SAFETY: it is ours, and every buffer and program that used it has gone.
                unsafe { sys::cuStreamDestroy_v2(self.stream) };
            }
        }
        // SAFETY: it releases what `new` retained.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.card.handle) };
    }
}
