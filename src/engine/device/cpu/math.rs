//! Small vector routines for kernels. They are inlined, so they take on the caller's instruction set.

/// Sums in 16 interleaved lanes, which vectorises and gives the same bits on every processor.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a_blocks, a_rest) = a.as_chunks::<16>();
    let (b_blocks, b_rest) = b[..a.len()].as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..16 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// `sums += factor * values`
#[inline(always)]
pub fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
    }
}

/// Sets `sums` to the sum of the consecutive rows of `rows`, in order.
#[inline(always)]
pub fn sum_rows(sums: &mut [f32], rows: &[f32]) {
    sums.fill(0.0);
    for row in rows.chunks_exact(sums.len()) {
        add_scaled(sums, 1.0, row);
    }
}

/// Unlike `f32::max`, this keeps NaN, so that a diverged run is noticed.
#[inline(always)]
pub fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

/// `value` or zero. It masks the bits, since a branch would keep the loop around it from vectorising.
#[inline(always)]
pub fn kept_if(condition: bool, value: f32) -> f32 {
    f32::from_bits(value.to_bits() & u32::from(condition).wrapping_neg())
}

/// The nearest of 0 to 255, ties to even. The sum leaves it in the low bits, which vectorises.
#[inline(always)]
pub fn to_byte(value: f32) -> u8 {
    (value.clamp(0.0, 255.0) + 8_388_608.0).to_bits() as u8
}

#[inline(always)]
pub fn sigmoid(value: f32) -> f32 {
    1.0 / (1.0 + (-value).exp())
}

#[inline(always)]
pub fn row<T>(matrix: &[T], index: usize, width: usize) -> &[T] {
    &matrix[index * width..][..width]
}

#[inline(always)]
pub fn row_mut<T>(matrix: &mut [T], index: usize, width: usize) -> &mut [T] {
    &mut matrix[index * width..][..width]
}

/// Starts a cache line on its way. The address need not be valid.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
