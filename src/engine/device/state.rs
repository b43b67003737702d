use super::{Buffer, Device};
use crate::engine::error::{Result, require};
use crate::engine::tensor::{Element, HostTensor, Spec};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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
    /// While it is set, the buffer has not been touched.
    deferred: Mutex<Option<Box<dyn Deferred>>>,
}

/// The values of an f32 state, which are fetched only when they are needed.
pub trait Deferred: Send + Sync {
    /// `values` is whole rows of the first axis.
    fn fill(&self, first_row: usize, values: &mut [f32]) -> Result<()>;
}

impl State {
    pub fn zeros(device: &Device, spec: Spec) -> Result<Self> {
        let buffer = Buffer::zeros(device, spec.bytes())?;
        Ok(Self(Arc::new(Shared { spec, buffer, version: AtomicU64::new(0), deferred: Mutex::default() })))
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
        self.deferred().take();
        self.0.buffer.write(0, bytemuck::cast_slice(values))?;
        self.mark_written();
        Ok(())
    }

    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        require!(T::DTYPE == self.spec().dtype, "read", "{:?} does not hold {}", self.spec(), T::DTYPE);
        self.load()?;
        let mut values = bytemuck::zeroed_vec(self.spec().elements());
        self.0.buffer.read(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// On the CPU, a state that is only ever packed into another form then takes no memory. No program may be using it.
    pub(crate) fn defer(&self, source: impl Deferred + 'static) -> Result<()> {
        *self.deferred() = Some(Box::new(source));
        self.buffer().expect_use(false);
        self.mark_written();
        if self.buffer().device().is_cuda() { self.load() } else { Ok(()) }
    }

    /// Fetches its values, if they were deferred.
    pub(crate) fn load(&self) -> Result<()> {
        let mut deferred = self.deferred();
        deferred
            .iter()
            .inspect(|_| self.buffer().expect_use(true))
            .try_for_each(|source| self.buffer().fill(self.spec(), &**source))?;
        *deferred = None;
        Ok(())
    }

    /// Fetches deferred values into another buffer, and says whether there were any.
    pub(crate) fn stage(&self, staging: &Buffer) -> Result<bool> {
        self.deferred().as_ref().map_or(Ok(false), |source| staging.fill(self.spec(), &**source).map(|()| true))
    }

    /// Lets go of deferred values that will never be needed again, and so of their file.
    pub(crate) fn abandon(&self) {
        self.deferred().take();
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.deferred().is_some()
    }

    fn deferred(&self) -> MutexGuard<'_, Option<Box<dyn Deferred>>> {
        self.0.deferred.lock().unwrap_or_else(PoisonError::into_inner)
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
