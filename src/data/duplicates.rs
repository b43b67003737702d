//! Pictures that show the same ship in the same scene.
//!
//! Each thumbnail has a signature: the signs of its projections on 512 random directions. Two signatures differ in a
//! share of their bits that is the angle between the pictures over 180°, so few pairs need their correlation computed.

use crate::engine::device::cpu::math::dot;
use crate::engine::ops::crop::oriented;
use crate::engine::random::Stream;
use rayon::prelude::*;
use std::sync::LazyLock;

pub(super) const SIDE: usize = 32;
const PIXELS: usize = SIDE * SIDE;
/// The correlation of two thumbnails, under some flip or turn, above which they are near-duplicates.
pub const NEAR_DUPLICATE: f32 = 0.95;
const WORDS: usize = 16;
/// At the threshold 52 bits differ on average, with a deviation of 7.
const MOST_BITS_APART: u32 = 96;
/// Among more pictures than this, one is compared only with its neighbours in each word's sorted order.
const MOST_SCANNED: usize = 4096;
/// So many neighbours are compared on each side.
const NEIGHBOURS: usize = 16;

pub(super) type Thumbnail = [u8; PIXELS];
type Picture = [f32; PIXELS];
type Signature = [u32; WORDS];

/// With zero mean and unit length, so that a dot product is a correlation.
fn standardise(thumbnail: &Thumbnail) -> Picture {
    let mean = thumbnail.iter().map(|&value| u32::from(value)).sum::<u32>() as f32 / PIXELS as f32;
    let centred = thumbnail.map(|value| f32::from(value) - mean);
    let length = dot(&centred, &centred).sqrt().max(f32::MIN_POSITIVE);
    centred.map(|value| value / length)
}

fn flips_and_turns(picture: &Picture) -> [Picture; 8] {
    std::array::from_fn(|view| std::array::from_fn(|pixel| picture[oriented(pixel, SIDE, view)]))
}

/// Two rounds of random signs and a Walsh-Hadamard transform stand for a random rotation, at a fiftieth of its cost.
fn signature(picture: &Picture) -> Signature {
    static SIGNS: LazyLock<[Picture; 2]> =
        LazyLock::new(|| [0, 1].map(|round| std::array::from_fn(|pixel| Stream::new(round).symmetric(pixel).signum())));
    let mut values = *picture;
    for signs in &*SIGNS {
        values.iter_mut().zip(signs).for_each(|(value, sign)| *value *= sign);
        for _ in 0..PIXELS.ilog2() {
            let mut next = [0.0; PIXELS];
            let (first, second) = values.split_at(PIXELS / 2);
            for (pair, (a, b)) in next.as_chunks_mut().0.iter_mut().zip(first.iter().zip(second)) {
                *pair = [a + b, a - b];
            }
            values = next;
        }
    }
    std::array::from_fn(|word| (0..32).map(|bit| u32::from(values[32 * word + bit] > 0.0) << bit).sum())
}

/// The picture that another most resembles, and how closely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Duplicate {
    /// Its place among the known pictures.
    pub of: usize,
    pub correlation: f32,
}

/// Known pictures, among which a search takes about the same time however many they are.
pub(super) struct Index<'a> {
    known: Vec<&'a Thumbnail>,
    signatures: Vec<Signature>,
    /// For each word, every picture's value of it, its first pixel and its place, in sorted order. The pixel tells blank
    /// pictures apart, which all have one signature.
    orders: Vec<Vec<(u32, u8, u32)>>,
}

impl<'a> Index<'a> {
    pub fn new(known: Vec<&'a Thumbnail>) -> Self {
        let signatures: Vec<Signature> = known.par_iter().map(|thumbnail| signature(&standardise(thumbnail))).collect();
        let order = |word: usize| {
            let mut order: Vec<_> =
                (0..known.len()).map(|at| (signatures[at][word], known[at][0], at as u32)).collect();
            order.sort_unstable();
            order
        };
        let orders = (0..if known.len() > MOST_SCANNED { WORDS } else { 0 }).into_par_iter().map(order).collect();
        Self { known, signatures, orders }
    }

    /// The places of the pictures whose signatures are near this one.
    fn candidates(&self, signature: &Signature, query: &Thumbnail, place: usize) -> Vec<usize> {
        let is_near = |&at: &usize| {
            self.signatures[at].iter().zip(signature).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() <= MOST_BITS_APART
        };
        if self.orders.is_empty() {
            return (0..self.known.len()).filter(is_near).collect();
        }
        let neighbours = self.orders.iter().zip(signature).flat_map(|(order, &word)| {
            let middle = order.partition_point(|&entry| entry < (word, query[0], place as u32));
            order[middle.saturating_sub(NEIGHBOURS)..].iter().take(2 * NEIGHBOURS).map(|entry| entry.2 as usize)
        });
        let mut found: Vec<usize> = neighbours.filter(is_near).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The near-duplicates of `query` among those that are `wanted`, some of them more than once. Of very many equal
    /// pictures it gives those around `place`, so that a search from each in turn reaches them all.
    pub fn search(&self, query: &Thumbnail, place: usize, wanted: impl Fn(usize) -> bool) -> Vec<Duplicate> {
        let mut found = Vec::new();
        for view in flips_and_turns(&standardise(query)) {
            for of in self.candidates(&signature(&view), query, place).into_iter().filter(|&of| wanted(of)) {
                // Blank pictures have no correlation, so equal ones are matched as such.
                let correlation = if self.known[of] == query { 1.0 } else { dot(&view, &standardise(self.known[of])) };
                found.extend((correlation > NEAR_DUPLICATE).then_some(Duplicate { of, correlation }));
            }
        }
        found
    }
}

/// For each of the `queries`, the `known` picture that it most nearly duplicates.
pub fn near_duplicates(queries: &[Thumbnail], known: &[Thumbnail]) -> Vec<Option<Duplicate>> {
    let index = Index::new(known.iter().collect());
    let nearest =
        |query| index.search(query, 0, |_| true).into_iter().max_by(|a, b| a.correlation.total_cmp(&b.correlation));
    queries.par_iter().map(nearest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ever noisier copies of pictures, which are smooth or not, turned. All of them have something in common.
    fn picture(scene: u64, copy: u64) -> Thumbnail {
        std::array::from_fn(|pixel| {
            let place = oriented(pixel, SIDE, copy as usize % 8);
            let own = Stream::new(scene).symmetric(place >> (scene % 3 * 2)) + (place / SIDE) as f32 / 16.0 - 1.0;
            (128.0 + 40.0 * own + 0.5 * copy as f32 * Stream::new(scene).branch(copy).symmetric(pixel)) as u8
        })
    }

    /// The pairs that comparing them finds, and how many of those the search misses.
    fn pairs_and_misses(count: u64) -> (usize, usize) {
        let known: Vec<_> = (0..count).map(|scene| picture(scene, 0)).collect();
        let queries: Vec<_> = (0..1000).map(|number| picture(number % 20, number / 20)).collect();
        let mut pairs = 0;
        let mut misses = 0;
        for (number, (query, found)) in queries.iter().zip(near_duplicates(&queries, &known)).enumerate() {
            let original = standardise(&known[number % 20]);
            let is_near = flips_and_turns(&standardise(query)).iter().any(|view| dot(view, &original) > NEAR_DUPLICATE);
            assert!(found.is_none_or(|duplicate| is_near && duplicate.of == number % 20));
            pairs += usize::from(is_near);
            misses += usize::from(is_near && found.is_none());
        }
        (pairs, misses)
    }

    #[test]
    fn signatures_lose_no_pair_among_few_pictures_and_hardly_any_among_many() {
        let few = pairs_and_misses(20);
        let many = pairs_and_misses(100_000);
        println!("{few:?} {many:?}");
        assert!((400..900).contains(&few.0) && few.1 == 0, "{few:?}");
        assert!(many.1 * 50 < many.0, "{many:?}");
    }
}
