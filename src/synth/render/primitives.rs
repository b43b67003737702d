//! The solids that the built-in fleet is made of. Distances are in ship lengths, and heights are above the deck.

use super::face::{Face, linear};
use super::ship::Ship;
use glam::{Vec2, Vec3, vec2, vec3};
use std::f32::consts::{FRAC_PI_2, TAU};

/// A colour, as it would be stored in a picture.
pub type Paint = [u8; 3];

const ROUND: usize = 12;
/// How far paint stands above what it is on.
const COAT: f32 = 2e-4;

/// The proportions and the colours of a hull.
pub struct Hull {
    pub beam: f32,
    pub depth: f32,
    /// The length over which it narrows. A long bow is sharp, and a short one round.
    pub bow: f32,
    pub side: Paint,
    pub deck: Paint,
}

/// A ship that solids are being added to.
pub struct ShipBuilder(Ship);

/// The middles of `count` equal parts of a span.
pub fn spaced([from, to]: [f32; 2], count: usize) -> impl Iterator<Item = f32> {
    (0..count).map(move |index| from + (to - from) * (index as f32 + 0.5) / count as f32)
}

fn spoke(index: usize) -> Vec2 {
    Vec2::from_angle(TAU * index as f32 / ROUND as f32)
}

impl ShipBuilder {
    fn empty(beam: f32, deck: f32) -> Self {
        Self(Ship { faces: Vec::new(), textures: Vec::new(), beam, deck })
    }

    pub fn surface_ship(Hull { beam, depth, bow, side, deck }: Hull) -> Self {
        let fullness = if bow > 0.2 { 1.0 } else { 0.6 };
        let narrowing =
            (0..=8).map(|step| step as f32 / 8.0).map(|t| (0.5 - bow + bow * t, (1.0 - t * t).powf(fullness)));
        let stations = [(-0.5, 0.72), (-0.44, 0.93), (-0.36, 1.0)].into_iter().chain(narrowing);
        let starboard: Vec<Vec2> = stations.map(|(x, share)| vec2(x, -share * beam / 2.0)).collect();
        let port = starboard.iter().rev().map(|corner| vec2(corner.x, -corner.y));
        let mut yard = Self::empty(beam, depth);
        yard.prism(&starboard.iter().copied().chain(port).collect::<Vec<_>>(), [-depth, 0.0], side, deck);
        yard
    }

    /// A body of revolution, with its top a quarter of its diameter above the deck.
    pub fn submarine(diameter: f32, paint: Paint) -> Self {
        let mut yard = Self::empty(diameter, 0.75 * diameter);
        let profile = [
            (-0.5, 0.05),
            (-0.4, 0.5),
            (-0.3, 0.82),
            (-0.18, 1.0),
            (0.38, 1.0),
            (0.45, 0.8),
            (0.485, 0.45),
            (0.5, 0.0),
        ];
        let ring = |(x, share): (f32, f32), index| {
            let Vec2 { x: y, y: z } = spoke(index) * share * diameter / 2.0;
            vec3(x, y, z - diameter / 4.0)
        };
        yard.skin(profile.len(), |station, index| ring(profile[station], index), paint);
        yard
    }

    pub fn launch(self) -> Ship {
        self.0
    }

    /// It must be convex.
    fn polygon(&mut self, corners: &[Vec3], paint: Paint) {
        for pair in corners[1..].windows(2) {
            let corners = [corners[0], pair[0], pair[1]].map(|corner| corner + self.0.deck * Vec3::Z);
            self.0.faces.push(Face { corners, colour: linear(paint), ..Face::default() });
        }
    }

    fn skin(&mut self, rings: usize, at: impl Fn(usize, usize) -> Vec3, paint: Paint) {
        for (ring, index) in (1..rings).flat_map(|ring| (0..ROUND).map(move |index| (ring, index))) {
            self.polygon(&[at(ring - 1, index), at(ring - 1, index + 1), at(ring, index + 1), at(ring, index)], paint);
        }
    }

    pub fn prism(&mut self, outline: &[Vec2], [bottom, top]: [f32; 2], walls: Paint, roof: Paint) {
        for (from, to) in outline.iter().zip(outline.iter().cycle().skip(1)) {
            self.polygon(&[from.extend(bottom), to.extend(bottom), to.extend(top), from.extend(top)], walls);
        }
        self.polygon(&outline.iter().map(|corner| corner.extend(top)).collect::<Vec<_>>(), roof);
    }

    /// A box along the line between two places.
    pub fn bar(&mut self, from: Vec2, to: Vec2, width: f32, heights: [f32; 2], paint: Paint) {
        let side = (to - from).normalize().perp() * width / 2.0;
        self.prism(&[from - side, to - side, to + side, from + side], heights, paint, paint);
    }

    /// A box that stands on the deck, by its middle and its length, width and height.
    pub fn block(&mut self, [x, y]: [f32; 2], [length, width, height]: [f32; 3], paint: Paint) {
        self.bar(vec2(x - length / 2.0, y), vec2(x + length / 2.0, y), width, [0.0, height], paint);
    }

    pub fn drum(&mut self, middle: [f32; 2], radius: f32, height: f32, paint: Paint) {
        let outline: [Vec2; ROUND] = std::array::from_fn(|index| Vec2::from(middle) + radius * spoke(index));
        self.prism(&outline, [0.0, height], paint, paint);
    }

    pub fn dome(&mut self, base: [f32; 3], radius: f32, paint: Paint) {
        let at = |ring: usize, index: usize| {
            let (up, out) = (FRAC_PI_2 * ring as f32 / 4.0).sin_cos();
            Vec3::from(base) + radius * (out * spoke(index)).extend(up)
        };
        self.skin(5, at, paint);
    }

    pub fn line(&mut self, from: [f32; 2], to: [f32; 2], width: f32, height: f32, paint: Paint) {
        self.bar(from.into(), to.into(), width, [height, height + COAT], paint);
    }

    pub fn circle(&mut self, middle: [f32; 2], radius: f32, height: f32, paint: Paint) {
        let at =
            |ring: usize, index| (Vec2::from(middle) + radius * [0.82, 1.0][ring] * spoke(index)).extend(height + COAT);
        self.skin(2, at, paint);
    }
}
