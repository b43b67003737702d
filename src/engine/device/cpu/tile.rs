//! The micro-kernel behind every convolution: six rows times one packed panel, held in registers.
//!
//! Depth is counted in 32-bit words, each one f32 or two bf16. A panel is `[depth][columns]` words.

use super::Isa;
use super::lanes::Lanes;
use crate::engine::DType;

pub const ROWS: usize = 6;

/// A stretch of the depth: where each row's words start, and the first word of the panel that they meet.
#[derive(Clone, Copy)]
pub struct Segment {
    pub rows: [*const f32; ROWS],
    pub panel_depth: usize,
}

// SAFETY: any bits are a valid pointer or integer, and fields of one size leave no padding.
unsafe impl bytemuck::Zeroable for Segment {}
// SAFETY: as above. This lets segments live in a kernel's scratch.
unsafe impl bytemuck::Pod for Segment {}

/// `sums[row][column] = Σ rows[row][d] · panel[d][column]` over the depth of all segments.
pub struct Tile<'a> {
    pub segments: &'a [Segment],
    /// The words in each segment.
    pub depth: usize,
    pub panel: *const f32,
    pub sums: *mut f32,
    pub sums_stride: usize,
    /// Add to `sums` instead of replacing them.
    pub accumulate: bool,
    /// Memory needed soon, of which a cache line is fetched for every four words of depth. It need not be valid.
    pub upcoming: *const f32,
}

/// # Safety
/// The instruction set is available, and the tile's pointers cover what its description reads and writes.
pub type Multiply = unsafe fn(&Tile<'_>);

/// The columns of a panel: what fills the register file with six rows of sums.
pub fn columns(isa: Isa) -> usize {
    match isa {
        Isa::Portable => 8,
        Isa::Avx2 => 16,
        Isa::Avx512 | Isa::Avx512Bf16 | Isa::Avx512Emulated => 64,
    }
}

/// The micro-kernel for rows whose consecutive words lie `STEP` apart.
pub fn kernel<const STEP: usize>(isa: Isa, dtype: DType) -> Multiply {
    match (isa, dtype == DType::Bf16) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, false) => x86::avx2::<STEP, SINGLE>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, true) => x86::avx2::<STEP, WIDENED_PAIR>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512 | Isa::Avx512Bf16, false) => x86::avx512::<STEP, SINGLE>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, true) => x86::avx512::<STEP, WIDENED_PAIR>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512Bf16, true) => x86::avx512_bf16::<STEP>,
        (Isa::Avx512Emulated, false) => multiply::<[f32; 16], 4, STEP, SINGLE>,
        (Isa::Avx512Emulated, true) => multiply::<[f32; 16], 4, STEP, NATIVE_PAIR>,
        (_, false) => multiply::<[f32; 4], 2, STEP, SINGLE>,
        (_, true) => multiply::<[f32; 4], 2, STEP, WIDENED_PAIR>,
    }
}

// How a word is multiplied.
const SINGLE: u8 = 0;
const WIDENED_PAIR: u8 = 1;
const NATIVE_PAIR: u8 = 2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{NATIVE_PAIR, Tile, multiply};
    use std::arch::x86_64::{__m256, __m512};

    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn avx2<const STEP: usize, const WORD: u8>(tile: &Tile<'_>) {
        // SAFETY: the contract of `Multiply`.
        unsafe { multiply::<__m256, 2, STEP, WORD>(tile) }
    }

    #[target_feature(enable = "avx512f")]
    pub unsafe fn avx512<const STEP: usize, const WORD: u8>(tile: &Tile<'_>) {
        // SAFETY: the contract of `Multiply`.
        unsafe { multiply::<__m512, 4, STEP, WORD>(tile) }
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    pub unsafe fn avx512_bf16<const STEP: usize>(tile: &Tile<'_>) {
        // SAFETY: the contract of `Multiply`.
        unsafe { multiply::<__m512, 4, STEP, NATIVE_PAIR>(tile) }
    }
}

#[inline(always)]
fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

#[inline(always)]
unsafe fn multiply<L: Lanes, const VECTORS: usize, const STEP: usize, const WORD: u8>(tile: &Tile<'_>) {
    // SAFETY: the contract of `Multiply`.
    unsafe {
        let mut sums = [[L::zero(); VECTORS]; ROWS];
        let (columns, mut upcoming) = (VECTORS * L::WIDTH, tile.upcoming);
        for segment in tile.segments {
            let (rows, panel) = (segment.rows, tile.panel.add(segment.panel_depth * columns));
            let unrolled = tile.depth / 4 * 4;
            let mut d = 0;
            while d < unrolled {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(16);
                for d in d..d + 4 {
                    add_word::<L, VECTORS, WORD>(&mut sums, &rows, d * STEP, panel.add(d * columns));
                }
                d += 4;
            }
            for d in unrolled..tile.depth {
                add_word::<L, VECTORS, WORD>(&mut sums, &rows, d * STEP, panel.add(d * columns));
            }
        }
        let (first, stride, accumulate) = (tile.sums, tile.sums_stride, tile.accumulate);
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let target = first.add(row * stride + vector * L::WIDTH);
                if accumulate { sum.add(L::load(target)) } else { sum }.store(target);
            }
        }
    }
}

/// The outer product of one word from each row with one line of the panel.
#[inline(always)]
unsafe fn add_word<L: Lanes, const VECTORS: usize, const WORD: u8>(
    sums: &mut [[L; VECTORS]; ROWS],
    rows: &[*const f32; ROWS],
    offset: usize,
    line: *const f32,
) {
    // SAFETY: the contract of `Multiply`.
    unsafe {
        // Without a pair instruction the halves take a pass each, since the registers cannot hold both.
        for pass in 0..if WORD == WIDENED_PAIR { 2 } else { 1 } {
            let mut weights = [L::zero(); VECTORS];
            for (vector, weights) in weights.iter_mut().enumerate() {
                *weights = half::<L, WORD>(L::load(line.add(vector * L::WIDTH)), pass);
            }
            for (sums, row) in sums.iter_mut().zip(rows) {
                let value = half::<L, WORD>(L::splat(row.add(offset)), pass);
                for (sum, &weights) in sums.iter_mut().zip(&weights) {
                    *sum = match WORD {
                        NATIVE_PAIR => sum.add_pair_product(value, weights),
                        _ => sum.add_product(value, weights),
                    };
                }
            }
        }
    }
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
