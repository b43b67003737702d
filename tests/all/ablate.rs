//! `c2net ablate`.

use crate::support::Workspace;
use c2net::models::TensorFile;
use serde_json::Value;

const TINY: &str = "ablate data --out runs --backbone resnet18 --size 32 --pretrained none --epochs 1 --batch 4";

#[test]
fn each_variant_trains_once_with_its_own_settings_and_stands_beside_the_paper() {
    let workspace = Workspace::new();
    workspace.ships("data/train", &[("a", 5), ("b", 5)]);
    workspace.ships("data/test", &[("a", 2), ("b", 2)]);
    let first = workspace.c2net(&format!("{TINY} --only baseline,fdcam,plain --seeds 1")).succeeds();
    assert!(first.stdout.lines().count() == 7 && first.stdout.contains("88.83"), "{}", first.stdout);
    let again = workspace.c2net(&format!("{TINY} --only baseline --seeds 2 --json")).succeeds();
    assert!(again.stderr.contains("baseline with seed 1") && !again.stderr.contains("with seed 0"));
    let row = &again.json_lines()[0][1];
    let scores = workspace.read("runs/baseline/seed-1/scores.json");
    assert!(
        row["split"] == "test"
            && row["overall_accuracy"][1]
                == serde_json::from_slice::<Value>(&scores).unwrap()["test"]["overall_accuracy"]
    );

    for (variant, lines) in [
        ("baseline", ["head = \"linear\"", "seed = 0"]),
        ("fdcam", ["frm = false", "fam_weight = 0.0"]),
        ("plain", ["log_dec = false", "log_agg = false"]),
    ] {
        assert!(
            lines.iter().all(|line| workspace.text(&format!("runs/{variant}/seed-0/config.toml")).contains(line)),
            "{variant}"
        );
    }
    for (variant, refines) in [("fdcam", false), ("plain", true)] {
        let file = TensorFile::open(&workspace.path(&format!("runs/{variant}/seed-0/model.safetensors"))).unwrap();
        let weights = file
            .names()
            .into_iter()
            .filter(|name| name.starts_with("frm."))
            .flat_map(|name| file.tensor(&name, file.shape(&name).unwrap()).unwrap());
        assert_eq!(weights.filter(|&weight| weight != 0.0).count() > 0, refines);
    }
    workspace.c2net(&format!("{TINY} --lr 0.5")).fails(2, &["cannot resume with 0.5"]);
    workspace.c2net(&format!("{TINY} --only nothing")).fails(2, &["fdcam+frm"]);
    workspace.c2net("ablate data --out data").fails(1, &["is not empty"]);
}
