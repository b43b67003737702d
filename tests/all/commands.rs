//! `predict`, `eval` and `doctor`, as users run them.

use crate::support::{C2NET, Workspace, encode, finish};
use c2net::inference::probe::distance;
use image::ImageFormat;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.model("model", &["2", "10", "tug"]);
    workspace.ships("data", &[("10", 11), ("tug", 7)]);
    workspace
}

fn logits(answer: &Value) -> Vec<f32> {
    serde_json::from_value(answer["logits"].clone()).unwrap()
}

#[test]
fn predict_keeps_the_order_and_goes_on_past_bad_files() {
    let workspace = workspace();
    for name in
        ["data/10/.DS_Store", "data/10/._0.png", "data/10/Thumbs.db", "data/10/0.tfw", "bad.jpg", "hollow/notes.txt"]
    {
        workspace.write(name, "junk");
    }
    let run = workspace
        .c2net("predict model data/tug/3.png bad.jpg data/10 missing.png hollow --format jsonl --logits --top-k 2");
    let answers =
        run.fails(1, &["bad.jpg: is not a JPEG", "missing.png: No such file", "hollow: holds no images"]).json_lines();
    let paths: Vec<&str> = answers.iter().map(|answer| answer["path"].as_str().unwrap()).collect();
    let folder = (0..11).map(|index| format!("data/10/{index}.png")).collect::<Vec<_>>().join(" ");
    assert_eq!(paths.join(" "), format!("data/tug/3.png bad.jpg {folder} missing.png hollow"));
    let keys = |answer: &Value| answer.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!([keys(&answers[0]), keys(&answers[1])], ["path label probability top logits novelty", "path error"]);

    let answer = &answers[12];
    let logits = logits(&answers[12]);
    let best = (0..3).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
    assert_eq!(answer["label"], ["2", "10", "tug"][best]);
    let probability = logits[best].exp() / logits.iter().map(|logit| logit.exp()).sum::<f32>();
    assert!((answer["probability"].as_f64().unwrap() - f64::from(probability)).abs() < 1e-5);
    assert_eq!((answer["top"].as_array().unwrap().len(), &answer["top"][0]["label"]), (2, &answer["label"]));
    let alone = workspace.c2net("predict model data/10/10.png --format jsonl --logits --top-k 2").succeeds();
    assert_eq!(alone.json_lines()[0], *answer);
}

#[test]
fn predict_answers_each_path_on_standard_input_as_it_arrives() {
    let workspace = workspace();
    let mut child = workspace
        .c2net_command("predict model - --format jsonl")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (line, path) in [("\u{feff}data/tug/0.png\r\n", "data/tug/0.png"), ("\ndata/10/4.png\n", "data/10/4.png")] {
        input.write_all(line.as_bytes()).unwrap();
        assert!(answers.next().unwrap().unwrap().starts_with(&format!("{{\"path\":\"{path}\",\"label\"")));
    }
    drop(input);
    assert!(answers.next().is_none() && child.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let workspace = workspace();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for format in ["table", "csv", "jsonl"] {
        let run = finish(
            workspace
                .c2net_command(&format!("predict model data --format {format} --precision f32"))
                .stdout(writer.try_clone().unwrap()),
        );
        assert_eq!(run.succeeds().stderr, "");
    }
}

#[test]
fn names_stay_text_in_csv() {
    let workspace = workspace();
    workspace.write("=a,\"b\".png", workspace.read("data/10/0.png"));
    let run = workspace.c2net("predict model =a,\"b\".png @gone --format csv --logits --top-k 9").fails(1, &["@gone"]);
    let mut csv = csv::Reader::from_reader(run.stdout.as_bytes());
    let header = "path label probability label_2 probability_2 label_3 probability_3 logit_2 logit_10 logit_tug error novelty novel \
                  longitude latitude length_m width_m";
    assert_eq!(csv.headers().unwrap().iter().collect::<Vec<_>>().join(" "), header);
    let rows: Vec<_> = csv.records().map(Result::unwrap).collect();
    assert_eq!([&rows[0][0], &rows[0][10], &rows[1][0], &rows[1][1]], ["'=a,\"b\".png", "", "'@gone", ""]);
}

#[test]
fn tta_gives_a_turned_picture_the_same_answer() {
    let workspace = workspace();
    let picture = image::open(workspace.path("data/tug/0.png")).unwrap().crop_imm(8, 0, 32, 32);
    workspace.write("pair/a.png", encode(&picture, ImageFormat::Png));
    workspace.write("pair/b.png", encode(&picture.rotate90().flipv(), ImageFormat::Png));
    let [plain, averaged] = ["", "--tta"].map(|option| {
        let answers =
            workspace.c2net(&format!("predict model pair --format jsonl --logits {option}")).succeeds().json_lines();
        distance(&logits(&answers[0]), &logits(&answers[1]))
    });
    assert!(plain > 1e-3 && averaged < 1e-6, "{plain} {averaged}");
}

#[test]
fn eval_matches_classes_by_name_and_agrees_with_predict() {
    let workspace = workspace();
    let mut confusion = [[0; 3]; 3];
    for answer in workspace.c2net("predict model data --format jsonl").succeeds().json_lines() {
        let class = |name: &str| ["2", "10", "tug"].iter().position(|class| *class == name).unwrap();
        confusion[class(answer["path"].as_str().unwrap().split('/').nth(1).unwrap())]
            [class(answer["label"].as_str().unwrap())] += 1;
    }
    let scores = &workspace.c2net("eval model data --json --report page.html").succeeds().json_lines()[0];
    let right = [1, 2].map(|class| f64::from(confusion[class][class]));
    assert_eq!((&scores["images"], &scores["confusion"]), (&json!(18), &json!(confusion)));
    assert_eq!(scores["overall_accuracy"], (right[0] + right[1]) / 18.0);
    assert_eq!(scores["average_accuracy"], (right[0] / 11.0 + right[1] / 7.0) / 2.0);
    assert!(scores["classes"][0]["recall"].is_null() && workspace.text("page.html").contains("18 images"));

    workspace.c2net("eval model data --report model").fails(2, &["must end in .html"]);
    workspace.write("data/tug/cut.png", &workspace.read("data/tug/0.png")[..200]);
    assert!(workspace.c2net("eval model data").fails(1, &["tug/cut.png", "truncated"]).stdout.is_empty());
    workspace.ships("data", &[("barge", 1)]);
    workspace.c2net("eval model data").fails(1, &["the model has no class \"barge\""]);
}

#[test]
fn wrong_usage_is_status_two() {
    let workspace = Workspace::new();
    for arguments in ["", "predict model", "predict model x --top-k 0", "doctor --device gpu", "doctor --threads 0"] {
        finish(&mut workspace.command(C2NET, arguments)).fails(2, &[]);
    }
}

#[test]
fn f16_is_refused_on_the_cpu_and_in_training() {
    let workspace = workspace();
    workspace.c2net("predict model data --precision f16").fails(2, &["f16 runs only on CUDA"]);
    workspace.c2net("train data --out run --precision f16").fails(2, &["f16 is for inference"]);
    workspace.c2net("eval model data --precision f32,bf16").fails(2, &["one --precision"]);
}

#[test]
fn doctor_tests_the_processor_with_the_kernels_asked_for() {
    let report = Workspace::new().c2net("doctor --isa portable --threads 1").succeeds().stdout;
    assert!(report.contains("cpu (portable, 1 thread): self-test passed") && report.contains("cuDNN"), "{report}");
}
