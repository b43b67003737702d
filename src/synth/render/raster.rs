//! Finds what is highest along parallel rays, which is both what a distant sensor sees and what the sun lights.

use super::face::{Face, Texture};
use glam::{Vec2, Vec3, Vec3Swizzles, vec2, vec3};

/// The sea is z = 0, with x east and y north. It keeps its shape, as in an orthorectified image.
#[derive(Clone, Copy)]
pub struct Projection {
    /// How far a point seems to move for each unit of its height.
    lean: Vec2,
    top_left: Vec2,
    /// Pixels to the unit.
    pub scale: f32,
    pub width: usize,
    pub height: usize,
}

/// Where a ray meets a face. The weights are those of its corners.
#[derive(Clone, Copy, Default)]
pub struct Hit {
    /// Zero where the ray meets only the sea.
    pub height: f32,
    pub face: u32,
    pub weights: Vec3,
}

/// The highest hit of each pixel's ray.
pub struct Raster {
    pub projection: Projection,
    pub hits: Vec<Hit>,
}

impl Hit {
    pub fn point(&self, faces: &[Face]) -> Vec3 {
        let [a, b, c] = faces[self.face as usize].corners;
        a * self.weights.x + b * self.weights.y + c * self.weights.z
    }
}

/// The least and the greatest place on the sea that the parts above water seem to cover.
pub fn bounds(faces: &[Face], lean: Vec2) -> [Vec2; 2] {
    let edges = faces.iter().flat_map(|&Face { corners: [a, b, c], .. }| [(a, b), (b, c), (c, a)]);
    let above_water = |(from, to): (Vec3, Vec3)| {
        let crossing = ((from.z > 0.0) != (to.z > 0.0)).then(|| from.lerp(to, from.z / (from.z - to.z)));
        (from.z > 0.0).then_some(from).into_iter().chain(crossing)
    };
    let seen = edges.flat_map(above_water).map(|point| point.xy() + point.z * lean);
    seen.fold([Vec2::MAX, Vec2::MIN], |[low, high], place| [low.min(place), high.max(place)])
}

impl Projection {
    /// The longer side has `side` pixels.
    pub fn fitting(lean: Vec2, [low, high]: [Vec2; 2], side: f32) -> Self {
        let scale = side / (high - low).max_element();
        let [width, height] = ((high - low) * scale).to_array().map(|pixels| (pixels.round() as usize).max(1));
        Self { lean, top_left: vec2(low.x, high.y), scale, width, height }
    }

    pub fn finer(self, times: usize) -> Self {
        Self { scale: self.scale * times as f32, width: self.width * times, height: self.height * times, ..self }
    }

    /// The direction that the rays come from.
    pub fn source(&self) -> Vec3 {
        (-self.lean).extend(1.0).normalize()
    }

    pub fn pixel(&self, point: Vec3) -> Vec2 {
        (point.xy() + point.z * self.lean - self.top_left) * vec2(self.scale, -self.scale)
    }

    /// Under the middle of a pixel.
    pub fn sea_at(&self, x: usize, y: usize) -> Vec2 {
        self.top_left + vec2(x as f32 + 0.5, -(y as f32 + 0.5)) / self.scale
    }
}

impl Raster {
    /// With no `textures`, no face has holes.
    pub fn draw(projection: Projection, faces: &[Face], textures: &[Texture]) -> Self {
        let Projection { width, height, .. } = projection;
        let mut hits = vec![Hit::default(); width * height];
        for (index, face) in faces.iter().enumerate() {
            let heights = Vec3::from(face.corners.map(|corner| corner.z));
            let [a, b, c] = face.corners.map(|corner| projection.pixel(corner) - 0.5);
            let area = (b - a).perp_dot(c - a);
            if heights.max_element() <= 0.0 || area.abs() < 1e-6 {
                continue;
            }
            // How the corners' weights change to the right and downwards.
            let across = vec3(b.y - c.y, c.y - a.y, a.y - b.y) / area;
            let down = vec3(c.x - b.x, a.x - c.x, b.x - a.x) / area;
            let has_holes = face.texture.and_then(|index| textures.get(index)).is_some_and(|texture| texture.cuts_out);
            let low = a.min(b).min(c);
            let high = a.max(b).max(c);
            for y in low.y.ceil() as usize..((high.y + 1.0) as usize).min(height) {
                let under_a = Vec3::X + down * (y as f32 - a.y);
                let mut left = low.x;
                let mut right = high.x;
                for corner in (0..3).filter(|&corner| across[corner] != 0.0) {
                    let edge = a.x - under_a[corner] / across[corner];
                    if across[corner] > 0.0 { left = left.max(edge) } else { right = right.min(edge) }
                }
                // The overlap leaves no crack between neighbours.
                for x in (left - 1e-3).ceil() as usize..((right + 1.001) as usize).min(width) {
                    let weights = (under_a + across * (x as f32 - a.x)).clamp(Vec3::ZERO, Vec3::ONE);
                    let weights = weights / weights.element_sum();
                    let hit = &mut hits[y * width + x];
                    let height = weights.dot(heights);
                    if height > hit.height && (!has_holes || face.colour_at(weights, textures).is_some()) {
                        *hit = Hit { height, face: index as u32, weights };
                    }
                }
            }
        }
        Self { projection, hits }
    }

    pub fn points(&self, faces: &[Face]) -> impl Iterator<Item = Vec3> {
        self.hits.iter().filter(|hit| hit.height > 0.0).map(|hit| hit.point(faces))
    }

    /// Whether a ray meets something before it gets to `point`.
    pub fn hides(&self, point: Vec3) -> bool {
        let Projection { width, height, .. } = self.projection;
        let pixel = self.projection.pixel(point);
        let x = pixel.x as usize;
        let y = pixel.y as usize;
        pixel.min_element() >= 0.0 && x < width && y < height && self.hits[y * width + x].height > point.z
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::random::Stream;
    use crate::synth::draw::Draw;

    /// Where the ray through a place on the sea meets a face, by Cramer's rule: the corners' least weight, and the height.
    fn cast(face: &Face, sea: Vec2, towards: Vec3) -> (f32, f32) {
        let [a, b, c] = face.corners;
        let solved = glam::Mat3::from_cols(b - a, c - a, -towards).inverse() * (sea.extend(0.0) - a);
        (solved.x.min(solved.y).min(1.0 - solved.x - solved.y), solved.z * towards.z)
    }

    #[test]
    fn it_agrees_with_casting_each_ray() {
        let mut draw = Draw::new(Stream::new(0));
        let mut covered = 0;
        for _ in 0..40 {
            let mut point = || Vec3::from([(); 3].map(|()| draw.between(-0.7, 0.8)));
            let faces = [(); 5].map(|()| Face { corners: [point(), point(), point()], ..Face::default() });
            let projection = Projection::fitting(point().xy(), [vec2(-0.5, -0.4), vec2(0.5, 0.3)], 40.0);
            for (index, hit) in Raster::draw(projection, &faces, &[]).hits.iter().enumerate() {
                let sea = projection.sea_at(index % projection.width, index / projection.width);
                let casts = faces.map(|face| cast(&face, sea, projection.source()));
                if casts.iter().all(|(inside, _)| inside.abs() > 0.01) {
                    let highest = casts.iter().filter(|cast| cast.0 > 0.0).map(|cast| cast.1).fold(0.0, f32::max);
                    assert!((hit.height - highest).abs() < 1e-3, "{} {highest}", hit.height);
                    covered += usize::from(highest > 0.0);
                }
            }
        }
        assert!(covered > 5000);
    }
}
