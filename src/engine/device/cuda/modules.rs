//! Loads each family of kernels when it is first needed.

use super::images::{IMAGES, Parameter, SOURCES, Signature, TOOLKIT, WAIT_MARK, resources, signatures};
use super::nvrtc::{Compiled, Nvrtc};
use super::recipe::{Launch, MAX_SHARED_BYTES};
use super::{Cuda, check};
use crate::engine::device::KernelInfo;
use crate::engine::{Error, Result};
use cudarc::driver::sys;
use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;

/// A block gets more shared memory than this only on request. The rest of 48 KiB is left for static arrays.
const DEFAULT_SHARED_BYTES: usize = 40 << 10;

/// Older drivers cannot capture a kernel that starts early.
const EARLY_START_DRIVER: u32 = 12030;

pub(super) struct Function {
    pub raw: sys::CUfunction,
    /// It may be launched while the kernel before it runs, since it waits for that one itself.
    pub starts_early: bool,
}

struct Module {
    raw: sys::CUmodule,
    signatures: Vec<Signature>,
    log: String,
}

#[derive(Default)]
pub(super) struct Modules(HashMap<&'static str, Module>);

/// Code that the card can run: an embedded CUBIN, else a fresh one, else the embedded PTX in a CUBIN's place.
/// Edited sources are always compiled afresh.
fn code_for(family: &str, cuda: &Cuda) -> Result<Compiled> {
    let (card, edited) = (&cuda.card, &cuda.options.edited_sources);
    let image = IMAGES.iter().find(|image| image.family == family);
    let image = image.filter(|_| edited.is_empty() && card.driver / 1000 >= TOOLKIT / 1000);
    // A CUBIN runs on cards of its own major version and the same or a later minor one.
    let runs = |target: u32| target / 10 == card.capability / 10 && target <= card.capability;
    if let Some((image, cubin)) =
        image.and_then(|image| Some((image, image.cubins.iter().rfind(|cubin| runs(cubin.target))?)))
    {
        return Ok(Compiled { cubin: cubin.code(), ptx: image.ptx(), log: cubin.log.into() });
    }
    let mut sources: Vec<(&str, &str)> = edited.iter().map(|(name, text)| (&name[..], &text[..])).collect();
    sources.extend(SOURCES.iter().filter(|source| edited.iter().all(|(name, _)| name != source.0)));
    match (Nvrtc::load(card.driver / 1000), image.filter(|_| card.driver >= TOOLKIT)) {
        (Ok(nvrtc), None) => nvrtc.compile(&sources, family, card.capability).map_err(Error::Device),
        (Err(cause), None) => Err(Error::Device(format!("the kernels must be compiled for this card, and {cause}"))),
        (nvrtc, Some(image)) => {
            // It was made for sm_80, where the wait is only its mark.
            let ptx = image.ptx().replace(WAIT_MARK, "");
            let as_ptx = |_| Compiled { cubin: format!("{ptx}\0").into_bytes(), ptx, log: String::new() };
            Ok(nvrtc.and_then(|nvrtc| nvrtc.compile(&sources, family, card.capability)).unwrap_or_else(as_ptx))
        }
    }
}

impl Modules {
    /// The launch's kernel, once its arguments are seen to match the compiled parameters. The context is current.
    pub fn function(&mut self, launch: &Launch, cuda: &Cuda) -> Result<(Function, KernelInfo)> {
        let (family, name) = (launch.family(), launch.full_name());
        if !self.0.contains_key(family) {
            let (Compiled { cubin, ptx, log }, mut raw) = (code_for(family, cuda)?, null_mut());
            // SAFETY: the code is a whole CUBIN, or PTX that ends with a zero.
            check("loading kernels", unsafe { sys::cuModuleLoadData(&mut raw, cubin.as_ptr().cast()) })?;
            self.0.insert(family, Module { raw, signatures: signatures(&ptx), log });
        }
        let module = &self.0[family];
        let signature = module.signatures.iter().find(|signature| signature.name == name);
        let signature = signature.ok_or_else(|| Error::Device(format!("there is no kernel {name}")))?;
        let given: Vec<Parameter> = launch.arguments.iter().map(|argument| argument.parameter()).collect();
        if given != signature.parameters {
            return Err(Error::Device(format!("{name} takes {:?}, and was given {given:?}", signature.parameters)));
        }
        let threads = signature.threads;
        if !(32..=1024).contains(&threads) || !threads.is_multiple_of(32) {
            return Err(Error::Device(format!(
                "{name} has blocks of {threads} threads; KERNEL() takes 32 to 1024, in whole warps"
            )));
        }
        let (symbol, mut function) = (CString::new(&*signature.symbol).unwrap_or_default(), null_mut());
        let shared_bytes = launch.grid.shared_bytes(threads);
        // SAFETY: the module is loaded, and the function comes from it.
        unsafe {
            check(&name, sys::cuModuleGetFunction(&mut function, module.raw, symbol.as_ptr()))?;
            if shared_bytes > DEFAULT_SHARED_BYTES {
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                check(&name, sys::cuFuncSetAttribute(function, attribute, MAX_SHARED_BYTES as i32))?;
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
        let can_wait = cuda.card.capability >= 90 && cuda.card.driver >= EARLY_START_DRIVER;
        Ok((Function { raw: function, starts_early: signature.waits && can_wait }, info))
    }

    /// The context is current, and nothing is running.
    pub fn unload(&mut self) {
        for (_, module) in self.0.drain() {
            // SAFETY: it was loaded, and is unloaded once.
            unsafe { sys::cuModuleUnload(module.raw) };
        }
    }
}
