//! A mesh's triangles and their textures. Colours are linear, with a gamma of two.

use glam::{Vec2, Vec3};
use image::RgbaImage;

/// Decodes a stored colour.
pub fn linear(rgb: [u8; 3]) -> Vec3 {
    let encoded = Vec3::from(rgb.map(f32::from)) / 255.0;
    encoded * encoded
}

/// One triangle.
#[derive(Clone, Copy, Default)]
pub struct Face {
    pub corners: [Vec3; 3],
    pub colour: Vec3,
    pub texture: Option<usize>,
    /// Each corner's place in the texture, from its top left.
    pub coordinates: [Vec2; 3],
}

/// A picture that faces are painted with.
pub struct Texture {
    pub pixels: RgbaImage,
    /// Whether transparent texels are holes, as in railings.
    pub cuts_out: bool,
}

impl Face {
    pub fn moved(&self, place: impl Fn(Vec3) -> Vec3) -> Self {
        Self { corners: self.corners.map(place), ..*self }
    }

    /// `None` in a hole. `weights` are those of the three corners.
    pub fn colour_at(&self, weights: Vec3, textures: &[Texture]) -> Option<Vec3> {
        let Some(Texture { pixels, cuts_out }) = self.texture.map(|index| &textures[index]) else {
            return Some(self.colour);
        };
        let [a, b, c] = self.coordinates;
        let place = (a * weights.x + b * weights.y + c * weights.z).fract_gl();
        let texel = |share: f32, side: u32| ((share * side as f32) as u32).min(side - 1);
        let [red, green, blue, alpha] = pixels[(texel(place.x, pixels.width()), texel(place.y, pixels.height()))].0;
        (!cuts_out || alpha >= 128).then(|| self.colour * linear([red, green, blue]))
    }
}
