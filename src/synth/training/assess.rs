//! Scoring a stage on whole images, as its command would run it, and the columns of its sample sheet.

use super::disturb::Disturbance;
use super::fidelity::{colour_transfer, fidelity, overlap};
use crate::Result;
use crate::data::spread;
use crate::engine::random::Stream;
use crate::progress::{Progress, Unit};
use crate::synth::draw::Draw;
use crate::synth::listing::Item;
use crate::synth::sheet::{masked_thumbnail, thumbnail, write_sheet};
use crate::synth::{Change, Chip, Stage, StageRunner};
use crate::train::Measures;
use image::RgbImage;
use rayon::prelude::*;
use std::path::Path;

const SHEET_COLUMNS: usize = 10;
/// The PSNR of the composites that are made for scoring.
const COMPOSITE_PSNR: [f32; 2] = [28.0, 32.0];

/// The composite and its truth. The same file is always disturbed in the same way.
fn composite(item: &Item) -> Result<[Chip; 2]> {
    let chip = item.read()?;
    Ok(match item.read_truth(&chip)? {
        Some(truth) => [chip, truth],
        None => {
            let draw =
                &mut Draw::new(Stream::new(0).named(&item.image.file_name().unwrap_or_default().to_string_lossy()));
            [Disturbance::draw(draw).of_chip(&chip, draw.between(COMPOSITE_PSNR[0], COMPOSITE_PSNR[1])), chip]
        }
    })
}

fn score(stage: Stage, runner: &StageRunner, item: &Item) -> Result<Measures> {
    if stage == Stage::Segmenter {
        let chip = item.read()?;
        return Ok(vec![("iou".into(), overlap(&runner.segment(&chip)?, &chip.mask))]);
    }
    let [composite, truth] = composite(item)?;
    let harmonized = runner.retouch(Change::Harmonize, &composite)?;
    let transferred = colour_transfer(&composite);
    let measures = |(prefix, image): (&str, &RgbImage)| {
        ["psnr", "mse", "fmse"].map(|name| format!("{prefix}{name}")).into_iter().zip(fidelity(image, &truth))
    };
    Ok([("", &harmonized), ("composite_", &composite.image), ("transfer_", &transferred)]
        .into_iter()
        .flat_map(measures)
        .collect())
}

/// Each is the mean over the images.
pub fn scores(stage: Stage, runner: &StageRunner, items: &[&Item], progress: &dyn Progress) -> Result<Measures> {
    progress.begin("scoring", Unit::Images, 0, items.len() as u64);
    let all: Result<Vec<_>> =
        items.par_iter().map(|item| score(stage, runner, item)).inspect(|_| progress.advance(1)).collect();
    progress.end();
    let all = all?;
    let mean = |(at, (name, _)): (usize, &(String, f64))| {
        (name.clone(), all.iter().map(|one| one[at].1).sum::<f64>() / all.len() as f64)
    };
    Ok(all.iter().take(1).flatten().enumerate().map(mean).collect())
}

fn column(stage: Stage, runner: &StageRunner, item: &Item) -> Result<Vec<RgbImage>> {
    Ok(match stage {
        Stage::Segmenter => {
            let chip = item.read()?;
            vec![
                thumbnail(&chip.image),
                masked_thumbnail(&chip),
                masked_thumbnail(&Chip { mask: runner.segment(&chip)?, ..chip }),
            ]
        }
        Stage::Aligner => {
            let render = item.read()?;
            let between = Chip { image: runner.retouch(Change::AlignBackground, &render)?, mask: render.mask };
            [&render.image, &between.image, &runner.retouch(Change::AlignForeground, &between)?].map(thumbnail).into()
        }
        Stage::Harmonizer => {
            let [composite, truth] = composite(item)?;
            [&composite.image, &runner.retouch(Change::Harmonize, &composite)?, &truth.image].map(thumbnail).into()
        }
    })
}

pub fn write_samples(path: &Path, stage: Stage, runner: &StageRunner, items: &[Item]) -> Result<()> {
    let columns = spread(items, SHEET_COLUMNS)
        .into_par_iter()
        .map(|item| column(stage, runner, item))
        .collect::<Result<Vec<_>>>()?;
    write_sheet(path, &(0..3).map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect::<Vec<_>>())
}
