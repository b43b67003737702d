//! The shipped programs and kernels on the simulated driver. This proves logic, and nothing about speed.

use crate::simulator::{Simulator, logged};
use crate::support::{BENCH, C2NET, Workspace, finish};
use c2net::engine::device::cuda::FOLDER_VARIABLE;
use c2net::engine::device::cuda::images::IMAGES;
use c2net::engine::device::cuda::signatures::signatures;
use c2net::inference::probe::distance;
use serde_json::Value;

fn every_op_passes(order: &str) {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let checked = finish(
        simulator.command(&workspace, BENCH, "check --groups ops,tiles --device cuda").env("SIMULATOR_ORDER", order),
    )
    .succeeds();
    assert!(
        checked.stdout.contains(" 0 failed on cuda:0 (simulated card)") && !checked.stdout.contains("were skipped")
    );
    let log = workspace.text("simulator.log");
    // The transfers are no op. Every whole model runs them.
    for kernel in IMAGES.iter().filter(|image| image.name != "transfer").flat_map(|image| signatures(image.outline)) {
        assert!(log.contains(&format!("run {} {} ", kernel.name, kernel.threads)), "no case launches {}", kernel.name);
    }
}

#[test]
fn every_op_with_threads_forwards() {
    every_op_passes("forwards");
}

#[test]
fn every_op_with_threads_backwards() {
    every_op_passes("backwards");
}

#[test]
fn a_whole_model_infers_and_trains_as_on_the_cpu() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    finish(&mut simulator.command(&workspace, BENCH, "check --groups tiny --timeout 600")).succeeds();
    let results: Value = serde_json::from_slice(&workspace.read("c2net-check.json")).unwrap();
    assert_eq!(results["cudnn_device_description"]["deviceName"], "simulated card");
    assert!(logged(&workspace, "graph") >= 8 && logged(&workspace, "module sm_90") > 0);
}

#[test]
fn check_goes_on_past_a_wrong_a_crashing_and_a_hanging_kernel() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let mut command = simulator.command(&workspace, BENCH, "check elementwise --groups ops --timeout 5");
    command
        .env("SIMULATOR_SKIP", "f32x1::combine")
        .env("SIMULATOR_CRASH", "f32x4::rectify")
        .env("SIMULATOR_HANG", "bf16x8::rectify");
    let checked = finish(&mut command).fails(1, &["SIGABRT", "no answer in 5 s", "NaN"]);
    let results: Value = serde_json::from_slice(&workspace.read("c2net-check.json")).unwrap();
    let statuses: Vec<&str> =
        results["cases"].as_array().unwrap().iter().map(|case| case["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["failed", "failed", "crashed", "passed", "passed", "crashed", "passed", "passed", "passed"]);
    assert!(checked.stdout.lines().last().unwrap().starts_with("5 passed and 4 failed"));
}

#[test]
fn each_card_gets_code_that_it_can_run() {
    let Some(simulator) = Simulator::get() else { return };
    // sm_100 has no embedded CUBIN: NVRTC makes one, and without NVRTC the driver gets PTX.
    for (capability, with_nvrtc, module) in [
        ("86", false, "sm_80"),
        ("87", false, "sm_87"),
        ("89", false, "sm_89"),
        ("121", false, "sm_120"),
        ("100", true, "sm_100"),
        ("100", false, "ptx"),
    ] {
        let workspace = Workspace::new();
        let mut command = simulator.command(&workspace, BENCH, "check stem::f16_7x8x8x1 --groups tiles");
        if !with_nvrtc {
            command.env(FOLDER_VARIABLE, simulator.folder());
        }
        finish(command.env("SIMULATOR_CAPABILITY", capability)).succeeds();
        // A machine with a toolkit of its own has NVRTC whatever we do.
        let own_nvrtc = module == "ptx" && logged(&workspace, "module sm_100") > 0;
        assert!(own_nvrtc || logged(&workspace, &format!("module {module}")) > 0, "sm_{capability}");
    }
}

fn predict(simulator: &Simulator, workspace: &Workspace, options: &str) -> std::process::Command {
    simulator.command(
        workspace,
        C2NET,
        &format!("predict model data/a --format jsonl --logits --precision f32 {options}"),
    )
}

fn workspace_with_a_model() -> Workspace {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 1)]);
    workspace.model("model", &["a", "b"]);
    workspace
}

#[test]
fn auto_takes_a_card_that_passes_its_self_test_and_remembers_it() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = workspace_with_a_model();
    let [first, second, cpu] =
        ["", "", "--device cpu"].map(|options| finish(&mut predict(simulator, &workspace, options)).succeeds());
    std::fs::copy(C2NET, workspace.path("host")).unwrap();
    let host = workspace.path("host");
    finish(&mut simulator.command(&workspace, host.to_str().unwrap(), "predict model data/a --precision f32"))
        .succeeds();
    assert!(first.stderr.contains("device: cuda:0 (simulated card)") && second.stderr == first.stderr);
    // Only the self-test runs in bf16, twice. Its verdict is on this build, whichever program that is in.
    assert_eq!(logged(&workspace, "run c2net::input::bf16x8::normalise"), 2);
    let [on_card, on_cpu] =
        [first, cpu].map(|run| serde_json::from_value::<Vec<f32>>(run.json_lines()[0]["logits"].clone()).unwrap());
    assert!(distance(&on_card, &on_cpu) < 1e-4);
}

#[test]
fn auto_passes_over_a_card_that_answers_wrongly_and_says_why() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = workspace_with_a_model();
    for phrase in ["failed its self-test", "remembered"] {
        let run = finish(predict(simulator, &workspace, "").env("SIMULATOR_SKIP", "linear")).succeeds();
        assert!(run.stderr.contains("device: cpu") && run.stderr.contains(phrase), "{}", run.stderr);
    }
    let doctor = finish(&mut simulator.command(&workspace, C2NET, "doctor --device cuda")).succeeds();
    assert!(
        doctor.stdout.contains("simulated card, sm_90") && doctor.stdout.contains("cuda:0 (simulated card) in bf16")
    );
}

#[test]
fn the_train_command_on_the_card_follows_the_cpu() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3), ("b", 3)]);
    workspace.model("start", &["a", "b"]);
    let options = "--init start --batch 2 --epochs 1 --val-fraction 0 --precision f32 --optimizer sgd --lr 1e-5";
    let train = |run: &str, device: &str| {
        simulator.command(&workspace, C2NET, &format!("train data --out {run} --device {device} {options}"))
    };
    let losses = ["cuda", "cpu"].map(|device| {
        finish(&mut train(device, device)).succeeds();
        let metrics = workspace.text(&format!("{device}/metrics.csv"));
        metrics
            .lines()
            .nth(1)
            .unwrap()
            .split(',')
            .skip(1)
            .take(9)
            .map(|cell| cell.parse().unwrap())
            .collect::<Vec<f32>>()
    });
    assert!(distance(&losses[0], &losses[1]) < 1e-3, "{losses:?}");
}

#[test]
fn cuda_never_falls_back() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = workspace_with_a_model();
    for (variable, value, device, phrase) in [
        ("SIMULATOR_CAPABILITY", "75", "cuda", "sm_80 or later"),
        ("SIMULATOR_DRIVER", "11080", "cuda", "12.0 is needed"),
        ("SIMULATOR_MEMORY", "5000000", "cuda", "out of memory on the GPU"),
        ("SIMULATOR_CAPABILITY", "90", "cuda:1", "there is no cuda:1"),
    ] {
        let run = finish(predict(simulator, &workspace, &format!("--device {device}")).env(variable, value))
            .fails(1, &[phrase]);
        assert!(run.stdout.is_empty());
    }
}

#[test]
fn a_broken_capture_is_tried_again_and_then_done_without() {
    let Some(simulator) = Simulator::get() else { return };
    for (broken, has_graphs) in [("2", true), ("1000", false)] {
        let workspace = Workspace::new();
        let mut command = simulator.command(&workspace, BENCH, "check linear --groups tiny");
        finish(command.env("SIMULATOR_BREAK_CAPTURES", broken)).succeeds();
        assert!(logged(&workspace, "broken capture") >= 2);
        assert_eq!(logged(&workspace, "graph") > 0, has_graphs);
    }
}

/// The stem's result overflows f16 and is infinite, and the next layer's sums are then NaN.
#[test]
fn an_overflow_in_f16_is_an_error_on_every_path() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = workspace_with_a_model();
    let model = workspace.model("model", &["a", "b"]);
    let norm = model.parameters().iter().find(|parameter| parameter.name().starts_with("backbone.bn1.weight")).unwrap();
    let mut affine = norm.state.to_vec::<f32>().unwrap();
    affine[64] = 1e5;
    norm.state.write(&affine).unwrap();
    model.save(&workspace.path("model")).unwrap();
    finish(&mut predict(simulator, &workspace, "--device cpu")).succeeds();
    for (options, variable, value, kernel) in [
        ("", "SIMULATOR_REFUSE", "", "c2net::latency_conv::f16"),
        ("", "SIMULATOR_REFUSE", "latency_conv", "c2net::hopper_conv::f16"),
        ("--convolutions cudnn", "SIMULATOR_REFUSE", "", "c2net::conv::f16x8::epilogue"),
        ("--convolutions cudnn", "SIMULATOR_STRICT_NAN", "1", "cudnn"),
    ] {
        workspace.forget_the_card();
        let arguments = format!("predict model data/a --device cuda --precision f16 {options}");
        finish(simulator.command(&workspace, C2NET, &arguments).env(variable, value)).fails(1, &["not finite"]);
        assert!(logged(&workspace, &format!("run {kernel}")) > 10, "{kernel}");
    }
    // An engine that promises to keep NaN is still fused.
    assert_eq!(logged(&workspace, "run c2net::conv::f16x8::epilogue"), 0);
}
