//! Compiles `kernels/` through NVRTC, in `build.rs` and at run time alike.

use super::search;
use super::units::Unit;
use libloading::Library;
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;

type Program = *mut c_void;

const FIRST_WITH_A_CACHE: u32 = 12090;

/// NVIDIA's run-time compiler, loaded.
pub struct Nvrtc {
    library: &'static Library,
    version: u32,
    pub path: PathBuf,
}

/// What the compiler made of one unit.
pub struct Compiled {
    pub cubin: Vec<u8>,
    pub ptx: String,
    /// Each kernel's registers, shared memory and spills.
    pub log: String,
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> (Vec<CString>, Vec<*const c_char>) {
    let owned: Vec<CString> = texts.map(|text| CString::new(text).unwrap_or_default()).collect();
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    (owned, pointers)
}

impl Nvrtc {
    /// NVRTC 13 or 12, but none whose major version is above `newest_major`.
    pub fn load(newest_major: u32) -> Result<Self, String> {
        let (library, path) = search::load(&["libnvrtc.so.13", "libnvrtc.so.12"][usize::from(newest_major < 13)..])?;
        let mut nvrtc = Self { library, version: 0, path };
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the signature of nvrtc.h.
        unsafe {
            nvrtc.function::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion")?(
                &mut major, &mut minor,
            )
        };
        nvrtc.version = (1000 * major + 10 * minor) as u32;
        // NVRTC asks for this by its bare name, which fails outside the system's folders unless it is loaded already.
        search::load(&[&format!("libnvrtc-builtins.so.{major}.{minor}")])?;
        Ok(nvrtc)
    }

    /// Its version, as 1000 × major + 10 × minor.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller's promise, and the library is never unloaded.
        unsafe {
            self.library.get::<F>(name.as_bytes()).map(|symbol| *symbol).map_err(|_| format!("NVRTC lacks {name}"))
        }
    }

    /// # Safety
    /// `program` is live, and NVRTC has `nvrtcGet<what>` and `nvrtcGet<what>Size`.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>, String> {
        // SAFETY: the signatures of nvrtc.h, and the buffer has the size that NVRTC asked for.
        unsafe {
            let mut size = 0;
            self.function::<unsafe extern "C" fn(Program, *mut usize) -> c_int>(&format!("nvrtcGet{what}Size"))?(
                program, &mut size,
            );
            let mut bytes = vec![0; size];
            if size > 0 {
                self.function::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(&format!("nvrtcGet{what}"))?(
                    program,
                    bytes.as_mut_ptr(),
                );
            }
            Ok(bytes)
        }
    }

    /// `sources` are the files of `kernels/` by name, and `target` is such as `90` for sm_90.
    pub fn compile(&self, sources: &[(&str, &str)], unit: Unit<'_>, target: &str) -> Result<Compiled, String> {
        type Texts = *const *const c_char;
        type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        let file = format!("{}.cu", unit.family);
        let architecture = format!("--gpu-architecture=sm_{target}");
        let mut options = vec![
            &*architecture,
            "--std=c++17",
            "--device-as-default-execution-space",
            "--generate-line-info",
            "--ptxas-options=-v",
        ];
        // A compilation that comes from NVRTC's cache has no report of registers and spills.
        if self.version >= FIRST_WITH_A_CACHE {
            options.push("--no-cache");
        }
        let options = c_strings(options.into_iter());
        let main = c_strings([&*unit.text(unit.source(sources)?), "unit.cu"].into_iter());
        let names = c_strings(sources.iter().map(|source| source.0));
        let texts = c_strings(sources.iter().map(|source| source.1));
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();
        let mut program = std::ptr::null_mut();
        // SAFETY: the signatures of nvrtc.h. The strings outlive the program, which is destroyed last.
        unsafe {
            let create = self.function::<Create>("nvrtcCreateProgram")?;
            if create(&mut program, main.1[0], main.1[1], sources.len() as c_int, texts.1.as_ptr(), names.1.as_ptr())
                != 0
            {
                return Err(format!("NVRTC could not take kernels/{file}"));
            }
            let compile =
                self.function::<unsafe extern "C" fn(Program, c_int, Texts) -> c_int>("nvrtcCompileProgram")?;
            let status = compile(program, options.1.len() as c_int, options.1.as_ptr());
            let log = text(self.fetch(program, "ProgramLog")?);
            let result = match status {
                0 => Ok(Compiled { cubin: self.fetch(program, "CUBIN")?, ptx: text(self.fetch(program, "PTX")?), log }),
                _ => Err(format!("kernels/{file} does not compile for sm_{target}:\n{log}")),
            };
            self.function::<unsafe extern "C" fn(*mut Program) -> c_int>("nvrtcDestroyProgram")?(&mut program);
            result
        }
    }
}
