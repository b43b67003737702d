//! Exact t-SNE (van der Maaten and Hinton 2008) on the cosines of embeddings. The same input gives the same map.

use crate::engine::device::cpu::math::dot;
use crate::engine::random::Stream;
use rayon::prelude::*;

const PERPLEXITY: f32 = 30.0;
const STEPS: usize = 500;
/// At first the attraction is so many times stronger, which lets clusters form and pass through each other.
const EARLY: (usize, f32) = (150, 12.0);

/// A row of the chances that point `own` picks each other one, at the bandwidth that gives this `perplexity`.
fn neighbours(distances: &[f32], own: usize, perplexity: f32) -> Vec<f32> {
    let others =
        || distances.iter().enumerate().map(|(other, &distance)| if other == own { f32::INFINITY } else { distance });
    let nearest = others().fold(f32::INFINITY, f32::min);
    let mut exponents = [-10.0_f32, 20.0];
    let mut chances = Vec::new();
    for _ in 0..24 {
        let middle = (exponents[0] + exponents[1]) / 2.0;
        chances = others().map(|distance| ((nearest - distance) * middle.exp()).exp()).collect();
        let total: f32 = chances.iter().sum();
        chances.iter_mut().for_each(|chance| *chance /= total);
        let entropy: f32 = chances.iter().filter(|&&chance| chance > 0.0).map(|chance| -chance * chance.ln()).sum();
        exponents[usize::from(entropy < perplexity.ln())] = middle;
    }
    chances
}

fn affinities(embeddings: &[&[f32]]) -> Vec<Vec<f32>> {
    let count = embeddings.len();
    let lengths = embeddings.iter().map(|row| dot(row, row).sqrt().max(1e-12)).collect::<Vec<_>>();
    let row = |own: usize| {
        let distance = |other: usize| 1.0 - dot(embeddings[own], embeddings[other]) / (lengths[own] * lengths[other]);
        neighbours(&(0..count).map(distance).collect::<Vec<_>>(), own, PERPLEXITY.min((count as f32 - 1.0) / 3.0))
    };
    let chances: Vec<_> = (0..count).into_par_iter().map(row).collect();
    (0..count).map(|a| (0..count).map(|b| (chances[a][b] + chances[b][a]) / (2 * count) as f32).collect()).collect()
}

/// A place for each of at least two embeddings, from 0 to 1 on both axes.
pub fn tsne(embeddings: &[&[f32]]) -> Vec<[f32; 2]> {
    let affinities = affinities(embeddings);
    let count = embeddings.len();
    let mut places: Vec<[f32; 2]> =
        (0..count).map(|at| [0, 1].map(|axis| 1e-4 * Stream::new(axis).normal(at))).collect();
    let mut velocities = vec![[0.0_f32; 2]; count];
    let mut gains = vec![[1.0_f32; 2]; count];
    let rate = count as f32 / EARLY.1;
    for step in 0..STEPS {
        let (strength, momentum) = if step < EARLY.0 { (EARLY.1, 0.5) } else { (1.0, 0.8) };
        let forces = |(own, affinities): (&[f32; 2], &Vec<f32>)| {
            let mut pull = [0.0; 2];
            let mut push = [0.0; 2];
            let mut total = -1.0;
            for (other, affinity) in places.iter().zip(affinities) {
                let apart = [own[0] - other[0], own[1] - other[1]];
                let nearness = 1.0 / (1.0 + apart[0] * apart[0] + apart[1] * apart[1]);
                total += nearness;
                (0..2).for_each(|axis| pull[axis] += affinity * nearness * apart[axis]);
                (0..2).for_each(|axis| push[axis] += nearness * nearness * apart[axis]);
            }
            (pull, push, total)
        };
        let forces: Vec<_> = places.par_iter().zip(&affinities).with_min_len(64).map(forces).collect();
        let total = forces.iter().map(|force| force.2).sum::<f32>().max(f32::MIN_POSITIVE);
        for ((pull, push, _), at, axis) in
            forces.iter().enumerate().flat_map(|(at, force)| [(force, at, 0), (force, at, 1)])
        {
            let gradient = strength * pull[axis] - push[axis] / total;
            let gain = &mut gains[at][axis];
            let velocity = &mut velocities[at][axis];
            *gain = if gradient * *velocity < 0.0 { *gain + 0.2 } else { (0.8 * *gain).max(0.01) };
            *velocity = momentum * *velocity - rate * *gain * gradient;
            places[at][axis] += *velocity;
        }
    }
    let ends = [0, 1].map(|axis| {
        places.iter().fold((f32::MAX, f32::MIN), |(low, high), place| (low.min(place[axis]), high.max(place[axis])))
    });
    places
        .iter()
        .map(|place| [0, 1].map(|axis| (place[axis] - ends[axis].0) / (ends[axis].1 - ends[axis].0).max(1e-30)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_point_ends_nearest_to_one_of_its_own_cluster_and_equal_points_stay_finite() {
        let point = |at: usize| {
            (0..24)
                .map(|axis| Stream::new(at as u64 % 5).normal(axis) + 0.5 * Stream::new(9).normal(24 * at + axis))
                .collect()
        };
        let points: Vec<Vec<f32>> = (0..120).map(point).collect();
        let places = tsne(&points.iter().map(Vec::as_slice).collect::<Vec<_>>());
        for (at, [x, y]) in places.iter().enumerate() {
            let distance = |&other: &usize| (places[other][0] - x).hypot(places[other][1] - y);
            let nearest = (0..120).filter(|&other| other != at).min_by(|a, b| distance(a).total_cmp(&distance(b)));
            assert_eq!(nearest.unwrap() % 5, at % 5);
        }
        for count in [2, 3, 40] {
            assert!(tsne(&vec![&[0.0, 0.0][..]; count]).as_flattened().iter().all(|value| (0.0..=1.0).contains(value)));
        }
    }
}
