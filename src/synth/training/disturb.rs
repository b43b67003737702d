//! Random changes of light and colour, which make a composite of a real chip.

use crate::engine::device::cpu::math::to_byte;
use crate::synth::Chip;
use crate::synth::canvas::Canvas;
use crate::synth::draw::Draw;

/// The root mean square of the largest change, as a share of the range. It holds back that of a tiny ship.
const MOST: f32 = 0.2;

/// A direction in which to change colours from 0 to 1. On mid-grey, light and colour have equal shares of its square.
pub struct Disturbance {
    exposure: f32,
    midtones: f32,
    haze: f32,
    saturation: f32,
    cast: [f32; 3],
}

impl Disturbance {
    pub fn draw(draw: &mut Draw) -> Self {
        let [exposure, midtones, haze, saturation] = [1.0, 0.5, 0.25, 1.0].map(|size| draw.normal(size));
        let gains = [1.5; 3].map(|size| draw.normal(size));
        Self { exposure, midtones, haze, saturation, cast: gains.map(|gain| gain - gains.iter().sum::<f32>() / 3.0) }
    }

    fn direction(&self, colour: [f32; 3]) -> [f32; 3] {
        let grey = colour.iter().sum::<f32>() / 3.0;
        std::array::from_fn(|c| {
            let light = self.exposure * colour[c] + self.midtones * 2.0 * colour[c] * (1.0 - colour[c]) + self.haze;
            light + self.cast[c] * colour[c] + self.saturation * (colour[c] - grey)
        })
    }

    /// How far to go for these `pixels`, each a colour and its share of ship, to end at this PSNR.
    fn strength(&self, pixels: impl Iterator<Item = ([f32; 3], f32)>, psnr: f32) -> f32 {
        let mut count = 0.0;
        let mut area = 0.0;
        let mut squares = 0.0;
        for (colour, share) in pixels {
            count += 1.0;
            area += f64::from(share);
            squares += f64::from(share * self.direction(colour).iter().map(|step| step * step).sum::<f32>() / 3.0);
        }
        let allowed = (count * 10_f64.powf(f64::from(-psnr / 10.0))).min(area * f64::from(MOST * MOST));
        if squares > 0.0 { (allowed / squares).sqrt() as f32 } else { 0.0 }
    }

    fn apply(&self, colour: [f32; 3], strength: f32) -> [f32; 3] {
        let direction = self.direction(colour);
        std::array::from_fn(|c| (colour[c] + strength * direction[c]).clamp(0.0, 1.0))
    }

    /// Disturbs each pixel by its share of `region`, to about this PSNR.
    pub fn of_canvas(&self, canvas: &mut Canvas, region: &[f32], psnr: f32) {
        let unit = |colour: [f32; 3]| colour.map(|value| value / 2.0 + 0.5);
        let strength =
            self.strength(canvas.colours.iter().zip(region).map(|(&colour, &share)| (unit(colour), share)), psnr);
        for (colour, share) in canvas.colours.iter_mut().zip(region).filter(|&(_, &share)| share > 0.0) {
            *colour = self.apply(unit(*colour), share * strength).map(|value| 2.0 * value - 1.0);
        }
    }

    /// The composite of a chip, at about this PSNR.
    pub fn of_chip(&self, chip: &Chip, psnr: f32) -> Chip {
        let unit = |colour: [u8; 3]| colour.map(|value| f32::from(value) / 255.0);
        let mut composite = chip.clone();
        let pixels =
            chip.image.pixels().zip(chip.mask.iter()).map(|(colour, &ship)| (unit(colour.0), f32::from(ship > 0)));
        let strength = self.strength(pixels, psnr);
        for (colour, _) in composite.image.pixels_mut().zip(chip.mask.iter()).filter(|&(_, &ship)| ship > 0) {
            colour.0 = self.apply(unit(colour.0), strength).map(|value| to_byte(255.0 * value));
        }
        composite
    }
}
