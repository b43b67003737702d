//! `--annotate`: each scene, reduced, with its answers drawn on it.

use super::chips::Item;
use crate::data::{BoxFrame, ModelReadings, Point, Region, Scene, resize};
use crate::files::write_atomically;
use anyhow::{Context, Result};
use embedded_graphics::mono_font::{MonoTextStyleBuilder, iso_8859_1::FONT_9X15};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::{self as graphics, *};
use embedded_graphics::primitives::{Polyline, PrimitiveStyle};
use embedded_graphics::text::{Baseline, Text};
use image::RgbImage;
use image::codecs::jpeg::JpegEncoder;
use std::convert::Infallible;
use std::path::{Path, PathBuf};

const LONGEST_SIDE: usize = 2048;
/// They are bright enough for black text, and show against the sea.
const COLOURS: [[u8; 3]; 8] = [
    [255, 214, 10],
    [86, 200, 255],
    [255, 140, 70],
    [90, 230, 150],
    [255, 150, 210],
    [240, 240, 240],
    [190, 170, 255],
    [190, 240, 70],
];

/// One answer, to be drawn.
struct Mark {
    stored_outline: Vec<Point>,
    class: usize,
    probability: f32,
}

/// Gathers the answers of one scene after another, and draws each scene when its last has come.
pub struct Annotator {
    folder: PathBuf,
    readings: ModelReadings,
    labels: Vec<String>,
    /// The position and the path of the scene that the marks are on.
    scene: (usize, PathBuf),
    marks: Vec<Mark>,
}

struct Canvas(RgbImage);

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        self.0.dimensions().into()
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        for Pixel(place, colour) in pixels {
            // A negative coordinate wraps to one that is too large.
            if let Some(pixel) = self.0.get_pixel_mut_checked(place.x as u32, place.y as u32) {
                pixel.0 = [colour.r(), colour.g(), colour.b()];
            }
        }
        Ok(())
    }
}

impl Annotator {
    pub fn new(folder: &Path, readings: ModelReadings, labels: &[String]) -> Result<Self> {
        std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        // The font has only Latin letters, so a class in another script goes by its number.
        let drawable =
            |(class, label): (usize, &String)| match label.chars().all(|c| u32::from(c) < 256 && !c.is_control()) {
                true => label.clone(),
                false => format!("class {class}"),
            };
        let labels = labels.iter().enumerate().map(drawable).collect();
        Ok(Self { folder: folder.into(), readings, labels, scene: Default::default(), marks: Vec::new() })
    }

    pub fn add(&mut self, item: Item, class: usize, probability: f32) -> Result<()> {
        if item.position != self.scene.0 {
            self.finish_scene()?;
        }
        self.scene = (item.position, item.path);
        self.marks.extend(item.located.map(|located| Mark {
            stored_outline: located.stored_outline,
            class,
            probability,
        }));
        Ok(())
    }

    /// Writes the picture of the answers so far. The position in its name keeps scenes of one name, and shards, apart.
    pub fn finish_scene(&mut self) -> Result<()> {
        if self.marks.is_empty() {
            return Ok(());
        }
        let (position, path) = &self.scene;
        let scene = Scene::open(path)?;
        let view = scene.view(Some(BoxFrame::Displayed))?;
        let longest = view.sides()[0].max(view.sides()[1]);
        let scale = (LONGEST_SIDE as f64 / longest as f64).min(1.0);
        let sides = view.sides().map(|side| ((side as f64 * scale).round() as usize).max(1));
        // Reading more pixels than are kept lets the resize smooth them.
        let sparse = scene.read_sparsely(longest.div_ceil(2 * LONGEST_SIDE), &self.readings)?;
        let picture = RgbImage::from_raw(sides[0] as u32, sides[1] as u32, resize(&sparse, sides))
            .context("the resize has those sides")?;
        let mut canvas = Canvas(picture);
        let limit = 2.0 * LONGEST_SIDE as f64;
        let shown = |point: &Point| view.of_stored(*point).map(|value| (value * scale).clamp(-limit, limit));
        for mark in std::mem::take(&mut self.marks) {
            self.draw(&mark, &mark.stored_outline.iter().map(shown).collect::<Vec<_>>(), &mut canvas);
        }
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, 88).encode_image(&canvas.0)?;
        let stem: String = path.file_stem().unwrap_or_default().to_string_lossy().chars().take(48).collect();
        Ok(write_atomically(&self.folder.join(format!("{position:06}-{stem}.jpg")), |file| file.write_all(&jpeg))?)
    }

    fn draw(&self, mark: &Mark, outline: &[Point], canvas: &mut Canvas) {
        let [red, green, blue] = COLOURS[mark.class % COLOURS.len()];
        let colour = Rgb888::new(red, green, blue);
        let corners: Vec<_> =
            outline.iter().chain(outline.first()).map(|&[x, y]| graphics::Point::new(x as i32, y as i32)).collect();
        for edge in corners.windows(2) {
            let Ok(()) = Polyline::new(edge).into_styled(PrimitiveStyle::with_stroke(colour, 2)).draw(canvas);
        }
        let caption = format!("{}: {:.0}%", self.labels[mark.class], 100.0 * mark.probability);
        let letter = FONT_9X15.character_size;
        let room = canvas.0.width() as i32 - (caption.chars().count() as u32 * letter.width) as i32;
        let around = Region::around(outline);
        let place =
            graphics::Point::new((around.x as i32).min(room).max(0), (around.y as i32 - letter.height as i32).max(0));
        let style =
            MonoTextStyleBuilder::new().font(&FONT_9X15).text_color(Rgb888::BLACK).background_color(colour).build();
        let Ok(_) = Text::with_baseline(&caption, place, style, Baseline::Top).draw(canvas);
    }
}
