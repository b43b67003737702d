/// What can go wrong while recording, compiling or running a program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Error {
    /// An op was given tensors or settings that it cannot take.
    #[error("{op}: {problem}")]
    Usage {
        /// The op's name.
        op: &'static str,
        /// What it could not take.
        problem: String,
    },
    /// Memory could not be reserved.
    #[error("out of memory on {device}: could not reserve {} MiB; try a smaller batch or size, which needs no restart", .bytes >> 20)]
    OutOfMemory {
        /// The CPU or the GPU.
        device: &'static str,
        /// The size that was asked for.
        bytes: usize,
    },
    /// A library or the driver is missing or too old, which a process finds out only once.
    #[error("{0}, and then restart the process")]
    Unavailable(String),
    /// cuDNN is missing, unfit or ruled out, and our own kernels cannot do the work.
    #[error("on a GPU this needs cuDNN, as training and f32 do: {0}")]
    NeedsCudnn(String),
    /// CUDA gives this error for everything from now on.
    #[error("{0}; CUDA cannot be used again until the process restarts")]
    Lost(String),
    /// The device is missing, or a call to it has failed.
    #[error("{0}")]
    Device(String),
    /// The values of a deferred state could not be had.
    #[error("{0}")]
    Source(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Usage`] from the calling function unless the condition holds.
macro_rules! require {
    ($condition:expr, $op:expr, $($problem:tt)+) => {
        if !$condition {
            return Err($crate::engine::Error::Usage { op: $op, problem: format!($($problem)+) });
        }
    };
}
pub(crate) use require;
