//! ReLU's choices on the CPU. Vector loops work on a byte for each channel, and these turn a row of those into bits.

/// Sets a bit of `mask` for each flag that is 1, with `pack` bits in each byte. The other flags are 0.
#[inline(always)]
pub fn from_flags(flags: &[u8], pack: usize, mask: &mut [u8]) {
    #[inline(always)]
    fn by<const PACK: usize>(flags: &[u8], mask: &mut [u8]) {
        for (byte, flags) in mask.iter_mut().zip(flags.as_chunks::<PACK>().0) {
            let mut word = [0; 8];
            word[..PACK].copy_from_slice(flags);
            // The product moves the low bit of each byte into the top byte.
            *byte = (u64::from_le_bytes(word).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        }
    }
    match pack {
        8 => by::<8>(flags, mask),
        4 => by::<4>(flags, mask),
        _ => by::<1>(flags, mask),
    }
}

/// The other way. A flag is above 0 where its bit is set.
#[inline(always)]
pub fn to_flags(mask: &[u8], pack: usize, flags: &mut [u8]) {
    #[inline(always)]
    fn by<const PACK: usize>(mask: &[u8], flags: &mut [u8]) {
        for (&byte, flags) in mask.iter().zip(flags.as_chunks_mut::<PACK>().0) {
            // Each byte gets a copy, and keeps its own bit of that.
            let word = (u64::from(byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
            flags.copy_from_slice(&word.to_le_bytes()[..PACK]);
        }
    }
    match pack {
        8 => by::<8>(mask, flags),
        4 => by::<4>(mask, flags),
        _ => by::<1>(mask, flags),
    }
}
