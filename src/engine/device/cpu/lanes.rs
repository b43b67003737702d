//! One vector register, as each instruction set spells it.
//!
//! A lane is a 32-bit word: an f32, or two bf16 with the first in the low half.

/// # Safety
/// Every method needs the instruction set of its implementation, and pointers to as many words as it touches.
pub trait Lanes: Copy {
    const WIDTH: usize;

    unsafe fn zero() -> Self;
    unsafe fn load(words: *const f32) -> Self;
    unsafe fn splat(word: *const f32) -> Self;
    unsafe fn store(self, words: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// The first bf16 of each lane, as f32.
    unsafe fn low(self) -> Self;
    /// The second bf16 of each lane, as f32.
    unsafe fn high(self) -> Self;

    /// Adds the dot product of each lane's two bf16 pairs.
    #[inline(always)]
    unsafe fn add_pair_product(self, a: Self, b: Self) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { self.add_product(a.high(), b.high()).add_product(a.low(), b.low()) }
    }
}

/// Implements [`Lanes`] from one expression for each method.
macro_rules! lanes {
    ([$($generics:tt)*] $type:ty, $width:expr, $(fn $name:ident($($argument:tt)*) $(-> $result:ty)? = $body:expr;)*) => {
        impl<$($generics)*> Lanes for $type {
            const WIDTH: usize = $width;
            $(
                #[inline(always)]
                #[allow(unused_unsafe)]
                unsafe fn $name($($argument)*) $(-> $result)? {
                    // SAFETY: the trait's contract.
                    unsafe { $body }
                }
            )*
        }
    };
}

lanes! {
    [const N: usize] [f32; N], N,
    fn zero() -> Self = [0.0; N];
    fn load(words: *const f32) -> Self = words.cast::<Self>().read_unaligned();
    fn splat(word: *const f32) -> Self = [word.read_unaligned(); N];
    fn store(self, words: *mut f32) = words.cast::<Self>().write_unaligned(self);
    fn add(self, other: Self) -> Self = std::array::from_fn(|i| self[i] + other[i]);
    fn add_product(self, a: Self, b: Self) -> Self = std::array::from_fn(|i| self[i] + a[i] * b[i]);
    fn low(self) -> Self = self.map(|word| f32::from_bits(word.to_bits() << 16));
    fn high(self) -> Self = self.map(|word| f32::from_bits(word.to_bits() & 0xffff_0000));
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::Lanes;
    use std::arch::x86_64::*;
    use std::mem::transmute;

    lanes! {
        [] __m256, 8,
        fn zero() -> Self = _mm256_setzero_ps();
        fn load(words: *const f32) -> Self = _mm256_loadu_ps(words);
        fn splat(word: *const f32) -> Self = _mm256_set1_ps(word.read_unaligned());
        fn store(self, words: *mut f32) = _mm256_storeu_ps(words, self);
        fn add(self, other: Self) -> Self = _mm256_add_ps(self, other);
        fn add_product(self, a: Self, b: Self) -> Self = _mm256_fmadd_ps(a, b, self);
        fn low(self) -> Self = _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(self)));
        fn high(self) -> Self = _mm256_and_ps(self, _mm256_castsi256_ps(_mm256_set1_epi32(!0xffff)));
    }

    lanes! {
        [] __m512, 16,
        fn zero() -> Self = _mm512_setzero_ps();
        fn load(words: *const f32) -> Self = _mm512_loadu_ps(words);
        fn splat(word: *const f32) -> Self = _mm512_set1_ps(word.read_unaligned());
        fn store(self, words: *mut f32) = _mm512_storeu_ps(words, self);
        fn add(self, other: Self) -> Self = _mm512_add_ps(self, other);
        fn add_product(self, a: Self, b: Self) -> Self = _mm512_fmadd_ps(a, b, self);
        fn low(self) -> Self = _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(self)));
        fn high(self) -> Self =
            _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self), _mm512_set1_epi32(!0xffff)));
        fn add_pair_product(self, a: Self, b: Self) -> Self =
            _mm512_dpbf16_ps(self, transmute::<Self, __m512bh>(a), transmute::<Self, __m512bh>(b));
    }
}
