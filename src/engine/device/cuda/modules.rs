//! Loads each unit of kernels when it is first needed.

use super::images::{IMAGES, SOURCES, TOOLKIT};
use super::launch_plan::{COMMON_SHARED_BYTES, Launch};
use super::nvrtc::{Compiled, Nvrtc};
use super::signatures::{Parameter, Signature, WAIT_MARK, resources, signatures};
use super::units::{Unit, targets};
use super::{Cuda, check, sys};
use crate::engine::device::KernelInfo;
use crate::engine::{Error, Result};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;
use std::ptr::null_mut;

/// A block gets more shared memory than this only on request. The rest of 48 KiB is left for static arrays.
const DEFAULT_SHARED_BYTES: usize = 40 << 10;

/// Older drivers cannot capture a kernel that starts early.
const EARLY_START_DRIVER: u32 = 12030;

pub(super) struct Function {
    pub raw: sys::CUfunction,
    /// It can be launched while the kernel before it runs, since it waits for that one itself.
    pub can_start_early: bool,
}

struct Module {
    raw: sys::CUmodule,
    signatures: Vec<Signature>,
    log: String,
}

#[derive(Default)]
pub(super) struct Modules(HashMap<Unit<'static>, Module>);

/// Code that the card can run: an embedded CUBIN, else a fresh one, else the embedded PTX in a CUBIN's place.
/// What an edited file touches is always compiled afresh.
fn code_for(unit: Unit<'_>, cuda: &Cuda) -> Result<Compiled> {
    let card = &cuda.card;
    let capability = card.limits.capability;
    let mut edited: Vec<(&str, &str)> = Vec::new();
    let mut is_edited = false;
    for (name, text) in &cuda.options.edited_sources {
        if !SOURCES.contains(&(name, text)) {
            edited.push((name, text));
            // Any file may include a header.
            is_edited |= name.ends_with(".cuh") || *name == format!("{}.cu", unit.family);
        }
    }
    let driver_loads_images = card.driver / 1000 >= TOOLKIT / 1000;
    let name = unit.name();
    let image = if driver_loads_images && !is_edited { IMAGES.iter().find(|image| image.name == name) } else { None };
    if let Some(image) = image
        && let Some(cubin) = image.cubins.iter().rfind(|cubin| cubin.runs_on(capability))
    {
        return Ok(Compiled { cubin: cubin.code(), ptx: image.outline.into(), log: cubin.log.into() });
    }

    let mut sources = edited.clone();
    sources.extend(SOURCES.iter().filter(|source| edited.iter().all(|(name, _)| *name != source.0)));
    let specific = format!("{capability}a");
    let is_specific = targets(unit.source(&sources).map_err(Error::Device)?).contains(&&*specific);
    let target = if is_specific { specific } else { capability.to_string() };
    let compiled = Nvrtc::load(card.driver / 1000)
        .map_err(|cause| format!("the kernels must be compiled for this card, and {cause}"))
        .and_then(|nvrtc| nvrtc.compile(&sources, unit, &target));
    match image.filter(|_| card.driver >= TOOLKIT) {
        Some(image) if compiled.is_err() => {
            // It was made for sm_80, where the wait is only its mark.
            let ptx = image.ptx().replace(WAIT_MARK, "");
            Ok(Compiled { cubin: format!("{ptx}\0").into_bytes(), ptx, log: String::new() })
        }
        _ => compiled.map_err(Error::Device),
    }
}

impl Modules {
    /// The launch's kernel, once its arguments are seen to match the compiled parameters. The context is current.
    pub fn function(&mut self, launch: &Launch, cuda: &Cuda) -> Result<(Function, KernelInfo)> {
        let name = launch.name.clone();
        let module = match self.0.entry(launch.unit) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => {
                let Compiled { cubin, ptx, log } = code_for(launch.unit, cuda)?;
                let mut raw = null_mut();
                // SAFETY: the code is a whole CUBIN, or PTX that ends with a zero.
                check("loading kernels", unsafe { sys::cuModuleLoadData(&mut raw, cubin.as_ptr().cast()) })?;
                place.insert(Module { raw, signatures: signatures(&ptx), log })
            }
        };
        let signature = module.signatures.iter().find(|signature| signature.name == name);
        let signature = signature.ok_or_else(|| Error::Device(format!("there is no kernel {name}")))?;
        let given: Vec<Parameter> = launch.arguments.values().map(|argument| argument.parameter()).collect();
        if given != signature.parameters {
            return Err(Error::Device(format!("{name} takes {:?}, and was given {given:?}", signature.parameters)));
        }
        let threads = signature.threads;
        if !(32..=1024).contains(&threads) || !threads.is_multiple_of(32) {
            return Err(Error::Device(format!(
                "{name} has blocks of {threads} threads; KERNEL() takes 32 to 1024, in whole warps"
            )));
        }
        let symbol = CString::new(&*signature.symbol).unwrap_or_default();
        let mut function = null_mut();
        let shared_bytes = launch.grid.shared_bytes(threads);
        // SAFETY: the module is loaded, and the function comes from it.
        unsafe {
            check(&name, sys::cuModuleGetFunction(&mut function, module.raw, symbol.as_ptr()))?;
            if shared_bytes > DEFAULT_SHARED_BYTES {
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // Other launches of the same kernel may need more. Only a tile, whose need is fixed, goes past the common limit.
                let most = shared_bytes.max(COMMON_SHARED_BYTES);
                check(&name, sys::cuFuncSetAttribute(function, attribute, most as i32))?;
            }
        }
        let used = resources(&module.log, &signature.symbol);
        let info = KernelInfo {
            name,
            threads: Some(threads),
            registers: used.map(|used| used.registers),
            shared_bytes: Some(shared_bytes + used.map_or(0, |used| used.shared_bytes)),
            spill_bytes: used.map(|used| used.spill_bytes),
        };
        let can_wait = cuda.card.limits.capability >= 90 && cuda.card.driver >= EARLY_START_DRIVER;
        Ok((Function { raw: function, can_start_early: signature.waits && can_wait }, info))
    }

    /// The context is current, and nothing is running.
    pub fn unload(&mut self) {
        for (_, module) in self.0.drain() {
            // SAFETY: it was loaded, and is unloaded once.
            unsafe { sys::cuModuleUnload(module.raw) };
        }
    }
}
