//! Loads each family of kernels when it is first needed.

use super::images::{IMAGES, Parameter, SOURCES, Signature, TOOLKIT, signatures};
use super::nvrtc::Nvrtc;
use super::recipe::{Launch, MAX_SHARED_BYTES};
use super::{Card, check};
use crate::engine::{Error, Result};
use cudarc::driver::sys;
use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;

/// A block gets more shared memory than this only on request.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;

#[derive(Default)]
pub(super) struct Modules(HashMap<&'static str, (sys::CUmodule, Vec<Signature>)>);

/// Code that the card can run, and its PTX: an embedded CUBIN, else a fresh one, else the embedded PTX itself.
fn code_for(family: &str, card: &Card) -> Result<(Vec<u8>, String)> {
    let image = IMAGES.iter().find(|image| image.family == family).filter(|_| card.driver / 1000 >= TOOLKIT / 1000);
    // A CUBIN runs on cards of its own major version and the same or a later minor one.
    let runs = |target: u32| target / 10 == card.capability / 10 && target <= card.capability;
    if let Some((image, cubin)) =
        image.and_then(|image| Some((image, image.cubins.iter().rfind(|cubin| runs(cubin.target))?)))
    {
        return Ok((cubin.code.into(), image.ptx.into()));
    }
    match Nvrtc::load(card.driver / 1000).and_then(|nvrtc| nvrtc.compile(SOURCES, family, card.capability)) {
        Ok(compiled) => Ok((compiled.cubin, compiled.ptx)),
        Err(cause) => match image.filter(|_| card.driver >= TOOLKIT) {
            Some(image) => Ok(([image.ptx.as_bytes(), &[0]].concat(), image.ptx.into())),
            None => Err(Error::Device(format!(
                "no built-in kernels suit this card and driver, and NVRTC cannot make them: {cause}"
            ))),
        },
    }
}

impl Modules {
    /// The launch's kernel, once its arguments are seen to match the compiled parameters. The context is current.
    pub fn function(&mut self, launch: &Launch, card: &Card) -> Result<sys::CUfunction> {
        let (family, name) = (launch.family(), launch.full_name());
        if !self.0.contains_key(family) {
            let ((code, ptx), mut module) = (code_for(family, card)?, null_mut());
            // SAFETY: the code is a whole CUBIN, or PTX that ends with a zero.
            check("loading kernels", unsafe { sys::cuModuleLoadData(&mut module, code.as_ptr().cast()) })?;
            self.0.insert(family, (module, signatures(&ptx)));
        }
        let (module, signatures) = &self.0[family];
        let signature = signatures.iter().find(|signature| signature.name == name);
        let signature = signature.ok_or_else(|| Error::Device(format!("there is no kernel {name}")))?;
        let given: Vec<Parameter> = launch.arguments.iter().map(|argument| argument.parameter()).collect();
        if given != signature.parameters {
            return Err(Error::Device(format!("{name} takes {:?}, and was given {given:?}", signature.parameters)));
        }
        let (symbol, mut function) = (CString::new(&*signature.symbol).unwrap_or_default(), null_mut());
        // SAFETY: the module is loaded, and the function comes from it.
        unsafe {
            check(&name, sys::cuModuleGetFunction(&mut function, *module, symbol.as_ptr()))?;
            if launch.grid.shared_bytes > DEFAULT_SHARED_BYTES - 1024 {
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                check(&name, sys::cuFuncSetAttribute(function, attribute, MAX_SHARED_BYTES as i32))?;
            }
        }
        Ok(function)
    }

    /// The context is current, and nothing is running.
    pub fn unload(&mut self) {
        for (_, (module, _)) in self.0.drain() {
            // SAFETY: it was loaded, and is unloaded once.
            unsafe { sys::cuModuleUnload(module) };
        }
    }
}
