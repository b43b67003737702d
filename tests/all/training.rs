//! `c2net train`, as users run it.

use crate::support::{C2NET, Workspace, encode, finish};
use c2net::engine::Device;
use c2net::models::Classifier;
use image::{ImageFormat, RgbImage};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const TINY: &str = "--backbone resnet18 --size 32 --pretrained none";

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 6), ("b", 6)]);
    workspace
}

fn train(out: &str, options: &str) -> String {
    format!("train data --out {out} {TINY} --batch 3 --val-fraction 0.2 {options}")
}

/// Starts a run, and returns once standard error has shown `phrase`.
pub fn start_until(workspace: &Workspace, arguments: &str, phrase: &str) -> Child {
    let mut child = workspace.c2net_command(arguments).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stderr.as_mut().unwrap()).lines().any(|line| line.unwrap().starts_with(phrase)));
    child
}

fn names(workspace: &Workspace, folder: &str) -> Vec<String> {
    let entries = workspace.path(folder).read_dir().into_iter().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Without the last column, which is time.
pub fn metrics(workspace: &Workspace, run: &str) -> Vec<String> {
    workspace
        .text(&format!("{run}/metrics.csv"))
        .lines()
        .map(|line| line.rsplit_once(',').unwrap().0.to_owned())
        .collect()
}

#[test]
fn learns_to_tell_ships_apart_and_writes_its_run() {
    let workspace = Workspace::new();
    workspace.ships("data/Train", &[("10", 16), ("3", 16), ("<i>", 16)]);
    workspace.ships("data/TEST", &[("10", 6), ("<i>", 6)]);
    workspace.write("names.csv", "\u{feff}Folder;Name\r\n3;tug, small\r\n\r\n10;=1+1\r\n<i>;<script>\r\n");
    // At 96 pixels the attention has nine positions to choose from.
    let options = "--backbone resnet18 --size 96 --pretrained none --batch 8 --epochs 8 --class-names names.csv";
    let run = workspace.c2net(&format!("train data --out run {options}")).succeeds();
    assert!(run.stdout.is_empty() && run.stderr.contains("epoch 8/8") && run.stderr.contains("images/s"));
    assert_eq!(
        names(&workspace, "run"),
        [
            "checkpoint.safetensors",
            "config.toml",
            "metrics.csv",
            "model.safetensors",
            "predictions.csv",
            "report.html",
            "scores.json",
            "split.csv"
        ]
    );
    assert_eq!(metrics(&workspace, "run").len(), 9);
    assert_eq!(metrics(&workspace, "run")[0].matches("loss_").count(), 8);
    assert!(
        workspace.text("run/split.csv").contains(",val")
            && workspace.text("run/report.html").contains("&lt;script&gt;")
    );
    assert_eq!(workspace.text("run/report.html").matches("<script").count(), 1, "only the page's own script");

    let scores = &workspace.c2net("eval run/model.safetensors data --json").succeeds().json_lines()[0];
    assert!(scores["overall_accuracy"].as_f64().unwrap() > 0.9, "{scores}");
    let classes = scores["classes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|class| format!("{} {} {}", class["folder"], class["label"], class["support"]));
    assert_eq!(classes.collect::<Vec<_>>(), [r#""3" "tug, small" 0"#, r#""10" "=1+1" 6"#, r#""<i>" "<script>" 6"#]);
    assert!(scores["classes"][0]["recall"].is_null());
    let attention =
        &workspace.c2net("eval run/model.safetensors data --json --branch attention").succeeds().json_lines()[0];
    assert!(attention["overall_accuracy"].as_f64().unwrap() > 0.7, "{attention}");
    assert!(
        workspace
            .c2net("predict run/model.safetensors data/TEST/10 --format csv")
            .succeeds()
            .stdout
            .contains(",'=1+1,")
    );
}

#[test]
fn a_run_killed_at_any_moment_resumes_to_the_same_bits() {
    let workspace = workspace();
    let started = Instant::now();
    workspace.c2net(&train("whole", "--epochs 3")).succeeds();
    let whole_run = started.elapsed();
    let resume = train("broken", "--epochs 3 --resume --threads 3");
    let kill = |mut child: Child| child.kill().and_then(|()| child.wait()).unwrap();

    // While a checkpoint is half written.
    let child = start_until(&workspace, &resume, "epoch 1/3");
    while !names(&workspace, "broken").iter().any(|name| name.starts_with(".partial") || name == "model.safetensors") {
        std::thread::yield_now();
    }
    kill(child);
    for (run, shares) in [("broken", [0.1, 0.3, 0.45]), ("early", [0.0, 0.05, 0.2])] {
        let resume = resume.replace("broken", run);
        for share in shares {
            let child = workspace.c2net_command(&resume).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(whole_run.mul_f64(share));
            kill(child);
        }
        workspace.c2net(&resume).succeeds();
        assert!(workspace.read("whole/model.safetensors") == workspace.read(&format!("{run}/model.safetensors")));
        assert_eq!(
            (metrics(&workspace, "whole"), names(&workspace, "whole")),
            (metrics(&workspace, run), names(&workspace, run))
        );
    }
}

#[test]
fn ctrl_c_saves_within_the_epoch_and_the_config_repeats_the_run() {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 30), ("b", 30)]);
    let mut child = start_until(&workspace, &train("run", "--epochs 1 --precision bf16 --preset paper"), "training");
    workspace.c2net(&train("run", "--resume")).fails(1, &["another process"]);
    std::thread::sleep(Duration::from_millis(200));
    finish(Command::new("kill").args(["-INT", &child.id().to_string()])).succeeds();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(names(&workspace, "run"), ["checkpoint.safetensors", "config.toml", "split.csv"]);
    assert!(workspace.c2net("train data --out run --resume").succeeds().stderr.contains("resuming after step"));
    workspace.c2net("train data --out again --config run/config.toml").succeeds();
    assert!(workspace.read("run/model.safetensors") == workspace.read("again/model.safetensors"));
    assert_eq!(metrics(&workspace, "run"), metrics(&workspace, "again"));
    assert!(
        ["width = 1\n", "balance = 0.0", "grey = 0.0", "optimizer = \"sgd\"", "precision = \"bf16\""]
            .iter()
            .all(|line| workspace.text("again/config.toml").contains(line))
    );
}

#[test]
fn a_failed_write_leaves_the_last_checkpoint() {
    let workspace = workspace();
    let mut child = start_until(&workspace, &train("run", "--epochs 3"), "epoch 1/3");
    child.kill().and_then(|()| child.wait()).unwrap();
    let checkpoint = workspace.read("run/checkpoint.safetensors");
    // A limit on file size fails a write part-way, as a full disk does.
    let script = "trap '' XFSZ; ulimit -f 2000; exec \"$0\" train data --out run --resume --device cpu";
    finish(workspace.command("sh", "-c").args([script, C2NET])).fails(1, &["run/checkpoint.safetensors: cannot write"]);
    assert!(workspace.read("run/checkpoint.safetensors") == checkpoint);
    assert!(!names(&workspace, "run").iter().any(|name| name.starts_with('.')));
    workspace.c2net("train data --out run --resume").succeeds();
}

#[test]
fn a_diverging_run_stops_and_keeps_a_finite_checkpoint() {
    let workspace = workspace();
    // Each step multiplies the weights by about a million.
    workspace.write("wild.toml", "lr = 1.0\nweight_decay = 1e6\nhead_lr_scale = 1.0\nwarmup_fraction = 0.0");
    let arguments = format!("train data --out run {TINY} --config wild.toml --epochs 20 --val-fraction 0");
    workspace
        .c2net(&arguments)
        .fails(1, &["diverged in epoch", "not finite", "checkpoint.safetensors is the last good"]);
    assert!(!workspace.path("run/model.safetensors").exists());
    // Loading it checks every value.
    workspace.c2net("train data --out run --resume").fails(1, &["resuming after step", "diverged"]);
}

#[test]
fn a_lone_last_image_a_lone_class_and_a_black_image_work() {
    let workspace = Workspace::new();
    workspace.ships("data", &[("many", 3), ("one", 1)]);
    workspace.write("data/black/0.png", encode(&RgbImage::new(9, 40).into(), ImageFormat::Png));
    for (run, options) in [
        ("short", "--batch 4 --val-fraction 0"),
        ("single", "--batch 1 --val-fraction 0.5"),
        ("linear", "--head linear"),
    ] {
        workspace.c2net(&format!("train data --out {run} {TINY} --epochs 1 {options}")).succeeds();
        let answers =
            workspace.c2net(&format!("predict {run}/model.safetensors data --format jsonl")).succeeds().json_lines();
        assert_eq!(answers.iter().filter(|answer| answer["probability"].as_f64().unwrap() > 0.0).count(), 5);
    }
    assert!(workspace.text("single/split.csv").contains("one/0.png,one,train"));
}

#[test]
fn never_overwrites_a_run_or_resumes_another() {
    let workspace = workspace();
    workspace.c2net(&train("run", "--epochs 1")).succeeds();
    let model = workspace.read("run/model.safetensors");
    workspace.c2net(&train("run", "--epochs 1")).fails(1, &["already holds a run", "--resume"]);
    workspace.c2net(&train("run", "--epochs 2 --resume")).fails(2, &["epochs = 1", "with 2"]);
    workspace.ships("data", &[("a", 7)]);
    workspace.c2net(&train("run", "--resume")).fails(1, &["is not the data that the run began with"]);
    assert!(workspace.read("run/model.safetensors") == model);
    workspace.write("other/model.safetensors", "precious");
    workspace.c2net(&train("other", "--resume")).fails(1, &["already holds a model.safetensors"]);
}

#[test]
fn bad_input_is_named_before_anything_is_written() {
    let workspace = workspace();
    workspace.write("typo.toml", "epoch = 3");
    workspace.write("huge.toml", "size = 5000");
    workspace.write("short.csv", "a,tug");
    for (options, status, phrases) in [
        ("--epochs 0", 2, ["epochs", "from 1"]),
        ("--lr nan", 2, ["lr", "above 0"]),
        ("--config typo.toml", 1, ["typo.toml", "unknown field `epoch`"]),
        ("--config huge.toml", 1, ["huge.toml", "size is 5000"]),
        ("--class-names short.csv", 1, ["short.csv", "no name for the folder \"b\""]),
    ] {
        workspace.c2net(&train("run", options)).fails(status, &phrases);
    }
    workspace.write("data/a/empty.jpg", "");
    workspace.write("data/b/notes.docx", "words");
    workspace.c2net(&train("run", "")).fails(1, &["2 images cannot be read", "a/empty.jpg", "b/notes.docx"]);
    assert!(!workspace.path("run").exists());
}

#[test]
fn init_takes_a_model_with_other_classes() {
    let workspace = workspace();
    let theirs = workspace.model("old.safetensors", &["c", "d", "a"]);
    workspace.c2net("train data --out run --init old.safetensors --epochs 1 --lr 1e-12").succeeds();
    let ours = Classifier::load(&workspace.path("run/model.safetensors"), &Device::cpu(1).unwrap()).unwrap();
    assert_eq!(
        (ours.architecture().size, &ours.architecture().classes[..]),
        (32, &["a".to_owned(), "b".to_owned()][..])
    );
    let first = |model: &Classifier, name: &str, index: usize| {
        model.parameters().iter().find(|parameter| parameter.name() == name).unwrap().state.to_vec::<f32>().unwrap()
            [index]
    };
    assert!((first(&ours, "fc.bias", 0) - first(&theirs, "fc.bias", 2)).abs() < 1e-7);
    assert!((first(&ours, "backbone.conv1.weight", 5) - first(&theirs, "backbone.conv1.weight", 5)).abs() < 1e-7);
    assert!((0..3).all(|class| (first(&ours, "fc.bias", 1) - first(&theirs, "fc.bias", class)).abs() > 1e-5));
}
