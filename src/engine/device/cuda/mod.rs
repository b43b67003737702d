//! The CUDA back end: one stream on a card's primary context. The libraries are loaded at run time, so one binary
//! serves machines with and without a GPU.

pub mod cudnn;
mod foreign;
mod handles;
pub mod images;
pub mod libraries;
mod modules;
pub mod nvrtc;
mod nvtx;
mod recipe;
mod replay;
mod search;
mod staging;

pub use foreign::ForeignStream;
pub use recipe::{Arg, Grid, MAX_SHARED_BYTES, OnCuda, Recipe, Variant, Work};
pub(super) use replay::Replay;
pub use search::FOLDER_VARIABLE;
pub(crate) use staging::{Slot, Staging};

use crate::engine::{Error, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudnn::{PlanCache, Planner};
use modules::Modules;
use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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

#[derive(Clone, Debug)]
pub struct Card {
    pub ordinal: usize,
    pub name: String,
    /// 90 for compute capability 9.0.
    pub capability: u32,
    pub memory_bytes: usize,
    /// See [`libraries::driver_version`].
    pub driver: u32,
    handle: sys::CUdevice,
}

impl Card {
    pub fn all() -> Result<Vec<Self>> {
        let (driver, mut count) = (libraries::driver_version()?, 0);
        // SAFETY: the driver is loaded, and each pointer is to what the call writes.
        unsafe {
            check("starting the driver", sys::cuInit(0))?;
            check("counting cards", sys::cuDeviceGetCount(&mut count))?;
            let describe = |ordinal| {
                let (mut handle, mut name, mut major, mut minor, mut memory_bytes) = (0, [0; 256], 0, 0, 0);
                let statuses = [
                    sys::cuDeviceGet(&mut handle, ordinal),
                    sys::cuDeviceGetName(name.as_mut_ptr(), 255, handle),
                    sys::cuDeviceGetAttribute(
                        &mut major,
                        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                        handle,
                    ),
                    sys::cuDeviceGetAttribute(
                        &mut minor,
                        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                        handle,
                    ),
                    sys::cuDeviceTotalMem_v2(&mut memory_bytes, handle),
                ];
                statuses.into_iter().try_for_each(|status| check("describing a card", status))?;
                let (name, capability) =
                    (CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned(), (10 * major + minor) as u32);
                Ok(Self { ordinal: ordinal as usize, name, capability, memory_bytes, driver, handle })
            };
            (0..count).map(describe).collect()
        }
    }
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

#[derive(Clone)]
pub struct CudaOptions {
    /// Replay each program as one graph.
    pub graphs: bool,
    /// Put an NVTX range around each layer's launches.
    pub name_layers: bool,
    /// Files, by name, that take the place of those of `kernels/`.
    pub edited_sources: Vec<(String, String)>,
    /// With one, cuDNN's engines are timed. Without, its heuristic decides.
    pub plan_cache: Option<Arc<dyn PlanCache>>,
}

impl Default for CudaOptions {
    fn default() -> Self {
        Self { graphs: true, name_layers: false, edited_sources: Vec::new(), plan_cache: None }
    }
}

pub struct Cuda {
    options: CudaOptions,
    pub card: Card,
    context: sys::CUcontext,
    stream: sys::CUstream,
    planner: Planner,
    modules: Mutex<Modules>,
}

// SAFETY: the handles belong to no thread, and the device that owns this lets one thread use them at a time.
unsafe impl Send for Cuda {}
// SAFETY: as above.
unsafe impl Sync for Cuda {}

impl Cuda {
    pub(super) fn new(ordinal: usize, options: CudaOptions) -> Result<Self> {
        let cards = Card::all()?;
        let missing = || Error::Device(format!("there is no cuda:{ordinal}; the driver sees {} cards", cards.len()));
        let card = cards.get(ordinal).ok_or_else(missing)?.clone();
        if card.capability < 80 {
            return Err(Error::Device(format!(
                "{} is sm_{}, and sm_80 or later is needed",
                card.name, card.capability
            )));
        }
        let cudnn = libraries::cudnn()?;
        if cudnn.cuda_major > card.driver / 1000 {
            return Err(Error::Unavailable(format!(
                "cuDNN is {cudnn}, and the driver supports only CUDA {}; update the driver, or install the cuDNN for that CUDA",
                libraries::dotted(card.driver)
            )));
        }
        let mut cuda = Self {
            options,
            card,
            context: null_mut(),
            stream: null_mut(),
            planner: Planner::unplaced(),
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
            cuda.planner = Planner::on_stream(cuda.stream)?;
        }
        Ok(cuda)
    }

    /// Another stream on the same card.
    pub(super) fn sibling(&self) -> Result<Self> {
        Self::new(self.card.ordinal, self.options.clone())
    }

    pub(super) fn enter(&self) -> Result<Entered> {
        Entered::new(self.context)
    }

    fn modules(&self) -> MutexGuard<'_, Modules> {
        self.modules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn recipe(&self, op: &dyn OnCuda) -> Result<Recipe<'_>> {
        let _context = self.enter()?;
        Recipe::of(op, &self.planner, Some(self))
    }

    /// The card as cuDNN describes it, which is enough to plan for it on a machine without one.
    pub fn cudnn_description(&self) -> Result<String> {
        let _context = self.enter()?;
        cudnn::describe_card(self.card.ordinal)
    }

    /// Zeroed, for whatever is queued next.
    pub(super) fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        let (_context, mut address) = (self.enter()?, 0);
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
            self.planner = Planner::unplaced();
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
