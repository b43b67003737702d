//! Frames in a card's memory, through DLPack or `__cuda_array_interface__`.

use crate::frame::{Samples, wrong_type};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use std::ffi::c_void;

/// DLPack's codes for a card's own memory, and for managed memory.
const ON_CUDA: [i32; 2] = [2, 13];
const UNSIGNED: u8 = 1;
/// Both protocols name CUDA's legacy default stream so, and so does the driver.
const DEFAULT_STREAM: usize = 1;

/// `DLTensor` of `dlpack.h`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// They count elements, and may be null.
    strides: *const i64,
    byte_offset: u64,
}

pub struct OnCard<'py> {
    pub samples: Samples,
    /// The stream on which the frame is being made.
    pub stream: usize,
    /// It keeps the memory alive.
    _owner: Bound<'py, PyAny>,
}

fn from_dlpack<'py>(frame: &Bound<'py, PyAny>) -> PyResult<OnCard<'py>> {
    // The producer makes that stream wait for its own work.
    let capsule = frame.call_method("__dlpack__", (), Some(&[("stream", DEFAULT_STREAM)].into_py_dict(frame.py())?))?;
    // SAFETY: a capsule of this name holds a `DLManagedTensor`, which it frees itself since we do not take it over.
    let tensor =
        unsafe { pyo3::ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dltensor".as_ptr()).cast::<Tensor>().as_ref() };
    let tensor = tensor.ok_or_else(|| PyErr::fetch(frame.py()))?;
    if tensor.code != UNSIGNED || tensor.lanes != 1 || ![8, 16].contains(&tensor.bits) {
        return Err(wrong_type(format!("DLPack's type {} of {} bits", tensor.code, tensor.bits)));
    }
    let sample_bytes = usize::from(tensor.bits / 8);
    // SAFETY: each list has an entry for each dimension.
    let list = |entries: *const i64| (0..tensor.dimensions as usize).map(move |axis| unsafe { *entries.add(axis) });
    let shape: Vec<usize> = list(tensor.shape).map(|side| side as usize).collect();
    let strides: Option<Vec<isize>> = (!tensor.strides.is_null())
        .then(|| list(tensor.strides).map(|stride| stride as isize * sample_bytes as isize).collect());
    let samples =
        Samples::new(tensor.data as usize + tensor.byte_offset as usize, &shape, strides.as_deref(), sample_bytes)?;
    Ok(OnCard { samples, stream: DEFAULT_STREAM, _owner: capsule })
}

fn from_interface<'py>(frame: &Bound<'py, PyAny>, interface: &Bound<'py, PyDict>) -> PyResult<OnCard<'py>> {
    let entry = |name: &str| interface.call_method1("get", (name,));
    let sample_bytes = match &*entry("typestr")?.extract::<String>()? {
        "|u1" | "<u1" => 1,
        "<u2" => 2,
        other => return Err(wrong_type(other)),
    };
    let (address, _is_read_only): (usize, bool) = entry("data")?.extract()?;
    let strides: Option<Vec<isize>> = entry("strides")?.extract()?;
    let samples = Samples::new(address, &entry("shape")?.extract::<Vec<usize>>()?, strides.as_deref(), sample_bytes)?;
    let stream = entry("stream")?.extract::<Option<usize>>()?.unwrap_or(DEFAULT_STREAM);
    Ok(OnCard { samples, stream, _owner: frame.clone() })
}

impl<'py> OnCard<'py> {
    /// `None` for anything in the host's memory.
    pub fn of(frame: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        if frame.hasattr("__dlpack_device__")? {
            let (kind, _card): (i32, i32) = frame.call_method0("__dlpack_device__")?.extract()?;
            return ON_CUDA.contains(&kind).then(|| from_dlpack(frame)).transpose();
        }
        let interface = frame.getattr_opt("__cuda_array_interface__")?;
        interface.map(|interface| from_interface(frame, interface.cast()?)).transpose()
    }
}
