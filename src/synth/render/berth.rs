//! A quay or a pier beside a ship, which is where most real chips show one. Distances are in ship lengths.

use super::face::linear;
use super::sea::noise;
use crate::engine::random::Stream;
use crate::synth::draw::Draw;
use glam::{Vec2, Vec3, vec2};

const PAVINGS: [[u8; 3]; 6] =
    [[200, 195, 180], [165, 160, 150], [120, 118, 115], [80, 80, 82], [175, 155, 130], [225, 222, 215]];
const ROOFS: [[u8; 3]; 8] = [
    [230, 230, 225],
    [150, 150, 150],
    [95, 95, 98],
    [55, 55, 58],
    [190, 185, 170],
    [150, 85, 65],
    [80, 110, 145],
    [120, 125, 105],
];
/// The plots of sheds, containers and vehicles.
const PLOTS: [Vec2; 3] = [Vec2::new(0.2, 0.09), Vec2::new(0.055, 0.022), Vec2::new(0.02, 0.013)];

/// One quay, with its place and its looks.
pub struct Berth {
    forward: Vec2,
    /// The direction from the ship towards the quay.
    ashore: Vec2,
    /// Its corners, along the ship and away from it.
    extent: [Vec2; 2],
    paving: Vec3,
    pattern: Stream,
    /// The share of each kind of plot that is taken.
    clutter: [f32; 3],
}

impl Berth {
    /// `side` is 1 for port and −1 for starboard.
    pub fn draw(draw: &mut Draw, forward: Vec2, side: f32, beam: f32) -> Self {
        let edge = beam / 2.0 + draw.between(0.0, 0.03);
        let width = if draw.chance(0.55) { draw.between(0.04, 0.2) } else { 9.0 };
        let [from, to] = [(); 2].map(|()| if draw.chance(0.2) { draw.between(0.1, 0.6) } else { 9.0 });
        Self {
            forward,
            ashore: side * forward.perp(),
            extent: [vec2(-from, edge), vec2(to, edge + width)],
            paving: linear(draw.pick(&PAVINGS)).lerp(linear(draw.pick(&PAVINGS)), draw.between(0.0, 0.5)),
            pattern: draw.stream(),
            clutter: [0.35, 0.5, 0.3].map(|most| most * draw.between(0.0, 1.0).powi(2)),
        }
    }

    /// The land of a whole harbour, which lies wherever `y` is above zero.
    pub fn endless(draw: &mut Draw) -> Self {
        let extent = [vec2(f32::MIN, 0.0), Vec2::MAX];
        Self { extent, clutter: [0.3, 0.25, 0.1], ..Self::draw(draw, Vec2::X, 1.0, 0.0) }
    }

    /// `None` on the water.
    pub fn colour_at(&self, place: Vec2) -> Option<Vec3> {
        let [low, high] = self.extent;
        let place = vec2(place.dot(self.forward), place.dot(self.ashore));
        if place.cmplt(low).any() || place.cmpgt(high).any() {
            return None;
        }
        let inland = place - vec2(0.0, low.y + 0.008);
        let mut colour = self.paving;
        for (kind, (plot, share)) in PLOTS.iter().zip(self.clutter).enumerate().rev().filter(|_| inland.y > 0.0) {
            let cell = (inland / plot).floor().as_ivec2();
            let within = (inland / plot).fract_gl();
            let lot = self.pattern.branch(kind as u64).branch(cell.x as u64).branch(cell.y as u64);
            let past = (within - vec2(0.45 + 0.4 * lot.uniform(1), 0.5 + 0.3 * lot.uniform(2))).max_element();
            if lot.uniform(0) < share && past < 0.15 {
                colour = if past < 0.0 { linear(ROOFS[lot.bits(3) as usize % ROOFS.len()]) } else { 0.35 * colour };
            }
        }
        let grains = [(vec2(5.0, 14.0), 0.2), (vec2(4.0, 90.0), 0.14), (vec2(70.0, 70.0), 0.14)];
        Some(
            colour
                * (1.0 + grains.iter().map(|(scale, depth)| depth * noise(self.pattern, place * scale)).sum::<f32>()),
        )
    }
}
