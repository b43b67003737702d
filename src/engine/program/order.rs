//! Which steps must wait for which. A CUDA graph runs all the others side by side.

use std::ops::Range;

/// The memory that a step touches.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub reads: Vec<Range<usize>>,
    pub writes: Vec<Range<usize>>,
}

impl Footprint {
    fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |first: &[Range<usize>], second: &[Range<usize>]| {
            first.iter().any(|a| second.iter().any(|b| a.start.max(b.start) < a.end.min(b.end)))
        };
        overlap(&self.writes, &other.writes)
            || overlap(&self.writes, &other.reads)
            || overlap(&self.reads, &other.writes)
    }
}

/// For each step, the earlier ones that it must follow, less those that it follows through another.
pub fn predecessors(footprints: &[Footprint]) -> Vec<Vec<usize>> {
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    let nearest = |(index, footprint): (usize, &Footprint)| {
        let mut follows = vec![false; index];
        let mut direct = Vec::new();
        for earlier in (0..index).rev() {
            if !follows[earlier] && footprint.conflicts_with(&footprints[earlier]) {
                direct.push(earlier);
                follows[earlier] = true;
                follows.iter_mut().zip(&ancestors[earlier]).for_each(|(follows, through)| *follows |= through);
            }
        }
        ancestors.push(follows);
        direct
    };
    footprints.iter().enumerate().map(nearest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn footprints(steps: &[(Vec<usize>, usize)]) -> Vec<Footprint> {
        let cell = |&at: &usize| at..at + 1;
        let footprint = |(reads, write): &(Vec<usize>, usize)| Footprint {
            reads: reads.iter().map(cell).collect(),
            writes: vec![cell(write)],
        };
        steps.iter().map(footprint).collect()
    }

    #[test]
    fn branches_are_left_free() {
        let diamond = footprints(&[(vec![], 0), (vec![0], 1), (vec![0], 2), (vec![0, 1, 2], 3)]);
        assert_eq!(predecessors(&diamond), [vec![], vec![0], vec![0], vec![2, 1]]);
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

            #[test]
            fn the_latest_allowed_order_computes_the_same(
                steps in prop::collection::vec((prop::collection::vec(0..12usize, 0..3), 0..12usize), 1..40),
            ) {
                let after = predecessors(&footprints(&steps));
    let mut order = Vec::new();
                while let Some(step) = (0..steps.len()).rfind(|step| !order.contains(step) && after[*step].iter().all(|earlier| order.contains(earlier))) {
                    order.push(step);
                }
                let run = |order: &[usize]| {
                    let mut cells = [1_usize; 12];
                    for &step in order {
                        cells[steps[step].1] = steps[step].0.iter().fold(step, |hash, &read| hash.wrapping_mul(1_000_003) ^ cells[read]);
                    }
                    cells
                };
                prop_assert_eq!(run(&order), run(&(0..steps.len()).collect::<Vec<_>>()));
            }
        }
}
