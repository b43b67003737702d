//! How long work tells its caller what is happening, since the library never prints.

/// What a task counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Images,
    Bytes,
}

/// Every method does nothing unless it is overridden.
pub trait Progress: Sync {
    /// A task begins, with `done` of its `total` behind it already.
    fn begin(&self, _task: &str, _unit: Unit, _done: u64, _total: u64) {}
    fn advance(&self, _amount: u64) {}
    fn end(&self) {}
    fn note(&self, _message: &str) {}
}

/// Tells nobody.
pub struct Silent;

impl Progress for Silent {}
