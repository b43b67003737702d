//! `chips`, and training and scoring on labelled scenes.

use crate::support::{Workspace, encode};
use c2net::data::{find_images, scene_of};
use c2net::engine::random::Stream;
use image::{DynamicImage, ImageBuffer, ImageFormat, Rgb};
use std::collections::{BTreeMap, BTreeSet};

const TINY: &str = "--backbone resnet18 --size 32 --pretrained none --epochs 1 --batch 4 --val-fraction 0.3";

/// A YOLO data set of 16-bit scenes, each with two ships of each class. One class's name could not be a folder's.
fn with_yolo_set() -> Workspace {
    let workspace = Workspace::new();
    for (number, split) in ["train"; 5].into_iter().chain(["test"]).enumerate() {
        let sample = |x: u32, y: u32, band: u64| {
            (200 + Stream::new(3 * number as u64 + band).bits((96 * y + x) as usize) % 900) as u16
        };
        let scene: DynamicImage =
            ImageBuffer::from_fn(96, 64, |x, y| Rgb([0, 1, 2].map(|band| sample(x, y, band)))).into();
        workspace.write(&format!("set/images/{split}/{}.png", number % 5), encode(&scene, ImageFormat::Png));
        let rows: String =
            (0..4).map(|ship| format!("{} {} 0.5 0.2 0.4\n", ship % 2, 0.2 + 0.2 * f64::from(ship))).collect();
        workspace.write(&format!("set/labels/{split}/{}.txt", number % 5), rows);
    }
    workspace.write("set/data.yaml", "names: [tug, ../cargo/bulk]\n");
    workspace
}

#[test]
fn training_on_scenes_is_chips_and_then_train_and_the_model_reads_scenes_alike() {
    let workspace = with_yolo_set();
    let cutting = "--margin 0.25 --bands 3,2,1";
    workspace.c2net(&format!("train set --out direct {cutting} {TINY}")).succeeds();
    workspace.c2net(&format!("chips set/images --boxes set/labels --out chips {cutting}")).succeeds();
    workspace.c2net(&format!("train chips --out apart {TINY}")).succeeds();
    assert!(workspace.read("direct/model.safetensors") == workspace.read("apart/model.safetensors"));
    workspace.c2net(&format!("train chips --out other --margin 0.1 {TINY}")).fails(1, &["was cut with another"]);
    workspace.c2net("chips set --out chips").fails(1, &["is not empty"]);
    workspace.c2net("train set --out direct --resume").succeeds();

    let about = &workspace.c2net("info direct/model.safetensors --json").succeeds().json_lines()[0];
    assert!(about["margin"] == 0.25 && about["bands"][0] == 3 && about["labels"][0] == "../cargo/bulk", "{about}");
    assert_eq!(find_images(&workspace.path("chips")).count(), 24);
    assert_eq!(workspace.text("chips/chips.csv").lines().count(), 25);

    let mut splits = BTreeMap::<String, BTreeSet<String>>::new();
    for row in workspace.text("direct/split.csv").lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()) {
        splits.entry(scene_of(row[0].as_ref()).unwrap().into()).or_default().insert(row[2].into());
    }
    assert!(splits.len() == 6 && splits.values().all(|of_scene| of_scene.len() == 1));
    assert!(splits.values().any(|of_scene| of_scene.contains("val")));

    let logits = |input: &str| {
        let answers =
            workspace.c2net(&format!("predict direct/model.safetensors {input} --format jsonl --logits")).succeeds();
        answers.json_lines().iter().map(|line| line["logits"].to_string()).collect::<BTreeSet<_>>()
    };
    assert!(logits("set").len() == 24 && logits("set") == logits("chips"));

    let scores =
        |data: &str| workspace.c2net(&format!("eval direct/model.safetensors {data} --json")).succeeds().json_lines();
    assert!(scores("set --predictions answers.csv") == scores("chips") && scores("chips")[0]["images"] == 4);
    let answers = workspace.text("answers.csv");
    assert!(
        answers.starts_with("path,label,probability,duplicate_of,true_label\n\"set/images/test/0.png ["),
        "{answers}"
    );
    assert!(scores("set/images/train --boxes set/labels/train")[0]["training_images_left_out"].as_u64() > Some(0));
    workspace
        .c2net("eval direct/model.safetensors set --predictions chips/chips.csv")
        .fails(1, &["does not hold earlier"]);
}

#[test]
fn a_table_of_files_and_classes_is_a_data_set_and_a_bad_row_is_left_out_by_name() {
    let workspace = Workspace::new();
    workspace.ships("flat", &[("x", 4), ("y", 4)]);
    let rows: String =
        (0..8).map(|row| format!("{}/{}.png,{}\n", ["x", "y"][row / 4], row % 4, ["val", "tug"][row / 4])).collect();
    workspace.write("labels.csv", format!("file,label\n{rows}gone.png,tug\nx/0.png,\n"));
    let phrases = [
        "gone.png: is not among the inputs (line 10 of labels.csv)",
        "line 11 of labels.csv: the box has no class",
        "cut 8 chips",
    ];
    workspace.c2net(&format!("train flat --boxes labels.csv --out run {TINY}")).fails(1, &phrases);
    assert_eq!(
        workspace.c2net("info run/model.safetensors --json").json_lines()[0]["labels"],
        serde_json::json!(["tug", "val"])
    );
    assert!(workspace.text("run/report.html").contains("<code>flat</code>"));
}
