//! Named ranges for Nsight's timelines. Without NVTX's library they are nothing.

use super::search;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;

fn functions() -> Option<(Push, Pop)> {
    static FUNCTIONS: OnceLock<Option<(Push, Pop)>> = OnceLock::new();
    *FUNCTIONS.get_or_init(|| {
        let (library, _) = search::load(&["libnvtx3interop.so.1", "libnvToolsExt.so.1"]).ok()?;
        // SAFETY: the signatures of nvToolsExt.h, and the library is never unloaded.
        unsafe { Some((*library.get(&b"nvtxRangePushA"[..]).ok()?, *library.get(&b"nvtxRangePop"[..]).ok()?)) }
    })
}

pub fn range<T>(name: &CStr, work: impl FnOnce() -> T) -> T {
    let Some((push, pop)) = functions() else { return work() };
    // SAFETY: NVTX copies the name.
    unsafe { push(name.as_ptr()) };
    let result = work();
    // SAFETY: it ends the range that was pushed.
    unsafe { pop() };
    result
}
