//! `c2net._native`, the Python package's way into the library. `docs/python.md` is its manual.

mod answers;
mod frame;
mod model;
mod on_card;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

pyo3::create_exception!(c2net, Error, PyException, "A file, a box or the device could not be used.");

/// A wrong argument is a `ValueError`, as elsewhere in Python.
fn exception(error: c2net::Error) -> PyErr {
    match error {
        c2net::Error::Setting(message) => PyValueError::new_err(message),
        other => Error::new_err(other.to_string()),
    }
}

fn exit_status(code: ExitCode) -> u8 {
    // Rust flushes it only at the end of a program of its own.
    std::io::stdout().flush().ok();
    (0..=u8::MAX).find(|&status| ExitCode::from(status) == code).unwrap_or(1)
}

#[pyfunction]
fn run_c2net(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| exit_status(c2net::cli::commands::main(arguments)))
}

#[pyfunction]
fn run_bench(py: Python<'_>, arguments: Vec<OsString>, interpreter: PathBuf) -> u8 {
    py.detach(|| exit_status(c2net::cli::bench::main(arguments, Some(interpreter))))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<model::Model>()?;
    module.add_class::<answers::Answers>()?;
    module.add_class::<answers::Answer>()?;
    module.add_function(wrap_pyfunction!(run_c2net, module)?)?;
    module.add_function(wrap_pyfunction!(run_bench, module)?)
}
