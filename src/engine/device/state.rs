use super::{Buffer, Device};
use crate::engine::error::{Result, require};
use crate::engine::tensor::{Element, HostTensor, Spec};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A tensor at a fixed address that programs share: a parameter, an optimiser moment, a running statistic.
///
/// Clones name the same memory.
#[derive(Clone)]
pub struct State(Arc<Shared>);

struct Shared {
    spec: Spec,
    buffer: Buffer,
    /// Counts writes, so that weights derived from this state know when they are stale.
    version: AtomicU64,
}

impl State {
    pub fn zeros(device: &Device, spec: Spec) -> Result<Self> {
        let buffer = Buffer::zeros(device, spec.bytes())?;
        Ok(Self(Arc::new(Shared { spec, buffer, version: AtomicU64::new(0) })))
    }

    pub fn from_host(device: &Device, tensor: &HostTensor) -> Result<Self> {
        let state = Self::zeros(device, tensor.spec().clone())?;
        state.0.buffer.write(0, tensor.bytes())?;
        Ok(state)
    }

    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        let fits = T::DTYPE == self.spec().dtype && values.len() == self.spec().elements();
        require!(fits, "write", "{} values of {} do not fill {:?}", values.len(), T::DTYPE, self.spec());
        self.0.buffer.write(0, bytemuck::cast_slice(values))?;
        self.mark_written();
        Ok(())
    }

    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        require!(T::DTYPE == self.spec().dtype, "read", "{:?} does not hold {}", self.spec(), T::DTYPE);
        let mut values = bytemuck::zeroed_vec(self.spec().elements());
        self.0.buffer.read(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &self.0.buffer
    }

    /// Equal for clones, and distinct among living states.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(crate) fn version(&self) -> u64 {
        self.0.version.load(Ordering::Acquire)
    }

    pub(crate) fn mark_written(&self) {
        self.0.version.fetch_add(1, Ordering::Release);
    }
}
