//! A mesh in the frame that the renderer wants: one long, with x to the bow, y to port, and z up from the keel.

use super::face::{Face, Texture};
use super::raster::{Projection, Raster};
use glam::{Mat3, Vec2, Vec3, Vec3Swizzles, vec3};
use std::f32::consts::{FRAC_PI_2, PI};

/// The pixels along a plan that is drawn to measure a mesh.
const PLAN_SIDE: f32 = 256.0;

/// A mesh, with the measures that its rendering needs.
pub struct Ship {
    pub faces: Vec<Face>,
    pub textures: Vec<Texture>,
    pub beam: f32,
    /// The height of the lowest deck that shows from above.
    pub deck: f32,
}

/// Scales the faces to a longest side of one, centres them, and rests them on z = 0. It gives their extent.
fn fit(faces: &mut [Face]) -> Vec3 {
    let corners = faces.iter().flat_map(|face| face.corners);
    let (low, high) = corners.fold((Vec3::MAX, Vec3::MIN), |(low, high), corner| (low.min(corner), high.max(corner)));
    let length = (high - low).max_element();
    let origin = (low / 2.0 + high / 2.0).with_z(low.z);
    faces.iter_mut().for_each(|face| *face = face.moved(|corner| (corner - origin) / length));
    (high - low) / length
}

fn turn(faces: &mut [Face], radians: f32) {
    let rotation = Mat3::from_rotation_z(radians);
    faces.iter_mut().for_each(|face| *face = face.moved(|corner| rotation * corner));
}

/// An even grid of the points that show from straight above, so that fine tessellation weighs no more than coarse.
fn plan(faces: &[Face]) -> Vec<Vec3> {
    let projection = Projection::fitting(Vec2::ZERO, [Vec2::splat(-0.5), Vec2::splat(0.5)], PLAN_SIDE);
    Raster::draw(projection, faces, &[]).points(faces).collect()
}

/// Whether most of what shows from above slopes, as a submarine's hull does and no deck.
fn is_round(faces: &[Face]) -> bool {
    let projection = Projection::fitting(Vec2::ZERO, [Vec2::splat(-0.5), Vec2::splat(0.5)], PLAN_SIDE);
    let hits = Raster::draw(projection, faces, &[]).hits;
    let seen = hits.iter().filter(|hit| hit.height > 0.0).map(|hit| faces[hit.face as usize].corners);
    let sloping = seen.clone().filter(|&[a, b, c]| (b - a).cross(c - a).normalize_or(Vec3::Z).z.abs() < 0.97);
    2 * sloping.count() > seen.count()
}

impl Ship {
    /// From finite faces with z up, at any scale, place and heading. The narrower end is taken for the bow, or of a
    /// round hull the blunter one.
    pub fn from_mesh(mut faces: Vec<Face>, textures: Vec<Texture>) -> Result<Self, &'static str> {
        let extent = fit(&mut faces);
        if extent.z > 1.5 * extent.xy().max_element() {
            return Err("stands on end; say which axis is up with --up");
        }
        let points = if extent.is_finite() { plan(&faces) } else { Vec::new() };
        if points.len() < PLAN_SIDE as usize {
            return Err("shows next to no surface from above; is --up right?");
        }
        let centre = points.iter().sum::<Vec3>().xy() / points.len() as f32;
        let moments = |Vec2 { x, y }| vec3(x * x, y * y, x * y);
        let spread: Vec3 = points.iter().map(|point| moments(point.xy() - centre)).sum();
        let long_axis = (2.0 * spread.z).atan2(spread.x - spread.y) / 2.0;
        // An angled flight deck tilts the long axis a little, and most meshes lie along one of their own.
        let nearest = (long_axis / FRAC_PI_2).round() * FRAC_PI_2;
        turn(&mut faces, -if (long_axis - nearest).abs() < 0.07 { nearest } else { long_axis });
        let beam = fit(&mut faces).y;

        let mut points = plan(&faces);
        let area_at = |end: f32| points.iter().filter(|point| point.x * end > 0.35).count();
        if (area_at(1.0) > area_at(-1.0)) != is_round(&faces) {
            turn(&mut faces, PI);
        }
        points.sort_by(|a, b| a.z.total_cmp(&b.z));
        // A liner's foredeck is too small a share of its plan to show in the percentile.
        let height_at = |end: f32| {
            let tip: Vec<f32> = points.iter().filter(|point| point.x * end > 0.42).map(|point| point.z).collect();
            tip.get(tip.len() / 2).map_or(f32::MAX, |median| 1.1 * median)
        };
        let lowest = points.get(points.len() * 15 / 100).map_or(0.0, |point| point.z);
        let deck = lowest.min(height_at(1.0)).min(height_at(-1.0));
        Ok(Self { faces, textures, beam, deck })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::random::Stream;
    use crate::synth::render::primitives::{Hull, ShipBuilder};
    use crate::synth::{draw::Draw, render::fleet::FLEET};

    #[test]
    fn a_small_foredeck_stays_above_water() {
        let mut yard =
            ShipBuilder::surface_ship(Hull { beam: 0.12, depth: 0.05, bow: 0.22, side: [0; 3], deck: [0; 3] });
        yard.block([-0.06, 0.0], [0.88, 0.12, 0.1], [0; 3]);
        assert!((0.05..0.056).contains(&Ship::from_mesh(yard.launch().faces, Vec::new()).unwrap().deck));
    }

    #[test]
    fn the_bow_of_a_round_hull_is_its_blunt_end() {
        let on_hull = |ring: usize, step: usize| {
            let along = ring as f32 / 20.0;
            let angle = step as f32 * PI / 8.0;
            let radius = 0.12 * along * (1.0 - along).sqrt();
            vec3(along, radius * angle.cos(), radius * angle.sin())
        };
        for mirror in [1.0, -1.0] {
            let triangle = |(ring, step): (usize, usize), corners: [(usize, usize); 3]| Face {
                corners: corners.map(|(ahead, round)| on_hull(ring + ahead, step + round) * vec3(mirror, 1.0, 1.0)),
                ..Face::default()
            };
            let plates = (0..20 * 16).map(|plate| (plate / 16, plate % 16));
            let faces =
                plates.flat_map(|at| [triangle(at, [(0, 0), (1, 0), (1, 1)]), triangle(at, [(0, 0), (1, 1), (0, 1)])]);
            assert!(Ship::from_mesh(faces.collect(), Vec::new()).unwrap().faces[0].corners[0].x < -0.49);
        }
    }

    #[test]
    fn a_mesh_at_any_scale_place_and_heading_comes_back_to_the_same_frame() {
        let (_, destroyer) = FLEET.iter().find(|(name, _)| *name == "destroyer").unwrap();
        let mut draw = Draw::new(Stream::new(0));
        for step in 0..12 {
            let built = destroyer(&mut draw);
            let rotation = Mat3::from_rotation_z((15.0 + 30.0 * step as f32).to_radians());
            let scale = 10f32.powf(draw.between(-3.0, 4.0));
            let shift = Vec3::splat(draw.between(-3.0, 3.0));
            let moved = built.faces.iter().map(|face| face.moved(|corner| (rotation * corner + shift) * scale));
            let found = Ship::from_mesh(moved.collect(), Vec::new()).unwrap();
            let apart = |(a, b): (&Face, &Face)| a.corners[0].distance(b.corners[0]);
            assert!(found.faces.iter().zip(&built.faces).map(apart).fold(0.0, f32::max) < 0.01);
            assert!((found.deck - built.deck).abs() < 0.003 && (found.beam - built.beam).abs() < 0.01);
        }
    }
}
