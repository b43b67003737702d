//! An owned descriptor of cuDNN's backend API, with typed attributes.

use super::sys::{
    self, cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Type,
    cudnnBackendDescriptorType_t as Kind,
};
use crate::engine::{Error, Result};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;

pub fn check(action: impl std::fmt::Debug, status: sys::cudnnStatus_t) -> Result<()> {
    if status == sys::cudnnStatus_t::CUDNN_STATUS_SUCCESS {
        return Ok(());
    }
    let mut text = [0; 1024];
    // SAFETY: cuDNN writes less than the buffer holds, so the last byte stays zero.
    let cause = unsafe {
        sys::cudnnGetLastErrorString(text.as_mut_ptr(), text.len() - 1);
        CStr::from_ptr(text.as_ptr()).to_string_lossy()
    };
    Err(Error::Device(format!("cuDNN failed at {action:?} with status {}: {cause}", status as u32)))
}

/// A Rust type that is laid out as one element of an attribute.
pub trait Attribute: Copy {
    const TYPE: Type;
}

macro_rules! attributes {
    ($($rust:ty => $name:ident,)*) => { $(impl Attribute for $rust { const TYPE: Type = Type::$name; })* };
}

attributes! {
    bool => CUDNN_TYPE_BOOLEAN,
    u8 => CUDNN_TYPE_CHAR,
    i32 => CUDNN_TYPE_INT32,
    i64 => CUDNN_TYPE_INT64,
    f32 => CUDNN_TYPE_FLOAT,
    u64 => CUDNN_TYPE_VOID_PTR,
    sys::cudnnHandle_t => CUDNN_TYPE_HANDLE,
    sys::cudnnBackendDescriptor_t => CUDNN_TYPE_BACKEND_DESCRIPTOR,
    sys::cudnnDataType_t => CUDNN_TYPE_DATA_TYPE,
    sys::cudnnConvolutionMode_t => CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnPointwiseMode_t => CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnBackendHeurMode_t => CUDNN_TYPE_HEUR_MODE,
}

/// It keeps the descriptors that it refers to alive.
pub struct Descriptor {
    pub raw: sys::cudnnBackendDescriptor_t,
    kind: Kind,
    /// cuDNN may keep pointers to the descriptors that this one was made from.
    parts: Vec<Arc<Descriptor>>,
}

// SAFETY: a descriptor belongs to no thread, and plans are used only during their device's turn.
unsafe impl Send for Descriptor {}
// SAFETY: as above.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    /// cuDNN must be loaded.
    pub fn new(kind: Kind) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to what the call writes.
        check(kind, unsafe { sys::cudnnBackendCreateDescriptor(kind, &mut raw) })?;
        Ok(Self { raw, kind, parts: Vec::new() })
    }

    pub fn with<A: Attribute>(self, name: Name, values: &[A]) -> Result<Self> {
        // SAFETY: the type and the count describe the slice, which cuDNN copies.
        check(name, unsafe {
            sys::cudnnBackendSetAttribute(self.raw, name, A::TYPE, values.len() as i64, values.as_ptr().cast())
        })?;
        Ok(self)
    }

    pub fn with_parts(mut self, name: Name, parts: &[&Arc<Self>]) -> Result<Self> {
        self.parts.extend(parts.iter().map(|&part| part.clone()));
        self.with(name, &parts.iter().map(|part| part.raw).collect::<Vec<_>>())
    }

    pub fn finalize(self) -> Result<Arc<Self>> {
        // SAFETY: the descriptor is live.
        check(self.kind, unsafe { sys::cudnnBackendFinalize(self.raw) })?;
        Ok(Arc::new(self))
    }

    /// Reads into `values`, which must be laid out as `element_type`, and returns how many elements the attribute has.
    fn read<T>(&self, name: Name, element_type: Type, values: &mut [T]) -> Result<usize> {
        let mut count = 0;
        let target = if values.is_empty() { null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: cuDNN writes at most as many elements as the slice has.
        check(name, unsafe {
            sys::cudnnBackendGetAttribute(self.raw, name, element_type, values.len() as i64, &mut count, target)
        })?;
        Ok(count as usize)
    }

    pub fn integer(&self, name: Name) -> Result<i64> {
        let mut value = [0];
        self.read(name, i64::TYPE, &mut value).map(|_| value[0])
    }

    pub fn text(&self, name: Name) -> Result<String> {
        let mut bytes = vec![0; self.read::<u8>(name, u8::TYPE, &mut [])?];
        self.read(name, u8::TYPE, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
    }

    /// An attribute that is one enumerator, as a number.
    pub fn enumerator(&self, name: Name, element_type: Type) -> Result<u32> {
        let mut value = [0];
        self.read(name, element_type, &mut value).map(|_| value[0])
    }

    /// An attribute that is a list of enumerators, as numbers, since a newer cuDNN may know more of them than we do.
    pub fn notes(&self, name: Name, element_type: Type) -> Result<Vec<u32>> {
        let mut notes = vec![0; 32];
        let count = self.read(name, element_type, &mut notes)?;
        notes.truncate(count);
        Ok(notes)
    }

    /// An attribute that is up to `limit` descriptors.
    pub fn children(self: &Arc<Self>, name: Name, kind: Kind, limit: usize) -> Result<Vec<Arc<Self>>> {
        let mut children = (0..limit).map(|_| Self::new(kind)).collect::<Result<Vec<_>>>()?;
        let mut raw: Vec<_> = children.iter().map(|child| child.raw).collect();
        children.truncate(self.read(name, Type::CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut raw)?);
        children.iter_mut().for_each(|child| child.parts.push(self.clone()));
        Ok(children.into_iter().map(Arc::new).collect())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is ours, and whatever was made from it holds it alive.
        unsafe { sys::cudnnBackendDestroyDescriptor(self.raw) };
    }
}
