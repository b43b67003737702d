//! The loops that multiply a staged band. Each takes one vector of a block's channels at a time, and keeps its sums in registers.
//!
//! `SHARED` is how many lanes of a vector are in one group, and so read the same channel. `TAPS` is how many neighbouring taps are
//! taken together, which is the kernel's width or else 1.

use super::super::{BLOCK, Reach};
use crate::engine::device::cpu::Isa;
use crate::engine::device::cpu::lanes::Lanes;

const LANES: usize = 8;
/// The pixels of the target that are summed at once.
pub const PIXELS: usize = 8;

/// It needs the instruction set that it was chosen for.
type Kernel = unsafe fn(&Reach, &[f32], &[f32], &mut [f32]);

/// The two loops, compiled for one kind of convolution.
#[derive(Clone, Copy)]
pub struct Kernels {
    pub sum_row: Kernel,
    pub sum_terms: Kernel,
}

impl Kernels {
    pub fn new(reach: &Reach, isa: Isa) -> Self {
        match reach.group {
            1 => Self::sharing::<1>(reach, isa),
            4 => Self::sharing::<4>(reach, isa),
            _ => Self::sharing::<LANES>(reach, isa),
        }
    }

    fn sharing<const SHARED: usize>(reach: &Reach, isa: Isa) -> Self {
        match (reach.kernel, reach.stride) {
            (7, 1) => Self::compiled::<SHARED, 7, 1>(isa),
            (3, 1) => Self::compiled::<SHARED, 3, 1>(isa),
            (3, _) => Self::compiled::<SHARED, 3, 2>(isa),
            (_, 1) => Self::compiled::<SHARED, 1, 1>(isa),
            _ => Self::compiled::<SHARED, 1, 2>(isa),
        }
    }

    fn compiled<const SHARED: usize, const TAPS: usize, const STRIDE: usize>(isa: Isa) -> Self {
        match isa.has_avx2() {
            #[cfg(target_arch = "x86_64")]
            true => Self {
                sum_row: avx2::sum_row::<SHARED, TAPS, STRIDE>,
                sum_terms: avx2::sum_terms::<SHARED, TAPS, STRIDE>,
            },
            _ => Self {
                sum_row: sum_row::<[f32; LANES], SHARED, TAPS, STRIDE>,
                sum_terms: sum_terms::<[f32; LANES], SHARED, TAPS, STRIDE>,
            },
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::Reach;
    use std::arch::x86_64::__m256;

    #[target_feature(enable = "avx2,fma")]
    pub fn sum_row<const SHARED: usize, const TAPS: usize, const STRIDE: usize>(
        reach: &Reach,
        staged: &[f32],
        packed: &[f32],
        sums: &mut [f32],
    ) {
        // SAFETY: this function has the instruction set.
        unsafe { super::sum_row::<__m256, SHARED, TAPS, STRIDE>(reach, staged, packed, sums) }
    }

    #[target_feature(enable = "avx2,fma")]
    pub fn sum_terms<const SHARED: usize, const TAPS: usize, const STRIDE: usize>(
        reach: &Reach,
        staged: &[f32],
        dy: &[f32],
        sums: &mut [f32],
    ) {
        // SAFETY: this function has the instruction set.
        unsafe { super::sum_terms::<__m256, SHARED, TAPS, STRIDE>(reach, staged, dy, sums) }
    }
}

/// One member of each group that a vector holds.
///
/// # Safety
/// As for [`Lanes::load`].
#[inline(always)]
unsafe fn load_member<L: Lanes, const SHARED: usize>(place: *const f32) -> L {
    // SAFETY: passed on from the caller.
    unsafe {
        match SHARED {
            1 => L::load(place),
            4 => L::load(place).splat_by_fours(),
            _ => L::splat(place),
        }
    }
}

/// One row of the target, whose first staged row begins `staged`. `packed` is the block's.
///
/// # Safety
/// The instruction set of `L` is available.
#[inline(always)]
unsafe fn sum_row<L: Lanes, const SHARED: usize, const TAPS: usize, const STRIDE: usize>(
    reach: &Reach,
    staged: &[f32],
    packed: &[f32],
    totals: &mut [f32],
) {
    let kernel = if TAPS > 1 { TAPS } else { reach.kernel };
    let group = if SHARED < LANES { SHARED } else { reach.group };
    let line_length = reach.line_length();
    let bias = &packed[kernel * kernel * group * BLOCK..][..BLOCK];
    assert!(staged.len() >= kernel * line_length + BLOCK && totals.len() == reach.sums_length());
    for channel in (0..BLOCK).step_by(LANES) {
        for (run, totals) in totals.chunks_exact_mut(PIXELS * BLOCK).enumerate() {
            // SAFETY: the assertion covers the staged rows, and the weights come before the bias.
            unsafe {
                let corner = staged.as_ptr().add(run * PIXELS * STRIDE * BLOCK + (channel & !(group - 1)));
                let mut sums = [L::load(bias.as_ptr().add(channel)); PIXELS];
                for y in 0..kernel {
                    for x in (0..kernel).step_by(TAPS) {
                        for member in 0..group {
                            let values = corner.add(y * line_length + x * BLOCK + member);
                            let weights = packed.as_ptr().add(((y * kernel + x) * group + member) * BLOCK + channel);
                            add_taps::<L, SHARED, TAPS, STRIDE>(&mut sums, values, weights, group * BLOCK);
                        }
                    }
                }
                for (pixel, sums) in sums.into_iter().enumerate() {
                    sums.store(totals.as_mut_ptr().add(pixel * BLOCK + channel));
                }
            }
        }
    }
}

/// Writes the body out for each value. The compiler would leave so long a loop rolled, and its sums in memory.
macro_rules! unrolled {
    ($index:ident in [$($value:literal)*] $body:block) => {$({
        let $index: usize = $value;
        $body
    })*};
}

/// Loads each value under the pixels once, and adds it to every sum that it belongs in.
///
/// # Safety
/// There are values under all the taps of all the pixels, and a vector of weights for each tap.
#[inline(always)]
unsafe fn add_taps<L: Lanes, const SHARED: usize, const TAPS: usize, const STRIDE: usize>(
    sums: &mut [L; PIXELS],
    values: *const f32,
    first_weights: *const f32,
    tap_stride: usize,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let mut weights = [L::zero(); TAPS];
        for (tap, weights) in weights.iter_mut().enumerate() {
            *weights = L::load(first_weights.add(tap * tap_stride));
        }
        const { assert!((PIXELS - 1) * STRIDE + TAPS <= 17) };
        unrolled!(column in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16] {
            for (tap, &weights) in weights.iter().enumerate() {
                let start = column.wrapping_sub(tap);
                if start < PIXELS * STRIDE && start.is_multiple_of(STRIDE) {
                    let value = load_member::<L, SHARED>(values.add(column * BLOCK));
                    sums[start / STRIDE] = sums[start / STRIDE].add_product(weights, value);
                }
            }
        });
    }
}

/// Adds one band to the gradient of a block's filter. `dy` is staged with no padding, and `totals` has a row for each term.
///
/// # Safety
/// The instruction set of `L` is available.
#[inline(always)]
unsafe fn sum_terms<L: Lanes, const SHARED: usize, const TAPS: usize, const STRIDE: usize>(
    reach: &Reach,
    staged: &[f32],
    dy: &[f32],
    totals: &mut [f32],
) {
    let &Reach { group, kernel, target: [_, width], .. } = reach;
    // Three sums would wait for each other, so a 3×3 kernel is taken whole.
    let lines = if TAPS == 3 { 3 } else { 1 };
    let line_length = reach.line_length();
    assert!(staged.len() == reach.staged_length() && dy.len() <= reach.band_rows() * width * BLOCK);
    assert!(totals.len() == kernel * kernel * group * BLOCK);
    for channel in (0..BLOCK).step_by(LANES) {
        for first_tap in (0..kernel * kernel).step_by(lines * TAPS) {
            let first_member = first_tap / kernel * line_length + first_tap % kernel * BLOCK + (channel & !(group - 1));
            for member in 0..group {
                // SAFETY: the assertions cover the rows under every pixel of `dy`, and every term's total.
                unsafe {
                    let mut sums = [[L::zero(); TAPS]; 3];
                    for (y, dy) in dy.chunks_exact(width * BLOCK).enumerate() {
                        let corner = staged.as_ptr().add(y * STRIDE * line_length + first_member + member);
                        for (x, dy) in dy.as_chunks::<BLOCK>().0.iter().enumerate() {
                            let dy = L::load(dy.as_ptr().add(channel));
                            for (line, sums) in sums[..lines].iter_mut().enumerate() {
                                let values = corner.add(line * line_length + x * STRIDE * BLOCK);
                                for (tap, sum) in sums.iter_mut().enumerate() {
                                    *sum = sum.add_product(dy, load_member::<L, SHARED>(values.add(tap * BLOCK)));
                                }
                            }
                        }
                    }
                    for (tap, &sum) in (first_tap..).zip(sums[..lines].as_flattened()) {
                        let total = totals.as_mut_ptr().add((tap * group + member) * BLOCK + channel);
                        L::load(total).add(sum).store(total);
                    }
                }
            }
        }
    }
}
