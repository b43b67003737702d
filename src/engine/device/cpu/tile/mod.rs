//! The micro-kernel behind every convolution: up to six rows times one packed panel, held in registers.
//!
//! Depth is counted in 32-bit words, each one f32, two bf16, two i16 or four bytes. A panel is `[depth][columns]` words.

mod multiply;

use super::Isa;
use crate::engine::DType;
use multiply::{NATIVE_PAIR, NATIVE_QUAD, SHORT_PAIR, SINGLE, SMALL_QUADS, WIDENED_PAIR};
use std::ptr::{null, null_mut};

/// The most rows in a tile.
pub const ROWS: usize = 6;
/// Fewer would leave the multipliers waiting for their own results, and be no quicker.
const LEAST_ROWS: usize = 4;

/// A stretch of the depth: where each row's words start, and the first word of the panel that they meet.
#[derive(Clone, Copy)]
pub struct Segment {
    pub rows: [*const f32; ROWS],
    /// Which of the tile's panels.
    pub panel: usize,
    pub panel_depth: usize,
    /// Its words. Of bytes there is an even number.
    pub depth: usize,
}

impl Segment {
    /// Rows that meet the tile's first panel from this word on.
    #[inline(always)]
    pub fn new(rows: [*const f32; ROWS], panel_depth: usize, depth: usize) -> Self {
        Self { rows, panel: 0, panel_depth, depth }
    }
}

// SAFETY: any bits are a valid pointer or integer, and fields of one size leave no padding.
unsafe impl bytemuck::Zeroable for Segment {}
// SAFETY: as above. This lets segments live in a kernel's scratch.
unsafe impl bytemuck::Pod for Segment {}

/// `Σ rows[row][d] · panel[d][column]` over the depth of all segments, and what becomes of those sums.
pub struct Tile<'a> {
    pub segments: &'a [Segment],
    /// The second is for a shortcut's filter.
    pub panels: [*const f32; 2],
    /// Where each row starts in the target and in the addend, in bytes.
    pub offsets: &'a [usize; ROWS],
    pub finish: Finish,
    /// Memory needed soon, which need not be valid. For every four words of depth, one cache line of the first is
    /// fetched and two of the second.
    pub upcoming: [*const f32; 2],
}

/// `target = relu(sum + bias + addend)`, or for bytes `sum · scale + bias + addend · addend_scale`, rounded.
#[derive(Clone, Copy)]
pub struct Finish {
    /// The type of the target and the addend. It is the rows' own, or f32 for bf16 rows, or bytes for i16 rows.
    pub dtype: DType,
    pub target: *mut u8,
    /// Null if there is none. It may be the target.
    pub addend: *const u8,
    /// One for each column, or null.
    pub bias: *const f32,
    pub scale: *const f32,
    pub addend_scale: f32,
    pub relu: bool,
}

impl Finish {
    pub const PLAIN: Self = Self {
        dtype: DType::F32,
        target: null_mut(),
        addend: null(),
        bias: null(),
        scale: null(),
        addend_scale: 0.0,
        relu: false,
    };

    /// Leaves the sums as they are, or adds them to what is there.
    pub fn sums(target: *mut f32, accumulate: bool) -> Self {
        Self { target: target.cast(), addend: if accumulate { target.cast() } else { null() }, ..Self::PLAIN }
    }
}

/// # Safety
/// The instruction set is available, and the tile's pointers cover what its description reads and writes.
pub type Multiply = unsafe fn(&Tile<'_>);

/// The micro-kernels for one type, by their rows.
#[derive(Clone, Copy)]
pub struct MicroKernels([Multiply; ROWS + 1 - LEAST_ROWS]);

impl MicroKernels {
    pub fn new(isa: Isa, dtype: DType) -> Self {
        Self::strided::<1>(isa, dtype)
    }

    /// The kernels for pairs of i16, whose sums are exact and become bytes.
    pub fn of_shorts(isa: Isa) -> Self {
        Self([short_kernel::<4>(isa), short_kernel::<5>(isa), short_kernel::<6>(isa)])
    }

    /// The kernels for rows whose consecutive words lie `STEP` apart.
    pub fn strided<const STEP: usize>(isa: Isa, dtype: DType) -> Self {
        Self([kernel::<4, STEP>(isa, dtype), kernel::<5, STEP>(isa, dtype), kernel::<6, STEP>(isa, dtype)])
    }

    /// It may compute more rows than asked, so a tile repeats its last row in the spare ones.
    #[inline(always)]
    pub fn for_rows(&self, rows: usize) -> Multiply {
        self.0[rows.saturating_sub(LEAST_ROWS)]
    }
}

/// Cuts `rows` into as few tiles as can be, of nearly one size.
#[inline(always)]
pub fn cut(rows: usize) -> impl Iterator<Item = std::ops::Range<usize>> + Clone {
    let tiles = rows.div_ceil(ROWS);
    let short = tiles * ROWS - rows;
    let (each, extra) = if short < tiles { (0, short) } else { (short / tiles.max(1), short % tiles.max(1)) };
    let start = move |tile: usize| tile * (ROWS - each) - (tile + extra).saturating_sub(tiles);
    (0..tiles).map(move |tile| start(tile)..start(tile + 1))
}

/// Arm has 32 vector registers, and baseline x86 has 16.
const PORTABLE_VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

/// The columns of a panel: what fills the register file with six rows of sums.
pub fn columns(isa: Isa) -> usize {
    match isa {
        Isa::Portable => 4 * PORTABLE_VECTORS,
        Isa::Avx2 | Isa::Avx2Vnni => 16,
        Isa::Avx512 | Isa::Avx512Vnni | Isa::Avx512Bf16 | Isa::Avx512Emulated => 64,
    }
}

fn kernel<const R: usize, const STEP: usize>(isa: Isa, dtype: DType) -> Multiply {
    use multiply::arrays;
    #[cfg(target_arch = "x86_64")]
    use multiply::x86;
    match (isa, dtype) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2Vnni, DType::U8) => x86::avx2_vnni::<R, STEP, NATIVE_QUAD>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2 | Isa::Avx2Vnni, _) => match dtype {
            DType::U8 => x86::avx2::<R, STEP, SMALL_QUADS>,
            DType::Bf16 => x86::avx2::<R, STEP, WIDENED_PAIR>,
            _ => x86::avx2::<R, STEP, SINGLE>,
        },
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512Vnni | Isa::Avx512Bf16, DType::U8) => x86::avx512_vnni::<R, STEP, NATIVE_QUAD>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512Bf16, DType::Bf16) => x86::avx512_bf16::<R, STEP, NATIVE_PAIR>,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512 | Isa::Avx512Vnni | Isa::Avx512Bf16, _) => match dtype {
            DType::U8 => x86::avx512::<R, STEP, SMALL_QUADS>,
            DType::Bf16 => x86::avx512::<R, STEP, WIDENED_PAIR>,
            _ => x86::avx512::<R, STEP, SINGLE>,
        },
        (Isa::Avx512Emulated, DType::U8) => arrays::<16, 4, R, STEP, NATIVE_QUAD>,
        (Isa::Avx512Emulated, DType::Bf16) => arrays::<16, 4, R, STEP, NATIVE_PAIR>,
        (Isa::Avx512Emulated, _) => arrays::<16, 4, R, STEP, SINGLE>,
        (_, DType::U8) => arrays::<4, PORTABLE_VECTORS, R, STEP, SMALL_QUADS>,
        (_, DType::Bf16) => arrays::<4, PORTABLE_VECTORS, R, STEP, WIDENED_PAIR>,
        (_, _) => arrays::<4, PORTABLE_VECTORS, R, STEP, SINGLE>,
    }
}

fn short_kernel<const R: usize>(isa: Isa) -> Multiply {
    #[cfg(target_arch = "x86_64")]
    use multiply::x86;
    // With VNNI the compiler makes one instruction of the product and the sum.
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => x86::avx2::<R, 1, SHORT_PAIR>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2Vnni => x86::avx2_vnni::<R, 1, SHORT_PAIR>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => x86::avx512::<R, 1, SHORT_PAIR>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512Vnni | Isa::Avx512Bf16 => x86::avx512_vnni::<R, 1, SHORT_PAIR>,
        Isa::Avx512Emulated => multiply::arrays::<16, 4, R, 1, SHORT_PAIR>,
        _ => multiply::arrays::<4, PORTABLE_VECTORS, R, 1, SHORT_PAIR>,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tiles_cover_the_rows_evenly() {
        for rows in 1..200_usize {
            let tiles: Vec<_> = super::cut(rows).collect();
            assert!(tiles.iter().cloned().flatten().eq(0..rows) && tiles.len() == rows.div_ceil(super::ROWS));
            assert!(
                tiles.iter().all(|tile| tile.len() <= super::ROWS && tile.len() + 1 >= tiles[0].len()),
                "{tiles:?}"
            );
        }
    }
}
