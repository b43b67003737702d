//! The segmenter, the aligner and the harmonizer, as commands.

use crate::simulator::Simulator;
use crate::support::{C2NET, Workspace, encode, finish, seeded};
use crate::synth_twins::patterned;
use crate::training::{metrics, start_until};
use c2net::Precision;
use c2net::engine::random::Stream;
use c2net::inference::probe::distance;
use c2net::synth::{Change, Chip, Preset, Stage, StageRunner};
use image::{DynamicImage, GrayImage, ImageBuffer, ImageFormat, Luma, RgbImage, RgbaImage};
use proptest::prelude::*;
use serde_json::Value;
use std::process::Command;

pub const TINY: &str = "--size 32 --width 2 --batch 2";

fn speckled(width: u32, height: u32, seed: u64) -> RgbImage {
    let level = |index: u32| 60 + (Stream::new(seed).bits(index as usize) % 130) as u8;
    RgbImage::from_fn(width, height, |x, y| [0, 1, 2].map(|c| level(3 * (y * width + x) + c)).into())
}

fn png(image: impl Into<DynamicImage>) -> Vec<u8> {
    encode(&image.into(), ImageFormat::Png)
}

/// With a model of each stage, named after it, that changes all that it may.
fn with_models() -> Workspace {
    let workspace = Workspace::new();
    for stage in Stage::ALL {
        patterned(stage, Preset::Small, 0).0.save(&workspace.path(stage.name())).unwrap();
    }
    workspace
}

fn with_renders(count: usize) -> Workspace {
    let workspace = Workspace::new();
    workspace.c2net(&format!("synth render --out data --count {count} --size 48")).succeeds();
    workspace
}

fn scores(workspace: &Workspace, run: &str) -> Value {
    serde_json::from_slice(&workspace.read(&format!("{run}/scores.json"))).unwrap()
}

#[test]
fn a_stage_changes_its_own_region_and_no_other_pixel_at_any_size() {
    let [aligner, harmonizer] = [Stage::Aligner, Stage::Harmonizer]
        .map(|stage| StageRunner::new(&patterned(stage, Preset::Small, 0).0, Precision::F32).unwrap());
    // An empty mask, a full one, a three-pixel ship, and scattered ones.
    let masks = prop_oneof![Just(0_u32), Just(u32::MAX), Just(3), 0_u32..4000];
    let sides = prop_oneof![Just((361_u32, 97_u32)), Just((1, 1)), (1_u32..70, 1_u32..70)];
    proptest!(seeded(48), |((width, height) in sides, ship_pixels in masks, seed: u64)| {
        let mut levels: Vec<u8> = (0..width * height).map(|pixel| 255 * u8::from(pixel < ship_pixels)).collect();
        Stream::new(seed).shuffle(&mut levels);
        let chip = Chip { image: speckled(width, height, seed), mask: GrayImage::from_raw(width, height, levels).unwrap() };
        for (runner, change, level) in
            [(&aligner, Change::AlignBackground, 0), (&aligner, Change::AlignForeground, 255), (&harmonizer, Change::Harmonize, 255)]
        {
            let result = runner.retouch(change, &chip).unwrap();
            let pixels = || result.pixels().zip(chip.image.pixels()).zip(chip.mask.iter()).map(|((a, b), &mask)| (mask == level, a != b));
            prop_assert!(result.dimensions() == (width, height) && pixels().all(|(may, changed)| may || !changed));
            prop_assert!(10 * pixels().filter(|pixel| pixel.1).count() >= 9 * pixels().filter(|pixel| pixel.0).count());
        }
    });
}

#[test]
fn a_mask_means_the_same_however_it_was_saved() {
    let workspace = with_models();
    let on_ship = |x: u32, y: u32| (96..248).contains(&x) && (32..64).contains(&y);
    let grey = |ship: u8| GrayImage::from_fn(361, 97, |x, y| Luma([ship * u8::from(on_ship(x + y / 8 * 3, y))]));
    let one = grey(1);
    workspace.write("chip.png", png(speckled(361, 97, 1)));
    let masks = [
        png(grey(255)),
        png(grey(1)),
        encode(&grey(255).into(), ImageFormat::Jpeg),
        encode(&grey(7).into(), ImageFormat::Tiff),
        png(ImageBuffer::from_fn(361, 97, |x, y| Luma([u16::from(one[(x, y)][0])]))),
        png(RgbImage::from_fn(361, 97, |x, y| [128 * one[(x, y)][0], 0, 0].into())),
        png(RgbaImage::from_fn(361, 97, |x, y| [255, 255, 255, 255 * one[(x, y)][0]].into())),
    ];
    let results = masks.map(|mask| {
        workspace.write("mask", mask);
        workspace.c2net("synth harmonize harmonizer chip.png mask --out result.png").succeeds();
        workspace.read("result.png")
    });
    assert!(results.iter().all(|result| *result == results[0] && *result != workspace.read("chip.png")));
}

#[test]
fn folders_keep_their_names_and_one_bad_file_does_not_stop_the_rest() {
    let workspace = with_models();
    for name in ["a/one.v2.jpg", "b/two", "b/odd.png"] {
        workspace.write(&format!("images/{name}"), png(speckled(40, 23, 2)));
    }
    workspace.write("images/b/broken.png", "no picture");
    workspace.c2net("synth segment segmenter images --out masks").fails(1, &["b/broken.png"]);
    workspace.write("masks/b/odd.png", png(GrayImage::new(23, 40)));
    workspace
        .c2net("synth align aligner images masks --out both")
        .fails(1, &["broken.png: has no mask", "odd.png: is 23×40"]);
    workspace.c2net("synth align aligner images/b/two masks/b/two.png --only background --out half.png").succeeds();
    workspace.c2net("synth align aligner half.png masks/b/two.png --only foreground --out whole.png").succeeds();
    assert!(
        workspace.read("both/b/two.png") == workspace.read("whole.png") && workspace.path("both/a/one.v2.png").exists()
    );

    workspace.write("images/b/two.bmp", png(speckled(9, 9, 2)));
    for (command, status, phrase) in [
        ("segment segmenter images --out masks", 1, "masks: is not empty"),
        ("segment segmenter images --out new", 1, "the same result file"),
        ("segment aligner half.png --out new", 1, "is an aligner, not a segmenter"),
        ("harmonize harmonizer half.png masks/b/two.png --out ./half.png", 1, "is an input"),
        ("harmonize harmonizer half.png masks/b/two.png --out new.jpg", 2, ".png"),
    ] {
        workspace.c2net(&format!("synth {command}")).fails(status, &[phrase]);
    }
    assert!(!workspace.path("new").exists() && !workspace.path("new.jpg").exists());
}

#[test]
fn the_segmenter_and_the_harmonizer_learn() {
    let workspace = with_renders(300);
    for stage in ["segmenter", "harmonizer"] {
        let options = "--size 32 --width 8 --epochs 2 --epoch-images 600 --batch 4";
        workspace.c2net(&format!("synth train-{stage} data --out {stage} {options}")).succeeds();
        assert!(workspace.path(&format!("{stage}/sheet.png")).exists());
    }
    let score = |run: &str, name: &str| scores(&workspace, run)["validation"][name].as_f64().unwrap();
    assert!(score("segmenter", "images") == 30.0 && score("segmenter", "iou") > 0.5, "{}", score("segmenter", "iou"));
    let [harmonized, composite] = ["psnr", "composite_psnr"].map(|name| score("harmonizer", name));
    assert!((28.0..32.0).contains(&composite) && harmonized > composite + 0.5, "{harmonized} from {composite}");
}

#[test]
fn each_trainer_resumes_to_the_same_bits_with_its_rate_falling_and_its_pool_full() {
    let workspace = with_renders(20);
    for (stage, options) in [("segmenter", "400"), ("aligner", "56 --renders data"), ("harmonizer", "160")] {
        let train = |run: &str| {
            format!("synth train-{stage} data --out {stage}/{run} {TINY} --epochs 5 --epoch-images {options}")
        };
        workspace.c2net(&train("whole")).succeeds();
        let mut child = start_until(&workspace, &train("broken"), "epoch 2/5");
        finish(Command::new("kill").args(["-INT", &child.id().to_string()])).succeeds();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        workspace.c2net(&train("broken")).fails(1, &["already holds a run"]);
        workspace.c2net(&(train("broken") + " --resume --lr 0.5")).fails(2, &["cannot resume with 0.5"]);
        assert!(
            workspace
                .c2net(&(train("broken") + " --resume --threads 3"))
                .succeeds()
                .stderr
                .contains("resuming after step")
        );
        let [whole, broken] = ["whole", "broken"].map(|run| format!("{stage}/{run}"));
        assert!(
            workspace.read(&format!("{whole}/model.safetensors"))
                == workspace.read(&format!("{broken}/model.safetensors"))
        );
        assert_eq!(metrics(&workspace, &whole), metrics(&workspace, &broken));
    }
    workspace.c2net("synth train-aligner data --out segmenter/whole --resume").fails(2, &["stage = \"segmenter\""]);
    workspace.write("data/images/new.png", png(speckled(9, 9, 0)));
    workspace.c2net("synth train-segmenter data --out new").fails(1, &["new.png: has no mask"]);
    workspace.write("data/masks/new.png", png(GrayImage::new(9, 9)));
    workspace.c2net("synth train-segmenter data --out segmenter/whole --resume").fails(1, &["is not the data"]);
    std::fs::remove_file(workspace.path("segmenter/whole/checkpoint.safetensors")).unwrap();
    workspace.c2net("synth train-segmenter data --out segmenter/whole --resume").fails(1, &["holds a finished model"]);
    workspace.c2net("synth train-segmenter data/images --out new").fails(1, &["has no images/ and masks/"]);
    workspace.c2net("synth train-segmenter data --out new --size 50").fails(2, &["multiple of 32"]);
    assert!(!workspace.path("new").exists());
}

#[test]
fn the_harmonizer_reads_the_layout_of_iharmony4() {
    let workspace = Workspace::new();
    for number in 0..4 {
        let real = speckled(50, 40, number);
        let mask = GrayImage::from_fn(50, 40, |x, _| Luma([255 * u8::from(x < 10)]));
        let composite =
            RgbImage::from_fn(50, 40, |x, y| real[(x, y)].0.map(|level| level + 10 * u8::from(x < 10)).into());
        workspace.write(&format!("all/HSea/real_images/d_{number}.jpg"), png(real));
        workspace.write(&format!("all/HSea/masks/d_{number}_1.png"), png(mask));
        workspace.write(&format!("all/HSea/composite_images/d_{number}_1_2.jpg"), png(composite));
    }
    workspace.write("all/HSea/HSea_train.txt", "\u{feff}d_0_1_2.jpg\r\nd_1_1_2.jpg\r\n\r\n");
    workspace.write("all/IHD_test.txt", "HSea/composite_images/d_2_1_2.jpg\n");
    let train = |run: &str| {
        workspace.c2net(&format!("synth train-harmonizer all --out {run} {TINY} --epochs 1 --epoch-images 2"))
    };
    assert!(train("run").succeeds().stderr.contains("on 2 images"));
    let test = &scores(&workspace, "run")["test"];
    assert!(test["images"] == 1 && test["composite_mse"] == 20.0 && test["composite_fmse"] == 100.0, "{test}");
    for (list, cause) in
        [("d_9_1_2.jpg", "is in no composite_images"), ("d_0_1_2.jpg", "in the other split"), ("\n", "lists no")]
    {
        workspace.write("all/IHD_test.txt", list);
        train("other").fails(1, &["IHD_test.txt", cause]);
    }
}

#[test]
fn each_trainer_on_the_simulated_card_follows_the_cpu() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = with_renders(2);
    for (stage, options) in [("segmenter", ""), ("aligner", "--renders data"), ("harmonizer", "")] {
        let [on_card, on_cpu] = ["cuda", "cpu"].map(|device| {
            // Three steps, because CUDA's first is eager, its second captures a graph and its third replays it.
            let small = "--size 32 --width 2 --batch 1 --epochs 1 --epoch-images 3 --precision f32";
            let command =
                format!("synth train-{stage} data --out {stage}/{device} --device {device} {small} {options}");
            finish(&mut simulator.command(&workspace, C2NET, &command)).succeeds();
            let text = workspace.text(&format!("{stage}/{device}/metrics.csv"));
            text.lines().nth(1).unwrap().rsplit(',').skip(1).map(|cell| cell.parse().unwrap()).collect::<Vec<f32>>()
        });
        assert!(distance(&on_card, &on_cpu) < 1e-3, "{stage}: {on_card:?} and {on_cpu:?}");
    }
}
