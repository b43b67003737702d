//! What keeps an image from being read: damage, its size, and memory.

/// The most pixels that are decoded at once.
pub const MAX_PIXELS: u64 = 500_000_000;

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn damaged(cause: impl std::fmt::Display) -> Cause {
    format!("is truncated, damaged or of an unsupported kind ({})", cause.to_string().trim()).into()
}

pub(super) fn require_within_limit([width, height]: [usize; 2]) -> Result<(), Cause> {
    match width as u64 * height as u64 {
        0 => Err("has no pixels".into()),
        1..=MAX_PIXELS => Ok(()),
        _ => Err(format!("is {width}×{height}, over the limit of 500 megapixels").into()),
    }
}

pub(super) fn out_of_memory(bytes: usize) -> Cause {
    format!("needs {} MiB of memory, which is not to be had", bytes.div_ceil(1 << 20)).into()
}

/// A header can ask for any amount, and that must not end the process.
pub(super) fn reserve(bytes: usize) -> Result<Vec<u8>, Cause> {
    bytemuck::try_zeroed_vec(bytes).map_err(|()| out_of_memory(bytes))
}

/// For memory that a library is about to take, and would abort without.
pub(super) fn require_memory(bytes: usize) -> Result<(), Cause> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes).map_err(|_| out_of_memory(bytes))?;
    // The compiler would drop an allocation that nothing looks at.
    std::hint::black_box(probe);
    Ok(())
}
