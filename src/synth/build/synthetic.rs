//! The synthetic part of a hybrid data set, with a copy of each chip after each stage.

use super::{Build, MOST_SYNTHETIC, Placed, STAGES, SYNTHETIC_PREFIX, made_name};
use crate::data::spread;
use crate::data::{Reading, Scene, decode};
use crate::engine::random::Stream;
use crate::progress::Unit;
use crate::synth::draw::Draw;
use crate::synth::sheet::{thumbnail, write_png, write_sheet};
use crate::synth::{Change, Class, Look, StageRunner, StageTrainer};
use crate::train::Splits;
use crate::{Error, Result};
use image::RgbImage;
use rayon::prelude::*;
use std::path::Path;
use std::sync::atomic::Ordering;

const SHEET_COLUMNS: usize = 10;
const SHEET_ROWS: usize = 50;
/// The real chips of a class whose sizes its renders take.
const MOST_MEASURED: usize = 100;

/// A name, and what makes that stage of the one before.
type Retouching<'a> = (&'static str, Change, &'a StageRunner);

struct Order<'a> {
    class: &'a Class,
    count: usize,
    /// The longer sides of its real chips, and below it thumbnails of a few.
    sides: Vec<u32>,
    real: Vec<RgbImage>,
}

/// How many chips to render of each class, and at what sizes.
pub struct Orders<'a> {
    orders: Vec<Order<'a>>,
    moored: f32,
    stream: Stream,
}

impl<'a> Orders<'a> {
    pub fn new(build: &Build<'_>, classes: &'a [Class], real: &Splits, reading: Reading, seed: u64) -> Result<Self> {
        let order = |class: &'a Class| {
            let chips: Vec<_> = real.train.iter().filter(|sample| real.classes[sample.label] == class.name).collect();
            let windows = spread(&chips, MOST_MEASURED)
                .into_par_iter()
                .map(|chip| Scene::open(&chip.path).map(|scene| scene.whole()));
            let sides = windows.map(|whole| whole.map(|whole| whole.width.max(whole.height).clamp(32, 1024) as u32));
            let shown = spread(&chips, SHEET_COLUMNS)
                .into_iter()
                .map(|chip| decode(&chip.path, &reading).map(|image| thumbnail(&image)));
            let count = (build.ratio * chips.len() as f64).ceil() as usize;
            Ok(Order { class, count, sides: sides.collect::<Result<_>>()?, real: shown.collect::<Result<_>>()? })
        };
        let orders = classes.iter().map(order).collect::<Result<Vec<_>>>()?;
        if orders.iter().map(|order| order.count).sum::<usize>() > MOST_SYNTHETIC {
            return Err(Error::Setting(format!("that ratio is over the limit of {MOST_SYNTHETIC} synthetic chips")));
        }
        Ok(Self { orders, moored: build.moored as f32, stream: Stream::new(seed).named("build") })
    }

    /// It gives a thumbnail of each stage too, if the chip is on the sheets.
    fn write_one(
        &self,
        order: &Order<'_>,
        number: usize,
        steps: &[Retouching<'_>],
        out: &Path,
    ) -> Result<(Placed, Vec<RgbImage>)> {
        let class = &order.class.name;
        let draw = &mut Draw::new(self.stream.named(&order.class.name).branch(number as u64));
        let look = Look { side: draw.pick(&order.sides), moored: self.moored, ..Look::default() };
        let (mut chip, mesh) = order.class.render(number, look, draw);
        let name = Path::new(class).join(made_name(SYNTHETIC_PREFIX, number) + ".png");
        let mut thumbnails = Vec::new();
        let mut keep = |stage: &str, image: &RgbImage| {
            thumbnails.extend((number < SHEET_COLUMNS).then(|| thumbnail(image)));
            write_png(&out.join(STAGES).join(stage).join(&name), image)
        };
        keep("rendered", &chip.image)?;
        for &(stage, change, runner) in steps {
            chip.image = runner.retouch(change, &chip)?;
            keep(stage, &chip.image)?;
        }
        let path = Path::new("train").join(&name);
        let origin = steps.last().map_or("rendered", |step| step.0);
        write_png(&out.join(STAGES).join("masks").join(&name), &chip.mask)?;
        write_png(&out.join(&path), &chip.image)?;
        Ok((
            Placed {
                path,
                split: "train",
                class: class.clone(),
                origin,
                source: mesh.map(Into::into).unwrap_or_default(),
            },
            thumbnails,
        ))
    }

    /// `None` if it was stopped.
    pub fn write(
        &self,
        steps: &[Retouching<'_>],
        out: &Path,
        trainer: &StageTrainer<'_>,
    ) -> Result<Option<Vec<Placed>>> {
        let progress = trainer.progress;
        let going = || !trainer.stop.load(Ordering::Relaxed);
        progress.begin("making chips", Unit::Images, 0, self.orders.iter().map(|order| order.count as u64).sum());
        let of_class = |order: &Order<'_>| {
            let chips = (0..order.count)
                .into_par_iter()
                .filter(|_| going())
                .map(|number| self.write_one(order, number, steps, out));
            chips.inspect(|_| progress.advance(1)).collect::<Result<Vec<_>>>()
        };
        let written = self.orders.iter().map(of_class).collect::<Result<Vec<_>>>();
        progress.end();
        if !going() {
            return Ok(None);
        }
        let written = written?;
        let sheet = |name: &str| out.join(STAGES).join(format!("{name}.png"));
        for (stage, name) in ["rendered"].into_iter().chain(steps.iter().map(|step| step.0)).enumerate() {
            let row = |chips: &Vec<(Placed, Vec<RgbImage>)>| {
                chips.iter().filter_map(|chip| chip.1.get(stage).cloned()).collect()
            };
            write_sheet(&sheet(name), &written.iter().take(SHEET_ROWS).map(row).collect::<Vec<_>>())?;
        }
        write_sheet(
            &sheet("real"),
            &self.orders.iter().take(SHEET_ROWS).map(|order| order.real.clone()).collect::<Vec<_>>(),
        )?;
        Ok(Some(written.into_iter().flatten().map(|chip| chip.0).collect()))
    }
}
