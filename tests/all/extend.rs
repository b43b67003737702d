//! `c2net extend`.

use crate::support::Workspace;

#[test]
fn a_new_class_is_recognised_and_the_old_logits_stay_as_they_were() {
    let workspace = Workspace::new();
    workspace.ships("old", &[("a", 24), ("b", 24)]);
    workspace.ships("new", &[("a", 1), ("tug", 10)]);
    workspace.ships("unseen", &[("a", 10), ("b", 10), ("tug", 10)]);
    workspace
        .c2net("train old --out run --backbone resnet18 --size 32 --pretrained none --epochs 15 --batch 8 --lr 0.001")
        .succeeds();
    workspace.c2net("quantize run/model.safetensors old --out int8").succeeds();
    for model in ["run/model.safetensors", "int8"] {
        std::fs::remove_file(workspace.path("extended")).ok();
        workspace.c2net(&format!("extend {model} new --out extended")).succeeds();
        let answers = |model: &str| {
            workspace.c2net(&format!("predict {model} unseen --format jsonl --logits")).succeeds().json_lines()
        };
        let [before, after] = [model, "extended"].map(answers);
        for (before, after) in before.iter().zip(&after) {
            assert!(
                after["logits"].as_array().unwrap().split_last().unwrap().1 == before["logits"].as_array().unwrap()
            );
        }
        let scores = &workspace.c2net("eval extended unseen --json").succeeds().json_lines()[0];
        assert!(
            scores["classes"][2]["recall"].as_f64() >= Some(0.7) && scores["overall_accuracy"].as_f64() >= Some(0.7),
            "{scores}"
        );
    }
    workspace.c2net("eval extended new --json").succeeds().json_lines()[0]["training_images_left_out"]
        .as_u64()
        .filter(|&count| count == 10)
        .unwrap();
    workspace.c2net("extend int8 new --out extended").fails(1, &["exists already"]);
    workspace.c2net("extend extended new --out again").fails(1, &["only classes that the model has"]);
}
