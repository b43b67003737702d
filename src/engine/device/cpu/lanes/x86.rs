//! Lanes in AVX2 and AVX-512.

use super::Lanes;
use std::arch::x86_64::*;
use std::arch::x86_64::{_mm256_castps_si256 as bits256, _mm256_castsi256_ps as floats256};
use std::arch::x86_64::{_mm512_castps_si512 as bits512, _mm512_castsi512_ps as floats512};
use std::mem::transmute;

lanes! {
    [] __m256, 8,
    fn zero() -> Self = _mm256_setzero_ps();
    fn load(words: *const f32) -> Self = _mm256_loadu_ps(words);
    fn splat(word: *const f32) -> Self = _mm256_set1_ps(word.read_unaligned());
    fn splat_by_fours(self) -> Self = _mm256_permute_ps::<0>(self);
    fn store(self, words: *mut f32) = _mm256_storeu_ps(words, self);
    fn add(self, other: Self) -> Self = _mm256_add_ps(self, other);
    fn mul(self, other: Self) -> Self = _mm256_mul_ps(self, other);
    fn add_product(self, a: Self, b: Self) -> Self = _mm256_fmadd_ps(a, b, self);
    fn relu(self) -> Self = _mm256_max_ps(Self::zero(), self);
    fn load_bf16(values: *const u16) -> Self = floats256(_mm256_cvtepu16_epi32(_mm_loadu_si128(values.cast()))).low();
    fn store_bf16(self, values: *mut u16) = {
        let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits256(self)), _mm256_set1_epi32(1));
        let rounded = _mm256_add_epi32(bits256(self), _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
        let is_nan = bits256(_mm256_cmp_ps::<_CMP_UNORD_Q>(self, self));
        let halves = _mm256_srli_epi32::<16>(_mm256_or_si256(rounded, is_nan));
        let packed = _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
        _mm_storeu_si128(values.cast(), packed)
    };
    fn low(self) -> Self = floats256(_mm256_slli_epi32::<16>(bits256(self)));
    fn high(self) -> Self = _mm256_and_ps(self, floats256(_mm256_set1_epi32(!0xffff)));
    fn load_u8(values: *const u8) -> Self = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(values.cast())));
    fn store_u8(self, values: *mut u8) = {
        let whole = _mm256_cvtps_epi32(_mm256_min_ps(self, _mm256_set1_ps(255.0)));
        let halves = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256::<1>(whole));
        _mm_storel_epi64(values.cast(), _mm_packus_epi16(halves, halves))
    };
    fn i32_to_f32(self) -> Self = _mm256_cvtepi32_ps(bits256(self));
    fn add_short_product(self, a: Self, b: Self) -> Self =
        floats256(_mm256_add_epi32(bits256(self), _mm256_madd_epi16(bits256(a), bits256(b))));
    fn add_quad_product(self, unsigned: Self, signed: Self) -> Self =
        floats256(_mm256_dpbusd_avx_epi32(bits256(self), bits256(unsigned), bits256(signed)));
    fn add_small_products(self, unsigned: [Self; 2], signed: [Self; 2]) -> Self = {
        let first = _mm256_maddubs_epi16(bits256(unsigned[0]), bits256(signed[0]));
        let both = _mm256_add_epi16(first, _mm256_maddubs_epi16(bits256(unsigned[1]), bits256(signed[1])));
        floats256(_mm256_add_epi32(bits256(self), _mm256_madd_epi16(both, _mm256_set1_epi16(1))))
    };
}

lanes! {
    [] __m512, 16,
    fn zero() -> Self = _mm512_setzero_ps();
    fn load(words: *const f32) -> Self = _mm512_loadu_ps(words);
    fn splat(word: *const f32) -> Self = _mm512_set1_ps(word.read_unaligned());
    fn splat_by_fours(self) -> Self = _mm512_permute_ps::<0>(self);
    fn store(self, words: *mut f32) = _mm512_storeu_ps(words, self);
    fn add(self, other: Self) -> Self = _mm512_add_ps(self, other);
    fn mul(self, other: Self) -> Self = _mm512_mul_ps(self, other);
    fn add_product(self, a: Self, b: Self) -> Self = _mm512_fmadd_ps(a, b, self);
    fn relu(self) -> Self = _mm512_max_ps(Self::zero(), self);
    fn load_bf16(values: *const u16) -> Self = floats512(_mm512_cvtepu16_epi32(_mm256_loadu_si256(values.cast()))).low();
    fn store_bf16(self, values: *mut u16) = {
        let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits512(self)), _mm512_set1_epi32(1));
        let half = _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff));
        let is_number = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(self, self);
        let rounded = _mm512_mask_add_epi32(_mm512_set1_epi32(-1), is_number, bits512(self), half);
        _mm256_storeu_si256(values.cast(), _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded)))
    };
    fn low(self) -> Self = floats512(_mm512_slli_epi32::<16>(bits512(self)));
    fn high(self) -> Self = floats512(_mm512_and_si512(bits512(self), _mm512_set1_epi32(!0xffff)));
    fn add_pair_product(self, a: Self, b: Self) -> Self =
        _mm512_dpbf16_ps(self, transmute::<Self, __m512bh>(a), transmute::<Self, __m512bh>(b));
    fn load_u8(values: *const u8) -> Self = _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(values.cast())));
    // Whatever is too large for the conversion becomes all ones, which saturates to 255.
    fn store_u8(self, values: *mut u8) =
        _mm_storeu_si128(values.cast(), _mm512_cvtusepi32_epi8(_mm512_cvtps_epu32(self.relu())));
    fn i32_to_f32(self) -> Self = _mm512_cvtepi32_ps(bits512(self));
    fn add_short_product(self, a: Self, b: Self) -> Self =
        floats512(_mm512_add_epi32(bits512(self), _mm512_madd_epi16(bits512(a), bits512(b))));
    fn add_quad_product(self, unsigned: Self, signed: Self) -> Self =
        floats512(_mm512_dpbusd_epi32(bits512(self), bits512(unsigned), bits512(signed)));
    fn add_small_products(self, unsigned: [Self; 2], signed: [Self; 2]) -> Self = {
        let first = _mm512_maddubs_epi16(bits512(unsigned[0]), bits512(signed[0]));
        let both = _mm512_add_epi16(first, _mm512_maddubs_epi16(bits512(unsigned[1]), bits512(signed[1])));
        floats512(_mm512_add_epi32(bits512(self), _mm512_madd_epi16(both, _mm512_set1_epi16(1))))
    };
}
