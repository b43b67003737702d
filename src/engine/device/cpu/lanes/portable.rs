//! Lanes as arrays, which the compiler turns into SSE2 or NEON.

use super::Lanes;
use crate::engine::device::cpu::math::{relu, to_byte};
use crate::engine::tensor::{Float, bf16};
use std::array::from_fn;

#[inline(always)]
fn add_product(sum: f32, a: f32, b: f32) -> f32 {
    // Every 64-bit Arm has the fused instruction. Baseline x86 would call a slow routine.
    if cfg!(target_arch = "aarch64") { a.mul_add(b, sum) } else { sum + a * b }
}

#[inline(always)]
fn add_quad_product(sum: f32, unsigned: f32, signed: f32) -> f32 {
    let product =
        |shift: u32| (unsigned.to_bits() >> shift & 0xff) as i32 * ((signed.to_bits() << (24 - shift)) as i32 >> 24);
    f32::from_bits(sum.to_bits().wrapping_add_signed(product(0) + product(8) + product(16) + product(24)))
}

#[inline(always)]
fn add_short_product(sum: f32, a: f32, b: f32) -> f32 {
    let half = |word: f32, shift: u32| i32::from((word.to_bits() >> shift) as i16);
    f32::from_bits(sum.to_bits().wrapping_add_signed(half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16)))
}

lanes! {
    [const N: usize] [f32; N], N,
    fn zero() -> Self = [0.0; N];
    fn load(words: *const f32) -> Self = words.cast::<Self>().read_unaligned();
    fn splat(word: *const f32) -> Self = [word.read_unaligned(); N];
    fn splat_by_fours(self) -> Self = from_fn(|i| self[i / 4 * 4]);
    fn store(self, words: *mut f32) = words.cast::<Self>().write_unaligned(self);
    fn add(self, other: Self) -> Self = from_fn(|i| self[i] + other[i]);
    fn mul(self, other: Self) -> Self = from_fn(|i| self[i] * other[i]);
    fn add_product(self, a: Self, b: Self) -> Self = from_fn(|i| add_product(self[i], a[i], b[i]));
    fn relu(self) -> Self = self.map(relu);
    fn load_bf16(values: *const u16) -> Self = values.cast::<[bf16; N]>().read().map(Float::widen);
    fn store_bf16(self, values: *mut u16) = values.cast::<[bf16; N]>().write(self.map(Float::narrow));
    fn low(self) -> Self = self.map(|word| f32::from_bits(word.to_bits() << 16));
    fn high(self) -> Self = self.map(|word| f32::from_bits(word.to_bits() & 0xffff_0000));
    fn load_u8(values: *const u8) -> Self = values.cast::<[u8; N]>().read().map(f32::from);
    fn store_u8(self, values: *mut u8) = values.cast::<[u8; N]>().write(self.map(to_byte));
    fn i32_to_f32(self) -> Self = self.map(|word| word.to_bits() as i32 as f32);
    fn add_short_product(self, a: Self, b: Self) -> Self = from_fn(|i| add_short_product(self[i], a[i], b[i]));
    fn add_quad_product(self, unsigned: Self, signed: Self) -> Self =
        from_fn(|i| add_quad_product(self[i], unsigned[i], signed[i]));
}
