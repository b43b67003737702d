//! Gives each tensor an offset in one arena, so that tensors alive at the same time never overlap.

/// cuDNN and 16-byte loads need less; this also keeps tensors on cache lines of their own.
const ALIGNMENT: usize = 256;

/// A tensor's size, and the first and the last step that need it.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub bytes: usize,
    /// The first and last steps that touch it.
    pub first: usize,
    pub last: usize,
}

/// The offset of each tensor, and the size of the arena. Large tensors go first, each into the lowest gap that fits.
pub fn place(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..lifetimes.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(lifetimes[index].bytes));
    let mut offsets = vec![0; lifetimes.len()];
    let mut total = 0;
    let mut by_offset: Vec<usize> = Vec::new();
    for index in order {
        let tensor = lifetimes[index];
        let mut offset = 0;
        for &other in &by_offset {
            if lifetimes[other].first <= tensor.last && tensor.first <= lifetimes[other].last {
                if offset + tensor.bytes <= offsets[other] {
                    break;
                }
                offset = offset.max((offsets[other] + lifetimes[other].bytes).next_multiple_of(ALIGNMENT));
            }
        }
        offsets[index] = offset;
        total = total.max(offset + tensor.bytes);
        by_offset.insert(by_offset.partition_point(|&other| offsets[other] <= offset), index);
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn tensors_alive_together_never_overlap(spans in prop::collection::vec((1..5000usize, 0..30usize, 0..8usize), 1..60)) {
            let lifetimes: Vec<_> = spans.iter().map(|&(bytes, first, span)| Lifetime { bytes, first, last: first + span }).collect();
            let (offsets, total) = place(&lifetimes);
            for (i, a) in lifetimes.iter().enumerate() {
                prop_assert!(offsets[i] % ALIGNMENT == 0 && offsets[i] + a.bytes <= total);
                for (j, b) in lifetimes.iter().enumerate().take(i) {
                    let apart = offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i];
                    prop_assert!(apart || a.last < b.first || b.last < a.first);
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_slots() {
        let chain: Vec<_> = (0..10).map(|step| Lifetime { bytes: 1024, first: step, last: step + 1 }).collect();
        assert_eq!(place(&chain).1, 2048);
    }
}
