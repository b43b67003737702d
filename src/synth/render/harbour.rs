//! A whole scene of rendered ships off a quay, with a box for each, to try `predict --boxes` on.

use super::berth::Berth;
use super::catalogue::Class;
use super::chip::render;
use super::pose::{Look, Pose};
use super::sea::Sea;
use crate::Result;
use crate::engine::random::Stream;
use crate::files::{csv_text, write_atomically, write_png};
use crate::synth::Chip;
use crate::synth::draw::Draw;
use glam::{Vec2, vec2};
use image::RgbImage;
use image::imageops::crop_imm;
use std::path::Path;

/// Each ship has a square of this side to itself.
const PLOT: u32 = 240;
const ACROSS: u32 = 5;
const DOWN: u32 = 2;
const QUAY_DEPTH: u32 = 90;
/// The pixels in a ship's length, which is the unit of the sea and the quay.
const SCALE: f32 = 180.0;
/// The pixels over which a chip's own water fades into the scene's.
const FADE: f32 = 6.0;

fn empty_harbour(draw: &mut Draw) -> RgbImage {
    let sea = Sea::draw(draw);
    let berth = Berth::endless(draw);
    RgbImage::from_fn(ACROSS * PLOT, QUAY_DEPTH + DOWN * PLOT, |x, y| {
        let place = vec2(x as f32 - (ACROSS * PLOT / 2) as f32, QUAY_DEPTH as f32 - y as f32) / SCALE;
        let light = berth.colour_at(place).unwrap_or_else(|| sea.colour_at(place));
        light.to_array().map(|light| (255.0 * light.sqrt()) as u8).into()
    })
}

fn paste(Chip { image, mask }: &Chip, [left, top]: [u32; 2], scene: &mut RgbImage) {
    let last = vec2(image.width() as f32, image.height() as f32) - Vec2::ONE;
    for (x, y, pixel) in image.enumerate_pixels() {
        let place = vec2(x as f32, y as f32);
        let share = if mask[(x, y)][0] > 0 { 1.0 } else { (place.min(last - place).min_element() / FADE).min(1.0) };
        let under = &mut scene[(left + x, top + y)];
        under.0 = std::array::from_fn(|c| (share * f32::from(pixel[c]) + (1.0 - share) * f32::from(under[c])) as u8);
    }
}

/// Writes the `picture`, and a CSV file of its ships' `boxes` and classes.
pub fn write_harbour(classes: &[Class], picture: &Path, boxes: &Path) -> Result<()> {
    let stream = Stream::new(0).named("harbour");
    let mut scene = empty_harbour(&mut Draw::new(stream));
    let mut rows = Vec::new();
    for plot in 0..ACROSS * DOWN {
        let draw = &mut Draw::new(stream.branch(plot.into()));
        let class = &classes[plot as usize % classes.len()];
        let side = draw.between(140.0, 200.0) as u32;
        let pose =
            Pose { wake: 0.0, coarseness: 1.0, ..Pose::draw(draw, Look { side, moored: 0.0, ..Look::default() }) };
        let corner = [plot % ACROSS * PLOT, QUAY_DEPTH + plot / ACROSS * PLOT];
        let water = crop_imm(&scene, corner[0], corner[1], PLOT, PLOT).to_image();
        let chip = render(&class.ship(0, draw).1, &pose, side, Some(&water), draw);
        let (width, height) = chip.image.dimensions();
        let [x, y] = [corner[0] + (PLOT - width) / 2, corner[1] + (PLOT - height) / 2];
        paste(&chip, [x, y], &mut scene);
        rows.push((x, y, width, height, csv_text(&class.name)));
    }
    write_png(picture, &scene)?;
    write_atomically(boxes, |file| {
        let mut table = csv::Writer::from_writer(file);
        table.write_record(["x", "y", "width", "height", "class"])?;
        rows.iter().try_for_each(|row| table.serialize(row))?;
        table.flush()
    })
}
