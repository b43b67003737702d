//! Procedural water and wakes. Distances are in ship lengths.

use super::face::linear;
use crate::engine::random::Stream;
use crate::synth::draw::Draw;
use glam::{FloatExt, Vec2, Vec3, vec2};

/// The colours of water, from open ocean to a silted harbour.
const WATERS: [[u8; 3]; 7] =
    [[18, 30, 48], [28, 52, 78], [24, 40, 42], [48, 78, 84], [56, 82, 66], [70, 108, 104], [98, 104, 88]];
const FOAM: Vec3 = Vec3::new(0.72, 0.78, 0.78);

/// Smooth, from -1 to 1, with features one unit wide.
pub fn noise(stream: Stream, place: Vec2) -> f32 {
    let cell = place.floor().as_ivec2();
    let within = place - place.floor();
    let ease = within * within * (3.0 - 2.0 * within);
    let at =
        |x: i32, y: i32| stream.symmetric((i64::from(cell.y + y) << 24).wrapping_add((cell.x + x).into()) as usize);
    at(0, 0).lerp(at(1, 0), ease.x).lerp(at(0, 1).lerp(at(1, 1), ease.x), ease.y)
}

/// The colour and the waves of one chip's water.
pub struct Sea {
    colour: Vec3,
    /// Each train's pattern, its direction over its wavelength, and its contrast.
    waves: [(Stream, Vec2, f32); 4],
    glint: f32,
}

impl Sea {
    pub fn draw(draw: &mut Draw) -> Self {
        let colour = linear(draw.pick(&WATERS)).lerp(linear(draw.pick(&WATERS)), draw.between(0.0, 0.5));
        let wind = draw.between(0.0, 6.3);
        let swell = draw.between(0.015, 0.05);
        let roughness = draw.between(0.2, 1.0);
        let waves = [(9.0, 0.1), (1.0, 0.2), (0.45, 0.2), (0.22, 0.22)].map(|(length, contrast)| {
            (draw.stream(), Vec2::from_angle(wind + draw.between(-0.5, 0.5)) / (length * swell), contrast * roughness)
        });
        Self { colour, waves, glint: if draw.chance(0.4) { draw.between(0.0, 0.5) } else { 0.0 } }
    }

    pub fn colour_at(&self, place: Vec2) -> Vec3 {
        // Crests are longer than they are wide.
        let slopes = self.waves.map(|(pattern, wave, _)| noise(pattern, wave.rotate(place) * vec2(1.0, 0.45)));
        let brightness: f32 = slopes.iter().zip(&self.waves).map(|(slope, (.., contrast))| slope * contrast).sum();
        self.colour * (1.0 + brightness) + self.glint * (0.4 * slopes[1] + 0.5 * slopes[2] + slopes[3] - 0.9).max(0.0)
    }
}

/// The foam behind one ship.
pub struct Wake {
    pub pattern: Stream,
    pub forward: Vec2,
    pub beam: f32,
    pub strength: f32,
}

impl Wake {
    /// Adds the churned trail astern, and the two arms that spread from the bow.
    pub fn over(&self, water: Vec3, place: Vec2) -> Vec3 {
        let behind_bow = 0.5 - place.dot(self.forward);
        let across = place.perp_dot(self.forward);
        if self.strength == 0.0 || behind_bow < 0.0 {
            return water;
        }
        let ridge = |distance: f32, width: f32| (1.0 - (distance / width).powi(2)).max(0.0);
        let arm = 0.45 * self.beam * (6.0 * behind_bow).sqrt().min(1.0) + 0.1 * self.strength * behind_bow;
        let arms = ridge(across.abs() - arm, 0.008 + 0.03 * behind_bow) / (1.0 + 6.0 * behind_bow * behind_bow);
        let trail = ridge(across, self.beam * (behind_bow - 0.5).max(0.01)) * (8.0 * behind_bow - 7.0).clamp(0.0, 1.0);
        let churn = self.strength * arms.max(trail);
        if churn == 0.0 {
            return water;
        }
        let streaks = [45.0, 130.0].map(|scale| noise(self.pattern, vec2(0.4 * behind_bow, across) * scale));
        water.lerp(FOAM, (churn * (0.65 + 0.3 * streaks[0] + 0.3 * streaks[1])).clamp(0.0, 1.0).powi(2))
    }
}
