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

/// Sums in eight lanes, for the same reasons.
#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    let (blocks, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for block in blocks {
        for lane in 0..8 {
            lanes[lane] += block[lane];
        }
    }
    lanes.iter().sum::<f32>() + rest.iter().sum::<f32>()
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

/// Adding this leaves the nearest whole number in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// [`sigmoid`] within a relative 1e-6 near zero. It vectorises, and its one division also serves the exponential.
#[inline(always)]
pub fn quick_sigmoid(value: f32) -> f32 {
    let power = (value * -std::f32::consts::LOG2_E).clamp(-86.0, 86.0);
    let rounded = power + ROUNDER;
    let fraction = power - (rounded - ROUNDER);
    // Two to this fraction is (even + odd) / (even - odd), with the constants that make the worst error least.
    let even = 25.039_106 + fraction * fraction;
    let odd = 8.677_839 * fraction;
    let scaled = f32::from_bits((even + odd).to_bits().wrapping_add(rounded.to_bits() << 23));
    (even - odd) / (even - odd + scaled)
}

/// `e` to a power within ±60, to a few units of the last place. Unlike the standard library's, it vectorises.
#[inline(always)]
pub fn exp(power: f32) -> f32 {
    let power = power.clamp(-60.0, 60.0);
    let rounded = power * std::f32::consts::LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    // The logarithm of 2 is in two parts, of which the first multiplies exactly.
    let r = power - twos * (355.0 / 512.0) + twos * 2.121_944_4e-4;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    series * f32::from_bits((rounded.to_bits() << 23).wrapping_add(127 << 23))
}

/// The chance that a standard normal is above `x`, from 0 to 8, within 2e-7. It is Abramowitz and Stegun's 26.2.19.
#[inline(always)]
pub fn normal_tail(x: f32) -> f32 {
    let high = 3.277_626_3e-3 + x * (3.800_36e-5 + x * (4.889_06e-5 + x * 5.383e-6));
    let base = 1.0 + x * (4.986_734_7e-2 + x * (2.114_100_6e-2 + x * high));
    let fourth = (base * base) * (base * base);
    0.5 / ((fourth * fourth) * (fourth * fourth))
}

/// The rows that make a task of about `values`.
pub fn rows_for(values: usize, row_length: usize) -> usize {
    (values / row_length).max(1)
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
