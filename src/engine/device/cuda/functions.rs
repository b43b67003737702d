//! Calls into exactly the library file that was chosen.
//!
//! `cudarc` gives us the types, but its own functions open a bare `libcuda.so` or `libcudnn.so`, which may be a
//! toolkit's stub or another version.

/// Declares a library's functions, and a `bind` that finds them all in it. The compiler holds each signature against
/// that of the same name in `$bindings`.
macro_rules! functions {
    ($bindings:ident; $(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($kind),*) $(-> $result)?,)*
        }

        static FUNCTIONS: std::sync::OnceLock<Functions> = std::sync::OnceLock::new();

        /// Fails with the name of the first function that the library lacks.
        pub fn bind(library: &'static libloading::Library) -> Result<(), &'static str> {
            // SAFETY: the signatures are those of NVIDIA's headers, and the library is never unloaded.
            let functions = unsafe {
                Functions { $($name: *library.get(stringify!($name).as_bytes()).map_err(|_| stringify!($name))?,)* }
            };
            FUNCTIONS.get_or_init(|| functions);
            Ok(())
        }

        $(
            const _: unsafe fn($($kind),*) $(-> $result)? = $bindings::$name;

            pub unsafe fn $name($($argument: $kind),*) $(-> $result)? {
                // SAFETY: the caller's promise.
                unsafe { (FUNCTIONS.get().expect("the library is loaded before it is called").$name)($($argument),*) }
            }
        )*
    };
}

pub(super) use functions;
