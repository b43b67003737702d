//! `c2net synth build`.

use crate::support::Workspace;
use crate::synth::with_wedges;
use crate::synth_stages::TINY;
use std::collections::HashMap;

fn with_meshes() -> Workspace {
    let (workspace, _) = with_wedges();
    std::fs::create_dir(workspace.path("meshes")).unwrap();
    std::fs::rename(workspace.path("wedge"), workspace.path("meshes/=rare")).unwrap();
    workspace
}

fn build(data: &str, out: &str) -> String {
    format!("synth build {data} --meshes meshes --out {out} {TINY} --copies 1 --epochs 2 --epoch-images 40 --lr 0.01")
}

fn manifest(workspace: &Workspace, out: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(workspace.path(out).join("manifest.csv"))
        .unwrap()
        .into_deserialize()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn it_tops_up_the_training_split_alone_and_no_stage_learns_from_the_others() {
    let workspace = with_meshes();
    for (data, held_out) in [("one", 1), ("two", 3)] {
        workspace.ships("train", &[("common", 6), ("=rare", 2)]);
        workspace.ships(&format!("{data}/Val"), &[("common", held_out), ("=rare", held_out)]);
        workspace.ships(&format!("{data}/test"), &[("=rare", held_out)]);
        std::fs::rename(workspace.path("train"), workspace.path(&format!("{data}/train"))).unwrap();
        workspace.c2net(&build(data, &format!("{data}.out"))).succeeds();
    }
    let (synthetic, real): (Vec<_>, Vec<_>) =
        manifest(&workspace, "one.out").into_iter().partition(|row| row["origin"] != "real");
    assert_eq!((synthetic.len(), real.len()), (14, 11));
    assert!(
        real.iter().all(|row| workspace.read(&row["source"]) == workspace.read(&format!("one.out/{}", row["path"])))
    );
    for row in &synthetic {
        assert!(
            [&row["split"], &row["class"], &row["origin"]] == ["train", "'=rare", "harmonized"]
                && row["source"].ends_with("scene.gltf")
        );
        let after = |stage: &str| {
            workspace.read(&format!("one.out/{}", row["path"].replacen("train", &format!("stages/{stage}"), 1)))
        };
        let stages = ["rendered", "background", "aligned", "harmonized"].map(after);
        assert!(stages.windows(2).all(|pair| pair[0] != pair[1]));
        assert!(["one", "two"].iter().all(|data| workspace.read(&format!("{data}.out/{}", row["path"])) == stages[3]));
    }
    let listed = |split: &str| c2net::data::find_images(&workspace.path(&format!("one.out/{split}"))).count();
    assert_eq!(["train", "val", "test"].map(listed), [22, 2, 1]);
    for sheet in ["real", "segmented", "rendered", "background", "aligned", "harmonized"] {
        image::open(workspace.path(&format!("one.out/stages/{sheet}.png"))).unwrap();
    }

    let models =
        "--aligner one.out/stages/aligner/model.safetensors --harmonizer one.out/stages/harmonizer/model.safetensors";
    workspace.c2net(&format!("synth build one --meshes meshes --out given {models}")).succeeds();
    let chip = |out: &str| workspace.read(&format!("{out}/{}", synthetic[5]["path"]));
    assert!(chip("given") == chip("one.out") && !workspace.path("given/stages/segmenter").exists());

    let finished = chip("one.out");
    for lost in ["manifest.csv", "stages/harmonizer/model.safetensors", &synthetic[5]["path"]] {
        std::fs::remove_file(workspace.path("one.out").join(lost)).unwrap();
    }
    workspace.c2net(&build("one", "one.out")).fails(1, &["already holds a build"]);
    workspace.c2net(&build("one", "one.out --resume --ratio 2")).fails(2, &["ratio = 7.0"]);
    workspace.c2net(&build("one", "one.out --resume")).succeeds();
    assert!(chip("one.out") == finished && manifest(&workspace, "one.out").len() == 25);
    workspace.ships("one/train", &[("common", 7)]);
    workspace.c2net(&build("one", "one.out --resume")).fails(1, &["is not the data that the build began with"]);
}

#[test]
fn data_with_no_split_gets_a_real_validation_split_that_the_classifier_keeps() {
    let workspace = with_meshes();
    workspace.ships("data", &[("common", 10), ("=rare", 5)]);
    workspace.c2net("synth build data --meshes meshes --out hybrid --until rendered --ratio 2.5 --copies 3").succeeds();
    let rows = manifest(&workspace, "hybrid");
    let count =
        |split: &str, origin: &str| rows.iter().filter(|row| row["split"] == split && row["origin"] == origin).count();
    assert_eq!([count("train", "real"), count("val", "real"), count("train", "rendered"), rows.len()], [13, 2, 10, 33]);
    for copy in rows.iter().filter(|row| row["origin"] == "copy") {
        assert!(
            rows.iter()
                .any(|row| row["source"] == copy["source"] && row["origin"] == "real" && row["split"] == "train")
        );
        assert!(
            copy["class"] == "'=rare"
                && workspace.read(&format!("hybrid/{}", copy["path"])) == workspace.read(&copy["source"])
        );
    }
    workspace.c2net("train hybrid --out run --backbone resnet18 --size 32 --pretrained none --epochs 1").succeeds();
    let split = workspace.text("run/split.csv");
    assert_eq!(split.lines().filter(|line| line.contains("synthetic") && line.ends_with(",train")).count(), 10);
}

#[test]
fn bad_input_is_named_before_anything_is_written() {
    let workspace = with_meshes();
    workspace.ships("data", &[("common", 10), ("=rare", 5)]);
    workspace.ships("other", &[("a", 5), ("b", 5)]);
    workspace.model("classifier", &["a", "b"]);
    let refused = |arguments: &str, status: i32, phrase: &str| {
        workspace.c2net(&format!("synth build {arguments}")).fails(status, &[phrase]);
        assert!(!workspace.path("out").exists() && !workspace.path("data/out").exists());
    };
    refused("other --meshes meshes --out out", 1, "=rare: is not named after a class");
    refused("data --meshes glb --out out", 1, "needs a sub-folder");
    refused("data --meshes meshes --out data/out", 1, "is inside the data");
    refused("data --meshes meshes --out other --resume", 1, "is not empty");
    refused("data --meshes meshes --out out --harmonizer classifier", 1, "is a classifier, not a harmonizer");
    refused("data --meshes meshes --out out --val-fraction 0.01", 1, "too few images");
    refused("data --meshes meshes --out out --ratio 900000", 2, "over the limit");
    refused("data --meshes meshes --out out --batch 0", 2, "batch must be");
    workspace.write("data/common/empty.jpg", "");
    refused("data --meshes meshes --out out", 1, "common/empty.jpg");
    workspace.write("data/=rare/synthetic-000003.png", "");
    refused("data --meshes meshes --out out", 1, "is from an earlier build");
}

#[test]
fn real_chips_are_copied_by_default_and_none_need_be_held_out() {
    let workspace = with_meshes();
    workspace.ships("data", &[("common", 3), ("=rare", 2)]);
    workspace.c2net("synth build data --meshes meshes --out hybrid --until rendered --val-fraction 0").succeeds();
    let rows = manifest(&workspace, "hybrid");
    let count = |origin: &str| rows.iter().filter(|row| row["origin"] == origin && row["split"] == "train").count();
    assert_eq!((["real", "copy", "rendered"].map(count), rows.len()), ([5, 14, 14], 33));
}
