//! One vector register, as each instruction set spells it.
//!
//! A lane is a 32-bit word: an f32, an i32, two bf16 or i16 with the first in the low half, or four bytes.

/// # Safety
/// Every method needs the instruction set of its implementation, and pointers to as many values as it has lanes.
pub trait Lanes: Copy {
    const WIDTH: usize;

    unsafe fn zero() -> Self;
    unsafe fn load(words: *const f32) -> Self;
    unsafe fn splat(word: *const f32) -> Self;
    /// Each four lanes take the first of them.
    unsafe fn splat_by_fours(self) -> Self;
    unsafe fn store(self, words: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// It keeps NaN.
    unsafe fn relu(self) -> Self;

    unsafe fn load_bf16(values: *const u16) -> Self;
    unsafe fn store_bf16(self, values: *mut u16);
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

    unsafe fn load_u8(values: *const u8) -> Self;
    /// Rounds to nearest even, within 0 to 255.
    unsafe fn store_u8(self, values: *mut u8);
    unsafe fn i32_to_f32(self) -> Self;
    /// Adds to each i32 the dot product of two pairs of i16.
    unsafe fn add_short_product(self, a: Self, b: Self) -> Self;
    /// Adds to each i32 the dot product of four unsigned bytes and four signed ones.
    unsafe fn add_quad_product(self, unsigned: Self, signed: Self) -> Self;

    /// The same for two words, with no special instruction. The products at bytes 0 and 1 of both words must total
    /// within an i16, and so must those at bytes 2 and 3.
    #[inline(always)]
    unsafe fn add_small_products(self, unsigned: [Self; 2], signed: [Self; 2]) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { self.add_quad_product(unsigned[0], signed[0]).add_quad_product(unsigned[1], signed[1]) }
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

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;
