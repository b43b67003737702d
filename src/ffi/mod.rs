//! The C ABI over [`crate::embed`]. `include/c2net.h` is generated from these files, comments and all.
//!
//! Every function's contract is the header's: a pointer is null or points at what its comment says.
#![allow(clippy::missing_safety_doc)]

mod model;
mod session;
mod status;

use crate::{Error, Result};

/// It changes only when a program built for the earlier one would break.
pub const C2NET_ABI_VERSION: u32 = 1;

/// The library's own C2NET_ABI_VERSION, which must equal the header's.
#[unsafe(no_mangle)]
pub extern "C" fn c2net_abi_version() -> u32 {
    C2NET_ABI_VERSION
}

fn null(name: &str) -> Error {
    Error::Setting(format!("{name} is null"))
}

/// Copies a struct that starts with its own size. What an older caller's lacks is zero, and so must be what a newer
/// caller's adds.
///
/// # Safety
/// `T` is valid as any bits, and the pointer is null or points at as many bytes as it says.
unsafe fn sized<T>(name: &str, given: *const T) -> Result<T> {
    // SAFETY: the caller's promises.
    unsafe {
        let mut copy: T = std::mem::zeroed();
        let size = given.cast::<usize>().as_ref().copied().ok_or_else(|| null(name))?;
        if !(size_of::<usize>()..=4096).contains(&size) {
            return Err(Error::Setting(format!("{name}.size is {size}; set it to the struct's sizeof")));
        }
        let (known, newer) = std::slice::from_raw_parts(given.cast::<u8>(), size).split_at(size.min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(Error::Setting(format!("{name} sets a field that this version of the library does not have")));
        }
        (&raw mut copy).cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        Ok(copy)
    }
}

/// # Safety
/// The pointer is null or points at `count` values.
unsafe fn slice<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Error::Setting(format!("{name} has an impossible length of {count}")))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// Stores a new handle, or null on failure.
///
/// # Safety
/// `target` is null or can be written.
unsafe fn hand_out<T>(name: &str, target: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    // SAFETY: the caller's promise.
    let target = unsafe { target.as_mut() }.ok_or_else(|| null(name))?;
    *target = std::ptr::null_mut();
    *target = Box::into_raw(Box::new(make()?));
    Ok(())
}

/// # Safety
/// It is null, or came from [`hand_out`] and is not used again.
unsafe fn release<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: the caller's promise.
        status::silently(|| drop(unsafe { Box::from_raw(handle) })).ok();
    }
}

fn c_string(text: &str) -> std::ffi::CString {
    std::ffi::CString::new(text.replace('\0', " ")).unwrap_or_default()
}
