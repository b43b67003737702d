//! Agreement in f32 with `tests/reference/synth_torch.py` in f64, through the fixtures of `make_synth_fixtures.py`.

use crate::pytorch::assert_gradients_match;
use c2net::Precision;
use c2net::engine::Device;
use c2net::engine::nn::Piece;
use c2net::engine::random::Stream;
use c2net::models::TensorFile;
use c2net::synth::{Change, Chip, Preset, Settings, Stage, StageModel, StageRunner, StageStep};
use image::{GrayImage, RgbImage};
use std::collections::BTreeMap;

const SIZE: usize = 32;

#[derive(serde::Deserialize)]
struct About {
    seed: u64,
}

/// A tiny model in which no weight is zero, and its training step.
pub fn patterned(stage: Stage, preset: Preset, seed: u64) -> (StageModel, StageStep) {
    let settings = Settings {
        size: SIZE,
        width: 4,
        batch: 2,
        precision: Precision::F32,
        preset,
        ..Settings::preset(stage, Preset::Paper)
    };
    let model = StageModel::blank(stage, settings.form(), &Device::cpu(2).unwrap()).unwrap();
    let stage_step = StageStep::new(&model, &settings).unwrap();
    let pattern = |piece: &Piece| {
        let scales = piece.shape.len() == 1 && (piece.name.ends_with("weight") || piece.name.ends_with("running_var"));
        let spread =
            if piece.shape.len() == 4 { (3.0 * piece.shape[0] as f64 / piece.elements() as f64).sqrt() } else { 0.2 };
        let stream = Stream::new(seed).named(&piece.name);
        Ok::<_, ()>(
            (0..piece.elements())
                .map(|i| (f64::from(scales) + spread * f64::from(stream.symmetric(i))) as f32)
                .collect(),
        )
    };
    for tensor in stage_step.tensors().unwrap().into_iter().filter(|tensor| !tensor.name().starts_with("moment")) {
        tensor.state.write(&tensor.from_pieces(pattern).unwrap()).unwrap();
    }
    (model, stage_step)
}

fn inputs(stage: Stage, seed: u64) -> Vec<Vec<f32>> {
    let channels: &[usize] = [&[3, 1][..], &[3, 1, 1, 3, 1, 3, 1], &[3, 1, 3]][stage as usize];
    let input = |(at, &channels): (usize, &usize)| {
        let noise = Stream::new(seed).named(&format!("input {at}"));
        let mask = |i: usize| {
            ((i / SIZE % SIZE + i % SIZE) as f64 / 16.0 + f64::from(noise.uniform(i)) - 2.0).clamp(0.0, 1.0) as f32
        };
        (0..2 * SIZE * SIZE * channels).map(|i| if channels == 3 { noise.symmetric(i) } else { mask(i) }).collect()
    };
    channels.iter().enumerate().map(input).collect()
}

fn picture(stage: Stage, runner: &StageRunner, inputs: &[Vec<f32>]) -> Vec<u8> {
    let colours = inputs[0][..3 * SIZE * SIZE].iter();
    let side = SIZE as u32;
    let image = RgbImage::from_raw(
        side,
        side,
        colours.map(|&value| ((f64::from(value) + 1.0) * 127.5).round() as u8).collect(),
    );
    let mask = GrayImage::from_raw(
        side,
        side,
        inputs[1][..SIZE * SIZE].iter().map(|&share| 255 * u8::from(share > 0.5)).collect(),
    );
    let mut chip = Chip { image: image.unwrap(), mask: mask.unwrap() };
    let changes: &[Change] = match stage {
        Stage::Segmenter => return runner.segment(&chip).unwrap().into_raw(),
        Stage::Aligner => &[Change::AlignBackground, Change::AlignForeground],
        Stage::Harmonizer => &[Change::Harmonize],
    };
    changes.iter().for_each(|&change| chip.image = runner.retouch(change, &chip).unwrap());
    chip.image.into_raw()
}

fn agrees(stage: Stage) {
    for (preset, name) in [(Preset::Small, "small"), (Preset::Paper, "paper")] {
        let name = format!("{}-{name}", stage.name());
        let file = TensorFile::open(format!("tests/reference/fixtures/{name}.safetensors").as_ref()).unwrap();
        let expected = |name: &str| file.tensor(name, file.shape(name).unwrap()).unwrap();
        let About { seed } = file.about("fixture").unwrap();
        let (model, mut stage_step) = patterned(stage, preset, seed);
        let inputs = inputs(stage, seed);

        let found = picture(stage, &StageRunner::new(&model, Precision::F32).unwrap(), &inputs);
        // A level that is near a tie may round either way.
        let differing =
            found.iter().zip(expected("picture")).filter(|&(&ours, theirs)| f32::from(ours) != theirs).count();
        assert!(found.len() == expected("picture").len() && differing <= 3, "{name}: {differing} levels differ");

        let measures = stage_step.step(&inputs, 0, 1e-3).unwrap();
        assert_eq!(measures.len(), file.names().iter().filter(|name| name.starts_with("loss")).count());
        for (loss, ours) in measures {
            let theirs = f64::from(expected(&loss)[0]);
            assert!((ours - theirs).abs() <= 1e-4 * theirs.abs() + 1e-6, "{name}: {loss} is {ours}, not {theirs}");
        }

        // After one step, Adam's first moment is the gradient times 1 − β.
        let mut gradients = BTreeMap::new();
        let share = if stage == Stage::Segmenter { 0.1 } else { 0.5 };
        for tensor in stage_step.tensors().unwrap().into_iter().filter(|tensor| tensor.name().starts_with("moment1.")) {
            let values: Vec<f32> = tensor.state.to_vec::<f32>().unwrap().iter().map(|moment| moment / share).collect();
            gradients.extend(tensor.to_pieces(&values).into_iter().map(|(piece, values)| (&piece.name, values)));
        }
        assert_gradients_match(&name, gradients, &file, true);
    }
}

#[test]
fn the_segmenter() {
    agrees(Stage::Segmenter);
}

#[test]
fn the_aligner() {
    agrees(Stage::Aligner);
}

#[test]
fn the_harmonizer() {
    agrees(Stage::Harmonizer);
}
