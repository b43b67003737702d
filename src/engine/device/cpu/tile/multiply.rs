//! The one body of every micro-kernel, and an entry to it for each instruction set.

use super::{Finish, ROWS, Tile};
use crate::engine::DType;
use crate::engine::device::cpu::lanes::Lanes;
use crate::engine::device::cpu::math::prefetch;

// How a word is multiplied.
pub const SINGLE: u8 = 0;
pub const WIDENED_PAIR: u8 = 1;
pub const NATIVE_PAIR: u8 = 2;
pub const SMALL_QUADS: u8 = 3;
pub const NATIVE_QUAD: u8 = 4;
pub const SHORT_PAIR: u8 = 5;

pub unsafe fn arrays<const WIDTH: usize, const VECTORS: usize, const R: usize, const STEP: usize, const WORD: u8>(
    tile: &Tile<'_>,
) {
    // SAFETY: the contract of `Multiply`.
    unsafe { multiply::<[f32; WIDTH], VECTORS, R, STEP, WORD>(tile) }
}

#[cfg(target_arch = "x86_64")]
pub mod x86 {
    use super::{Tile, multiply};
    use std::arch::x86_64::{__m256, __m512};

    macro_rules! entries {
        ($($name:ident: $vectors:literal x $lanes:ty, $features:literal;)*) => {$(
            #[target_feature(enable = $features)]
            pub unsafe fn $name<const R: usize, const STEP: usize, const WORD: u8>(tile: &Tile<'_>) {
                // SAFETY: the contract of `Multiply`.
                unsafe { multiply::<$lanes, $vectors, R, STEP, WORD>(tile) }
            }
        )*};
    }

    entries! {
        avx2: 2 x __m256, "avx2,fma";
        avx2_vnni: 2 x __m256, "avx2,fma,avxvnni";
        avx512: 4 x __m512, "avx512f,avx512bw";
        avx512_vnni: 4 x __m512, "avx512f,avx512bw,avx512vnni";
        avx512_bf16: 4 x __m512, "avx512f,avx512bw,avx512bf16";
    }
}

#[inline(always)]
unsafe fn multiply<L: Lanes, const VECTORS: usize, const R: usize, const STEP: usize, const WORD: u8>(tile: &Tile<'_>) {
    let columns = VECTORS * L::WIDTH;
    let mut upcoming = tile.upcoming;
    // What the finish touches arrives while the sums are made.
    let line_bytes = columns
        * if WORD == SINGLE {
            4
        } else if WORD >= SMALL_QUADS {
            1
        } else {
            2
        };
    let other = if tile.finish.addend.is_null() { tile.finish.target } else { tile.finish.addend };
    for offset in &tile.offsets[..R] {
        for line in 0..line_bytes.div_ceil(64) {
            prefetch(tile.finish.target.wrapping_add(offset + 64 * line));
            prefetch(other.wrapping_add(offset + 64 * line));
        }
    }
    // SAFETY: the contract of `Multiply`.
    unsafe {
        let mut sums = [[L::zero(); VECTORS]; R];
        for segment in tile.segments {
            let rows = segment.rows;
            let panel = tile.panels[segment.panel & 1].add(segment.panel_depth * columns);
            // Unrolled, sums of whole numbers are reordered by the compiler until they spill.
            let unrolled = if WORD == SHORT_PAIR { 0 } else { segment.depth / 4 * 4 };
            let at_once = if WORD == SMALL_QUADS { 2 } else { 1 };
            let mut d = 0;
            while d < unrolled {
                prefetch(upcoming[0]);
                prefetch(upcoming[1]);
                prefetch(upcoming[1].wrapping_add(16));
                upcoming = [upcoming[0].wrapping_add(16), upcoming[1].wrapping_add(32)];
                for word in 0..4 / at_once {
                    let d = d + word * at_once;
                    add_words::<L, VECTORS, R, STEP, WORD>(&mut sums, &rows, d, panel.add(d * columns));
                }
                d += 4;
            }
            while d < segment.depth {
                add_words::<L, VECTORS, R, STEP, WORD>(&mut sums, &rows, d, panel.add(d * columns));
                d += at_once;
            }
        }
        let finish = tile.finish;
        let offsets = tile.offsets;
        match (WORD, finish.dtype) {
            (SMALL_QUADS | NATIVE_QUAD | SHORT_PAIR, _) => finish_bytes(sums, finish, offsets),
            (WIDENED_PAIR | NATIVE_PAIR, DType::Bf16) => finish_floats::<L, VECTORS, R, true>(sums, finish, offsets),
            _ => finish_floats::<L, VECTORS, R, false>(sums, finish, offsets),
        }
    }
}

/// The outer product of word `d` of each row with one line of the panel; of two words for [`SMALL_QUADS`].
#[inline(always)]
unsafe fn add_words<L: Lanes, const VECTORS: usize, const R: usize, const STEP: usize, const WORD: u8>(
    sums: &mut [[L; VECTORS]; R],
    rows: &[*const f32; ROWS],
    d: usize,
    line: *const f32,
) {
    // SAFETY: the contract of `Multiply`.
    unsafe {
        if WORD == SMALL_QUADS {
            for (sums, row) in sums.iter_mut().zip(rows) {
                let values = [L::splat(row.add(d * STEP)), L::splat(row.add((d + 1) * STEP))];
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let weights =
                        [L::load(line.add(vector * L::WIDTH)), L::load(line.add((VECTORS + vector) * L::WIDTH))];
                    *sum = sum.add_small_products(values, weights);
                }
                keep_order();
            }
            return;
        }
        // Without a pair instruction the halves take a pass each, since the registers cannot hold both.
        for pass in 0..if WORD == WIDENED_PAIR { 2 } else { 1 } {
            let mut weights = [L::zero(); VECTORS];
            for (vector, weights) in weights.iter_mut().enumerate() {
                *weights = half::<L, WORD>(L::load(line.add(vector * L::WIDTH)), pass);
            }
            for (sums, row) in sums.iter_mut().zip(rows) {
                let value = half::<L, WORD>(L::splat(row.add(d * STEP)), pass);
                for (sum, &weights) in sums.iter_mut().zip(&weights) {
                    *sum = match WORD {
                        NATIVE_PAIR => sum.add_pair_product(value, weights),
                        NATIVE_QUAD => sum.add_quad_product(value, weights),
                        SHORT_PAIR => sum.add_short_product(value, weights),
                        _ => sum.add_product(value, weights),
                    };
                }
            }
            if WORD == WIDENED_PAIR || WORD == SHORT_PAIR {
                keep_order();
            }
        }
    }
}

/// Makes the compiler load words again, where keeping them in registers would spill the sums.
#[inline(always)]
fn keep_order() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

#[inline(always)]
unsafe fn half<L: Lanes, const WORD: u8>(words: L, pass: usize) -> L {
    // SAFETY: the contract of `Multiply`.
    unsafe {
        match (WORD, pass) {
            (WIDENED_PAIR, 0) => words.high(),
            (WIDENED_PAIR, _) => words.low(),
            _ => words,
        }
    }
}

/// Runs the body for each sum, with its first column and its row's offset. A closure would not be compiled for the
/// caller's instruction set.
macro_rules! for_each_sum {
    ($sums:ident, $offsets:ident, |$sum:ident, $column:ident, $offset:pat_param| $body:expr) => {
        for (sums, &$offset) in $sums.iter_mut().zip($offsets) {
            for (vector, $sum) in sums.iter_mut().enumerate() {
                let $column = vector * L::WIDTH;
                $body;
            }
        }
    };
}

#[inline(always)]
unsafe fn finish_floats<L: Lanes, const VECTORS: usize, const R: usize, const BF16: bool>(
    mut sums: [[L; VECTORS]; R],
    Finish { target, addend, bias, relu, .. }: Finish,
    offsets: &[usize; ROWS],
) {
    // SAFETY: the contract of `Multiply`.
    unsafe {
        if !bias.is_null() {
            for_each_sum!(sums, offsets, |sum, column, _| *sum = sum.add(L::load(bias.add(column))));
        }
        if !addend.is_null() {
            for_each_sum!(sums, offsets, |sum, column, offset| {
                let row = addend.add(offset);
                *sum = sum.add(if BF16 {
                    L::load_bf16(row.cast::<u16>().add(column))
                } else {
                    L::load(row.cast::<f32>().add(column))
                });
            });
        }
        if relu {
            for_each_sum!(sums, offsets, |sum, _column, _| *sum = sum.relu());
        }
        for_each_sum!(sums, offsets, |sum, column, offset| {
            let row = target.add(offset);
            if BF16 { sum.store_bf16(row.cast::<u16>().add(column)) } else { sum.store(row.cast::<f32>().add(column)) }
        });
    }
}

/// Nothing is fused, so that every instruction set gives the same bytes.
#[inline(always)]
unsafe fn finish_bytes<L: Lanes, const VECTORS: usize, const R: usize>(
    mut sums: [[L; VECTORS]; R],
    Finish { target, addend, bias, scale, addend_scale, .. }: Finish,
    offsets: &[usize; ROWS],
) {
    // SAFETY: the contract of `Multiply`.
    unsafe {
        for_each_sum!(sums, offsets, |sum, column, _| *sum =
            sum.i32_to_f32().mul(L::load(scale.add(column))).add(L::load(bias.add(column))));
        if !addend.is_null() {
            let factor = L::splat(&addend_scale);
            for_each_sum!(sums, offsets, |sum, column, offset| *sum =
                sum.add(L::load_u8(addend.add(offset + column)).mul(factor)));
        }
        for_each_sum!(sums, offsets, |sum, column, offset| sum.store_u8(target.add(offset + column)));
    }
}
