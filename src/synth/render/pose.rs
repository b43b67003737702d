//! What varies from one render to the next, apart from the sea and the paint.

use crate::synth::draw::Draw;
use glam::{Vec2, vec2};

/// The limits within which poses are drawn.
#[derive(Clone, Copy)]
pub struct Look {
    /// A chip's longer side.
    pub side: u32,
    pub most_off_nadir: f32,
    /// The share of ships that lie at a quay.
    pub moored: f32,
}

impl Default for Look {
    fn default() -> Self {
        Self { side: 256, most_off_nadir: 25.0, moored: 0.7 }
    }
}

/// Angles are in degrees, and bearings run clockwise from the top of the chip.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Pose {
    pub heading: f32,
    pub off_nadir: f32,
    pub sensor_bearing: f32,
    pub sun_elevation: f32,
    pub sun_bearing: f32,
    /// The share of the light that comes straight from the sun, and so is missing in a shadow.
    pub shadow: f32,
    /// The share of the height from the keel to the deck that is under water.
    pub draught: f32,
    /// The wake's strength, from 0 at rest to 1.
    pub wake: f32,
    /// The chip's pixels across one of the sensor's.
    pub coarseness: f32,
    /// The deviation of the optics' Gaussian, in the sensor's pixels.
    pub blur: f32,
    /// The noise's deviation, in levels of 255.
    pub noise: f32,
    /// 1 with a quay to port, −1 to starboard, and 0 at sea.
    pub quay: i8,
    /// A sister ship, which is not in the mask, lies on the side away from the quay.
    pub neighbour: bool,
}

fn towards(bearing: f32) -> Vec2 {
    vec2(bearing.to_radians().sin(), bearing.to_radians().cos())
}

impl Pose {
    pub fn draw(draw: &mut Draw, Look { side, most_off_nadir, moored }: Look) -> Self {
        let mut berth = draw.aside("berth");
        let quay = if berth.chance(moored) { berth.pick(&[-1, 1]) } else { 0 };
        let pose = Self {
            heading: draw.between(0.0, 360.0),
            off_nadir: draw.between(0.0, most_off_nadir),
            sensor_bearing: draw.between(0.0, 360.0),
            sun_elevation: draw.between(30.0, 75.0),
            sun_bearing: draw.between(0.0, 360.0),
            shadow: draw.between(0.35, 0.85),
            draught: draw.between(0.5, 0.85),
            wake: if draw.chance(0.45) { draw.between(0.3, 1.0) } else { 0.0 },
            // The sensor always has 80 pixels along the chip, or all that there are.
            coarseness: (side as f32 / 80.0).max(1.0).powf(draw.between(0.0, 1.0).powi(2)),
            blur: draw.between(0.3, 0.7),
            noise: draw.between(0.5, 4.0),
            quay,
            neighbour: quay != 0 && berth.chance(0.25),
        };
        Self { wake: if quay == 0 { pose.wake } else { 0.0 }, ..pose }
    }

    pub fn forward(&self) -> Vec2 {
        towards(self.heading)
    }

    pub fn lean_from_sensor(&self) -> Vec2 {
        -towards(self.sensor_bearing) * self.off_nadir.to_radians().tan()
    }

    pub fn lean_from_sun(&self) -> Vec2 {
        -towards(self.sun_bearing) / self.sun_elevation.to_radians().tan()
    }
}
