//! One chip and its mask.

use super::berth::Berth;
use super::face::{Face, linear};
use super::pose::Pose;
use super::raster::{Hit, Projection, Raster, bounds};
use super::sea::{Sea, Wake, noise};
use super::sensor::capture;
use super::ship::Ship;
use crate::synth::Chip;
use crate::synth::draw::Draw;
use glam::{Vec2, Vec3, Vec3Swizzles, vec2, vec3};
use image::imageops::{FilterType, crop_imm, resize};
use image::{GrayImage, Rgb32FImage, RgbImage};

/// Rays along each side of a pixel.
const RAYS: usize = 2;

/// The same shape as the chip, and as near its scale as fits.
fn some_part(background: &RgbImage, [width, height]: [u32; 2], draw: &mut Draw) -> RgbImage {
    let fitting = (background.width() as f32 / width as f32).min(background.height() as f32 / height as f32);
    let scale = draw.between(0.7, 1.4).min(fitting);
    let mut span = |side: u32, room: u32| {
        let length = ((side as f32 * scale) as u32).clamp(1, room);
        (draw.below((room - length + 1) as usize) as u32, length)
    };
    let (x, across) = span(width, background.width());
    let (y, down) = span(height, background.height());
    resize(&*crop_imm(background, x, y, across, down), width, height, FilterType::Triangle)
}

/// A tight box, as people draw around real ships.
fn frame(faces: &[Face], lean: Vec2, side: u32, draw: &mut Draw) -> Projection {
    let [low, high] = bounds(faces, lean);
    let margin = (high - low).max_element() * draw.between(0.02, 0.1);
    let mut margins = || margin * vec2(draw.between(0.5, 1.5), draw.between(0.5, 1.5));
    Projection::fitting(lean, [low - margins(), high + margins()], side as f32)
}

/// The mask is set where the ship covers at least half of a pixel.
pub fn render(ship: &Ship, pose: &Pose, side: u32, background: Option<&RgbImage>, draw: &mut Draw) -> Chip {
    let forward = pose.forward();
    let waterline = pose.draught * ship.deck;
    let afloat = |corner: Vec3| forward.rotate(corner.xy()).extend(corner.z - waterline);
    let mut faces: Vec<Face> = ship.faces.iter().map(|face| face.moved(afloat)).collect();
    let camera = frame(&faces, pose.lean_from_sensor(), side, draw);
    let mut harbour = draw.aside("harbour");
    let port = f32::from(pose.quay);
    let berth = (pose.quay != 0).then(|| Berth::draw(&mut harbour, forward, port, ship.beam));
    if pose.neighbour {
        let apart = vec2(harbour.between(-0.2, 0.2), -port * (ship.beam + harbour.between(0.005, 0.04))).extend(0.0);
        faces.extend(ship.faces.iter().map(|face| face.moved(|corner| afloat(corner + apart))));
    }
    let seen = Raster::draw(camera.finer(RAYS), &faces, &ship.textures);
    let sun = Projection::fitting(pose.lean_from_sun(), bounds(&faces, pose.lean_from_sun()), 1.5 * side as f32);
    let lit = Raster::draw(sun, &faces, &ship.textures);

    let [width, height] = [camera.width, camera.height].map(|side| side as u32);
    let sea = Sea::draw(draw);
    let stains = draw.stream();
    let grain = draw.stream();
    let wake = Wake { pattern: draw.stream(), forward, beam: ship.beam, strength: pose.wake };
    let warmth = draw.between(-0.12, 0.12);
    let exposure = draw.between(0.75, 1.35);
    let haze = draw.between(0.0, 0.03);
    let background = background.map(|background| some_part(background, [width, height], draw));

    let sun_direction = sun.source();
    let sensor_direction = camera.source();
    let daylight = exposure * vec3(1.0 + warmth, 1.0, 1.0 - warmth);
    let shade = |hit: &Hit| {
        let face = &faces[hit.face as usize];
        let point = hit.point(&faces);
        let [a, b, c] = face.corners;
        let normal = (b - a).cross(c - a).normalize_or(Vec3::Z);
        let normal = normal * normal.dot(sensor_direction).signum();
        // Lifted off the surface, or it would shade itself.
        let in_shadow = lit.hides(point + normal * 1.5 / sun.scale);
        let direct = if in_shadow { 0.0 } else { normal.dot(sun_direction).max(0.0) / sun_direction.z };
        let light = pose.shadow * direct + (1.0 - pose.shadow) * (0.7 + 0.3 * normal.z);
        let wear = 1.0 + 0.12 * (noise(stains, 25.0 * point.xy()) + noise(stains, 110.0 * point.xy()));
        face.colour_at(hit.weights, &ship.textures).unwrap_or_default() * daylight * light * wear + haze
    };
    let water = |x: u32, y: u32| {
        let place = camera.sea_at(x as usize, y as usize);
        let calm = background.as_ref().map_or_else(|| sea.colour_at(place), |pixels| linear(pixels[(x, y)].0));
        let calm = berth.as_ref().and_then(|berth| berth.colour_at(place)).map_or(calm, |quay| quay * daylight + haze);
        // Much of the water's colour is the sky's reflection, which no shadow takes away.
        wake.over(calm, place) * if lit.hides(place.extend(0.0)) { 1.0 - 0.7 * pose.shadow } else { 1.0 }
    };

    let mut mask = GrayImage::new(width, height);
    let light = Rgb32FImage::from_fn(width, height, |x, y| {
        let rows = seen.hits.chunks(seen.projection.width).skip(RAYS * y as usize).take(RAYS);
        let hits = rows.flat_map(|row| &row[RAYS * x as usize..][..RAYS]).filter(|hit| hit.height > 0.0);
        let own = hits.clone().filter(|hit| (hit.face as usize) < ship.faces.len()).count();
        let (count, sum) = hits.fold((0, Vec3::ZERO), |(count, sum), hit| (count + 1, sum + shade(hit)));
        mask[(x, y)].0 = [if 2 * own >= RAYS * RAYS { 255 } else { 0 }];
        let missed = (RAYS * RAYS - count) as f32;
        let sum = if missed > 0.0 { sum + missed * water(x, y) } else { sum };
        (sum / (RAYS * RAYS) as f32).clamp(Vec3::ZERO, Vec3::ONE).to_array().into()
    });
    Chip { image: capture(&light, pose, grain), mask }
}
