//! What a card is, as the driver describes it.

use super::sys::{self, CUdevice_attribute::*};
use super::tiles::{Form, Tile};
use super::{check, libraries};
use crate::engine::{Error, Result};
use std::ffi::CStr;

/// What lowering must know of a card to choose kernels and grids for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// 90 for compute capability 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    /// The most that one block may ask for.
    pub shared_bytes: usize,
}

impl Limits {
    pub fn can_run(&self, tile: Tile) -> bool {
        let has_instructions = self.capability == 90 || !matches!(tile.form, Form::Hopper(_));
        has_instructions && tile.shared_bytes() <= self.shared_bytes
    }
}

/// One GPU of this machine.
#[derive(Clone, Debug)]
pub struct Card {
    pub ordinal: usize,
    pub name: String,
    pub limits: Limits,
    pub memory_bytes: usize,
    /// See [`libraries::driver_version`].
    pub driver: u32,
    pub(super) handle: sys::CUdevice,
}

impl Card {
    pub fn all() -> Result<Vec<Self>> {
        let driver = libraries::driver_version()?;
        let mut count = 0;
        // SAFETY: the driver is loaded, and the pointer is to what the call writes.
        unsafe {
            check("starting the driver", sys::cuInit(0))?;
            check("counting cards", sys::cuDeviceGetCount(&mut count))?;
        }
        (0..count).map(|ordinal| Self::describe(ordinal, driver)).collect()
    }

    pub fn at(ordinal: usize) -> Result<Self> {
        let cards = Self::all()?;
        let missing = || Error::Device(format!("there is no cuda:{ordinal}; the driver sees {} cards", cards.len()));
        cards.get(ordinal).cloned().ok_or_else(missing)
    }

    fn describe(ordinal: i32, driver: u32) -> Result<Self> {
        const ACTION: &str = "describing a card";
        let mut handle = 0;
        let mut name = [0; 256];
        let mut memory_bytes = 0;
        // SAFETY: each pointer is to what the call writes, and the name's last byte stays zero.
        let name = unsafe {
            check(ACTION, sys::cuDeviceGet(&mut handle, ordinal))?;
            check(ACTION, sys::cuDeviceGetName(name.as_mut_ptr(), 255, handle))?;
            check(ACTION, sys::cuDeviceTotalMem_v2(&mut memory_bytes, handle))?;
            CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned()
        };
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to what the call writes.
            check(ACTION, unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, handle) }).map(|()| value as u32)
        };
        let limits = Limits {
            capability: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        };
        Ok(Self { ordinal: ordinal as usize, name, limits, memory_bytes, driver, handle })
    }
}

impl std::fmt::Display for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Limits { capability, multiprocessors, .. } = self.limits;
        let driver = libraries::dotted(self.driver);
        write!(f, "{}, sm_{capability}, {multiprocessors} multiprocessors, driver for CUDA {driver}", self.name)
    }
}
