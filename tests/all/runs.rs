//! A run's folder keeps its model and tells one story, and no score counts training images.

use crate::support::{Workspace, encode};
use image::ImageFormat;
use serde_json::{Value, json};
use std::fs;

const TINY: &str = "--backbone resnet18 --size 32 --pretrained none --epochs 1";

fn scores(workspace: &Workspace, run: &str) -> Value {
    serde_json::from_slice(&workspace.read(&format!("{run}/scores.json"))).unwrap()
}

#[test]
fn nothing_replaces_a_finished_model() {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3), ("b", 3)]);
    workspace.ships("other", &[("a", 3), ("b", 3)]);
    let train = |data: &str| workspace.c2net(&format!("train {data} --out run {TINY} --resume"));
    train("data").succeeds();
    let model = workspace.read("run/model.safetensors");
    let checkpoint = workspace.read("run/checkpoint.safetensors");
    fs::remove_file(workspace.path("run/checkpoint.safetensors")).unwrap();
    train("other").fails(1, &["is not the data of the finished model"]);
    assert!(train("data").succeeds().stderr.contains("stays as it is"));
    assert!(workspace.read("run/model.safetensors") == model && workspace.path("run/report.html").exists());

    workspace.write("run/checkpoint.safetensors", checkpoint);
    workspace.model("run/model.safetensors", &["a", "b"]);
    let theirs = workspace.read("run/model.safetensors");
    train("data").fails(1, &["is not the model of the checkpoint"]);
    assert!(workspace.read("run/model.safetensors") == theirs);
}

#[test]
fn results_follow_the_test_split_and_never_take_a_users_file() {
    let workspace = Workspace::new();
    workspace.ships("data/train", &[("a", 3), ("b", 3)]);
    let train = || workspace.c2net(&format!("train data --out run {TINY} --resume"));
    for count in [2, 5] {
        workspace.ships("data/test", &[("a", count)]);
        train().succeeds();
        assert_eq!(scores(&workspace, "run")["test"]["images"], count);
        let rows = |name: &str| workspace.text(name).matches("test/a/").count();
        assert_eq!([rows("run/predictions.csv"), rows("run/split.csv")], [count; 2]);
    }
    fs::remove_dir_all(workspace.path("data/test")).unwrap();
    train().succeeds();
    assert!(scores(&workspace, "run") == json!({}) && !workspace.path("run/predictions.csv").exists());
    workspace.write("run/predictions.csv", "mine");
    train().fails(1, &["predictions.csv: was not written by this run"]);
    assert_eq!(workspace.text("run/predictions.csv"), "mine");
}

#[test]
fn a_run_inside_the_data_is_no_class_and_its_own_config_gets_the_defaults() {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3), ("b", 3)]);
    let config = "# Mine.\nbackbone = 'resnet18'\nsize = 32\nepochs = 1\npretrained = 'none'";
    workspace.write("data/runs/first/config.toml", config);
    workspace.c2net("train data --out data/runs/first --resume").succeeds();
    fs::create_dir(workspace.path("data/second")).unwrap();
    workspace.c2net(&format!("train data --out data/second {TINY}")).succeeds();
    assert!(workspace.read("data/runs/first/model.safetensors") == workspace.read("data/second/model.safetensors"));
    let [first, second] = ["data/runs/first", "data/second"].map(|run| workspace.text(&format!("{run}/config.toml")));
    assert!(first.starts_with(config) && first.parse::<toml::Table>() == second.parse());
    assert!(second.contains("fdcam_weight = 0.1\nfam_weight = 0.1"));
    workspace.c2net(&format!("train data --out data/a {TINY}")).fails(1, &["data/a: holds data/a/0.png"]);
}

#[test]
fn training_images_are_left_out_of_every_score() {
    let workspace = Workspace::new();
    workspace.ships("data/train", &[("a", 4), ("b", 4)]);
    workspace.ships("data/test", &[("a", 2)]);
    for (from, to) in [("a/0.png", "val/a/x.bmp"), ("b/1.png", "test/b/y.bmp")] {
        let picture = image::open(workspace.path("data/train").join(from)).unwrap();
        workspace.write(&format!("data/{to}"), encode(&picture, ImageFormat::Bmp));
    }
    let run = workspace.c2net(&format!("train data --out run {TINY}")).succeeds();
    assert!(
        run.stderr.contains("1 of the 1 validation images copy") && run.stderr.contains("1 of the 3 test images copy")
    );
    assert!(!workspace.text("run/metrics.csv").contains("val_accuracy"));
    let counts = |scores: &Value| {
        ["images", "training_images_left_out", "training_images_scored"].map(|key| scores[key].as_u64().unwrap())
    };
    let written = scores(&workspace, "run");
    assert_eq!([counts(&written["validation"]), counts(&written["test"])], [[0, 1, 0], [2, 1, 0]]);

    let eval = |arguments: &str| workspace.c2net(&format!("eval {arguments} --json"));
    assert_eq!(eval("run/model.safetensors data").succeeds().json_lines()[0], written["test"]);
    assert_eq!(
        counts(&eval("run/model.safetensors data --include-training-images").succeeds().json_lines()[0]),
        [3, 0, 1]
    );
    // The record goes with the weights.
    workspace.ships("more", &[("a", 2), ("b", 2)]);
    workspace.c2net("train more --out next --init run/model.safetensors --epochs 1").succeeds();
    workspace.c2net("quantize next/model.safetensors more --out small").succeeds();
    for arguments in ["run/model.safetensors data/train", "small data/train", "small more"] {
        eval(arguments).fails(1, &["holds only images that the model learnt from"]);
    }
}

#[test]
fn init_keeps_display_names_and_eval_takes_them() {
    let workspace = Workspace::new();
    workspace.ships("first", &[("a", 2), ("b", 2), ("c", 2)]);
    workspace.write("names.csv", "a,tanker\nb,tug\nc,ferry");
    workspace.c2net(&format!("train first --out old {TINY} --class-names names.csv")).succeeds();
    workspace.ships("second", &[("a", 2), ("tug", 2), ("z\u{1b}[2J", 2)]);
    let run = workspace.c2net("train second --out new --init old/model.safetensors --epochs 1").succeeds();
    assert!(
        run.stderr.contains("kept: tanker, tug\nclasses added: z\\u{1b}[2J\nclasses dropped: ferry"),
        "{}",
        run.stderr
    );
    workspace.ships("sorted", &[("tanker", 3), ("tug", 1)]);
    let table = workspace.c2net("eval new/model.safetensors sorted").succeeds().stdout;
    assert!(!(run.stderr + &table).contains('\u{1b}'));
    assert!(table.lines().any(|line| line.split_whitespace().take(2).eq(["tanker", "3"])), "{table}");
}
