//! Errors and panics as a status and a message.

use super::c_string;
use crate::{Error, Result, engine};
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};

/// After anything but C2NET_STATUS_OK, c2net_last_error() says what happened and what to do.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    /// A null pointer, a size or option out of range, or calls out of order.
    InvalidArgument = 1,
    /// The model's file or bytes cannot be read.
    BadModel = 2,
    OutOfMemory = 3,
    /// A call to the device failed. Nothing was lost, and it may be tried again.
    DeviceFailed = 4,
    /// A library or the driver is missing or too old. Mend that, and restart the process.
    DeviceUnavailable = 5,
    /// CUDA has failed for the whole process, which must restart.
    DeviceLost = 6,
    /// A fault in c2net. Release the session that met it.
    Internal = 7,
}

impl From<&Error> for Status {
    fn from(error: &Error) -> Self {
        match error {
            Error::Setting(_) | Error::Engine(engine::Error::Usage { .. }) => Self::InvalidArgument,
            Error::File { .. } | Error::Engine(engine::Error::Source(_)) => Self::BadModel,
            Error::Engine(engine::Error::OutOfMemory { .. }) => Self::OutOfMemory,
            Error::Engine(engine::Error::Device(_)) => Self::DeviceFailed,
            Error::Engine(engine::Error::Unavailable(_) | engine::Error::NeedsCudnn(_)) => Self::DeviceUnavailable,
            Error::Engine(engine::Error::Lost(_)) => Self::DeviceLost,
            Error::Unreadable(_) | Error::NotFinite(_) | Error::Download(_) => Self::Internal,
        }
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
    static IN_A_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Catches a panic, and keeps it off standard error. Other Rust code in the process keeps its own hook.
pub fn silently<T>(work: impl FnOnce() -> T) -> std::thread::Result<T> {
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IN_A_CALL.get() && !std::thread::current().name().is_some_and(|name| name.starts_with("c2net-")) {
                earlier(panic);
            }
        }));
    });
    IN_A_CALL.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IN_A_CALL.set(false);
    outcome
}

/// Runs a call's work, and turns its error or panic into a status and this thread's message.
pub fn guarded(work: impl FnOnce() -> Result<()>) -> Status {
    let (status, message) = match silently(work) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(error)) => ((&error).into(), error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (Status::Internal, format!("c2net failed internally: {}; release the session", text.unwrap_or_default()))
        }
    };
    // A thread that is ending has no message to keep.
    MESSAGE.try_with(|kept| kept.replace(c_string(&message))).ok();
    status
}

/// The message of this thread's last failure, in UTF-8. It is never null, and lasts until that thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn c2net_last_error() -> *const c_char {
    MESSAGE.try_with(|kept| kept.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guarded(|| panic!("on purpose")), Status::Internal);
        assert!(MESSAGE.with_borrow(|message| message.to_string_lossy().contains("on purpose")));
    }
}
