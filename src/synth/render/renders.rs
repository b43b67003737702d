//! A folder of chips, with their masks, their poses and a contact sheet.

use super::catalogue::Class;
use super::chip::render;
use super::pose::{Look, Pose};
use crate::data::{Reading, Scene, Window, find_images};
use crate::engine::random::Stream;
use crate::files::{csv_text, require_empty, write_atomically};
use crate::progress::{Progress, Unit};
use crate::synth::draw::Draw;
use crate::synth::sheet::{thumbnail, write_png, write_sheet};
use crate::{Error, Result};
use image::RgbImage;
use rayon::prelude::*;
use std::path::{Path, PathBuf};

/// It is written last, so a folder that has it is complete.
pub const POSES: &str = "poses.csv";
const SHEET_ROWS: usize = 50;
const SHEET_COLUMNS: usize = 8;

/// The settings of `synth render`.
pub struct Renders<'a> {
    pub classes: &'a [Class],
    /// The sub-folders of `images/`, which may be the one name "", and how many chips each has over all classes.
    pub splits: &'a [(&'a str, usize)],
    pub look: Look,
    pub seed: u64,
    /// Images of empty sea, to use instead of the procedural one.
    pub backgrounds: Option<&'a Path>,
}

struct Order<'a> {
    split: &'a str,
    class: usize,
    number: usize,
}

#[derive(serde::Serialize)]
struct Origin {
    image: String,
    mask: String,
    class: String,
    mesh: String,
    background: String,
}

/// A part of a scene that is at most twice `side` across.
pub fn some_window(path: &Path, side: u32, draw: &mut Draw) -> Result<RgbImage> {
    let scene = Scene::open(path)?;
    let mut span = |room: usize| {
        let length = room.min(2 * side as usize);
        (draw.below(room - length + 1), length)
    };
    let (x, width) = span(scene.whole().width);
    let (y, height) = span(scene.whole().height);
    scene.read(Window { x, y, width, height }, &Reading::default())
}

impl Renders<'_> {
    fn backgrounds(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = self.backgrounds else { return Ok(Vec::new()) };
        let files = find_images(folder).collect::<Result<Vec<_>>>()?;
        let read = |file: &PathBuf| some_window(file, self.look.side, &mut Draw::new(Stream::new(0))).err();
        match files.par_iter().filter_map(read).collect::<Vec<_>>() {
            _ if files.is_empty() => Err(Error::file(folder, "holds no images")),
            unreadable if unreadable.is_empty() => Ok(files),
            unreadable => Err(Error::Unreadable(unreadable)),
        }
    }

    /// It depends on the seed, the split, the class's name and the number alone.
    fn write_one(&self, order: &Order<'_>, backgrounds: &[PathBuf], out: &Path) -> Result<(Origin, Pose, RgbImage)> {
        let class = &self.classes[order.class];
        let stream = Stream::new(self.seed).named(order.split).branch(u64::MAX).named(&class.name);
        let draw = &mut Draw::new(stream.branch(order.number as u64));
        let pose = Pose::draw(draw, self.look);
        let (mesh, ship) = class.ship(order.number, draw);
        let choice = &mut Draw::new(draw.stream());
        let background = (!backgrounds.is_empty()).then(|| backgrounds[choice.below(backgrounds.len())].as_path());
        let water = background.map(|path| some_window(path, self.look.side, choice)).transpose()?;
        let chip = render(&ship, &pose, self.look.side, water.as_ref(), draw);

        let name = Path::new(order.split).join(&class.name).join(format!("{:06}.png", order.number));
        let [image, mask] = ["images", "masks"].map(|kind| Path::new(kind).join(&name));
        write_png(&out.join(&image), &chip.image)?;
        write_png(&out.join(&mask), &chip.mask)?;
        let text = |path: Option<&Path>| csv_text(&path.unwrap_or(Path::new("")).to_string_lossy()).into_owned();
        let [image, mask, mesh, background] = [Some(&*image), Some(&*mask), mesh, background].map(text);
        Ok((Origin { image, mask, class: csv_text(&class.name).into(), mesh, background }, pose, chip.image))
    }

    /// `out` must be new or empty.
    pub fn write(&self, out: &Path, progress: &dyn Progress) -> Result<()> {
        require_empty(out)?;
        let backgrounds = self.backgrounds()?;
        let classes = self.classes.len();
        let orders: Vec<Order<'_>> = (self.splits.iter())
            .flat_map(|&(split, count)| {
                (0..count).map(move |at| Order { split, class: at % classes, number: at / classes })
            })
            .collect();
        progress.begin("rendering", Unit::Images, 0, orders.len() as u64);
        let write = |order: &Order<'_>| {
            let (origin, pose, image) = self.write_one(order, &backgrounds, out)?;
            progress.advance(1);
            let shown = order.split == orders[0].split && order.class < SHEET_ROWS && order.number < SHEET_COLUMNS;
            Ok(((origin, pose), shown.then(|| thumbnail(&image))))
        };
        let written: Result<(Vec<_>, Vec<_>)> = orders.par_iter().map(write).collect();
        progress.end();
        let (rows, thumbnails) = written?;
        let mut sheet = vec![Vec::new(); classes.min(SHEET_ROWS)];
        for (order, thumbnail) in orders.iter().zip(thumbnails).filter_map(|(order, shown)| Some((order, shown?))) {
            sheet[order.class].push(thumbnail);
        }
        write_sheet(&out.join("sheet.png"), &sheet)?;
        write_atomically(&out.join(POSES), |file| {
            let mut table = csv::Writer::from_writer(file);
            rows.iter().try_for_each(|row| table.serialize(row))?;
            table.flush()
        })
    }
}
