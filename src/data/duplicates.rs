//! Pictures that show the same ship in the same scene.

use super::Survey;
use crate::engine::device::cpu::math::dot;
use rayon::prelude::*;

pub(super) const SIDE: usize = 32;
/// The side of a block of the coarse picture that rules most pairs out.
const BLOCK: usize = 4;
/// The correlation of two thumbnails, under some flip or turn, above which they are near-duplicates.
pub const NEAR_DUPLICATE: f32 = 0.95;

pub(super) type Thumbnail = [u8; SIDE * SIDE];

/// With zero mean and unit length, so that a dot product is a correlation.
pub(super) fn standardise(thumbnail: &Thumbnail) -> Vec<f32> {
    let mean = thumbnail.iter().map(|&value| f32::from(value)).sum::<f32>() / thumbnail.len() as f32;
    let centred = thumbnail.map(|value| f32::from(value) - mean);
    let length = dot(&centred, &centred).sqrt().max(f32::MIN_POSITIVE);
    centred.iter().map(|value| value / length).collect()
}

pub(super) fn flips_and_turns(picture: &[f32]) -> [Vec<f32>; 8] {
    std::array::from_fn(|view| (0..SIDE * SIDE).map(|i| picture[super::oriented(i, SIDE, view)]).collect())
}

/// The means of a standardised picture's blocks, scaled to keep their length, and then the length of all else. The dot
/// product of two of these is never below their pictures' correlation.
fn bound(picture: &[f32]) -> Vec<f32> {
    let mut coarse = vec![0.0; (SIDE / BLOCK).pow(2)];
    for (pixel, value) in picture.iter().enumerate() {
        coarse[pixel / SIDE / BLOCK * (SIDE / BLOCK) + pixel % SIDE / BLOCK] += value / BLOCK as f32;
    }
    coarse.push((dot(picture, picture) - dot(&coarse, &coarse) + 1e-5).sqrt());
    coarse
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Duplicate {
    /// Its place among the known pictures.
    pub of: usize,
    pub correlation: f32,
}

/// For each of the `queries`, the `known` picture that it most nearly duplicates.
pub fn near_duplicates(queries: &Survey, known: &Survey) -> Vec<Option<Duplicate>> {
    let bounds: Vec<Vec<f32>> = known.0.par_iter().map(|thumbnail| bound(&standardise(thumbnail))).collect();
    let nearest = |query: &Thumbnail| {
        let views = flips_and_turns(&standardise(query)).map(|view| (bound(&view), view));
        let compare = |(of, (thumbnail, bound)): (usize, (&Thumbnail, &Vec<f32>))| {
            let possible = views.iter().filter(|view| dot(&view.0, bound) > NEAR_DUPLICATE);
            let correlations = possible.map(|view| dot(&view.1, &standardise(thumbnail)));
            // Blank pictures have no correlation, so equal ones are matched as such.
            Duplicate { of, correlation: correlations.fold(f32::from(thumbnail == query), f32::max) }
        };
        let found =
            known.0.iter().zip(&bounds).enumerate().map(compare).filter(|pair| pair.correlation > NEAR_DUPLICATE);
        found.max_by(|a, b| a.correlation.total_cmp(&b.correlation))
    };
    queries.0.par_iter().map(nearest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::random::Stream;

    #[test]
    fn the_bound_loses_no_pair_that_comparing_all_of_them_finds() {
        // Ever noisier copies of a few pictures, which are smooth or not, turned.
        let picture = |scene: u64, copy: u64| -> Thumbnail {
            std::array::from_fn(|pixel| {
                let place = crate::data::oriented(pixel, SIDE, copy as usize % 8) >> (scene * 2);
                (128.0 + 80.0 * Stream::new(scene).symmetric(place) + copy as f32 * Stream::new(copy).symmetric(pixel))
                    as u8
            })
        };
        let known = Survey((0..4).map(|scene| picture(scene, 0)).collect());
        let queries = Survey((0..200).map(|number| picture(number % 4, number / 4)).collect());
        let found = near_duplicates(&queries, &known);
        for (number, (query, found)) in queries.0.iter().zip(&found).enumerate() {
            let original = standardise(&known.0[number % 4]);
            let is_near = flips_and_turns(&standardise(query)).iter().any(|view| dot(view, &original) > NEAR_DUPLICATE);
            assert_eq!(found.map(|duplicate| duplicate.of), is_near.then_some(number % 4));
        }
        assert!((60..140).contains(&found.iter().flatten().count()));
    }
}
