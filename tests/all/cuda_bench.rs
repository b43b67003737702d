//! What makes the CUDA path fast, counted through the simulator, and `c2net-bench` on it. No time here is real.

use crate::simulator::{Simulator, logged, timed_region};
use crate::support::{BENCH, C2NET, Workspace, finish};
use c2net::engine::device::cuda::images::SOURCES;
use serde_json::Value;
use std::collections::HashSet;

const TINY: &str = "--device cuda --backbone resnet18 --size 32 --warmup 0 --duration 0 --format json";
const CEILINGS: &str = "--ceilings 1,1,1";

fn driver_calls(workspace: &Workspace) -> Vec<String> {
    timed_region(workspace).into_iter().filter(|line| !line.starts_with("run ")).collect()
}

#[test]
fn an_inference_is_one_graph_launch_one_synchronisation_and_no_allocation() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let run = finish(&mut simulator.command(&workspace, BENCH, &format!("run {TINY}"))).succeeds();
    // The upload is the graph's own first kernel, which the simulator sees reading one chip across the bus.
    assert_eq!(driver_calls(&workspace), ["graph", "upload 3072", "synchronise"].repeat(3));
    let row = &serde_json::from_str::<Value>(&run.stdout).unwrap()[0];
    assert!(
        row["graph"] == true
            && row["hardware"]["gpu"] == "simulated card"
            && row["overlapped_images_per_second"].is_f64()
    );

    // The two transfers, the stem, two launches for each block, and two for the head.
    let ran = timed_region(&workspace).into_iter().filter(|line| line.starts_with("run "));
    assert_eq!(ran.count(), 3 * (2 + 1 + 16 + 2));
    assert!(logged(&workspace, "cudnn") == 0 && row["versions"]["cudnn"].is_null());
}

#[test]
fn a_training_step_is_one_graph_launch_and_one_synchronisation_too() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    finish(&mut simulator.command(&workspace, BENCH, &format!("run --train {TINY}"))).succeeds();
    let mut calls = driver_calls(&workspace);
    calls.retain(|call| !call.starts_with("upload "));
    assert_eq!(calls, ["graph", "synchronise"].repeat(3));
    let count = |event: &str| timed_region(&workspace).iter().filter(|line| line.starts_with(event)).count();
    assert_eq!([count("graph"), count("synchronise"), count("run c2net::optimizer::f32x1::adamw")], [3, 3, 3]);
}

#[test]
fn a_step_of_resnet50_keeps_to_its_launches_and_bytes() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let arguments =
        format!("profile --train --batch 16 --device cuda --warmup 0 --duration 0 --format json {CEILINGS}");
    let run = finish(simulator.command(&workspace, BENCH, &arguments).env("SIMULATOR_IDLE", "1")).succeeds();
    let profile: Value = serde_json::from_str(&run.stdout).unwrap();
    let steps = profile["steps"].as_array().unwrap();
    let launches: usize = steps.iter().map(|step| step["kernels"].as_array().unwrap().len()).sum();
    let bytes: u64 = steps.iter().map(|step| step["bytes"].as_u64().unwrap()).sum();
    assert!(launches <= 450 && bytes <= 11_800_000_000, "{launches} launches move {bytes} bytes");
}

/// The bytes of each upload that kernels made, in the timed region or in the whole log.
fn uploads(lines: &[String]) -> Vec<usize> {
    lines.iter().filter_map(|line| line.strip_prefix("upload ")?.parse().ok()).collect()
}

#[test]
fn boxes_of_any_size_go_up_once_and_are_cropped_on_the_card() {
    let Some(simulator) = Simulator::get() else { return };
    let table_row = 96;
    // One box outgrows the session's room for uploads. Four that cover each other are uploaded as one.
    for (frames, bytes) in [
        ("--frames 1920x1080 --box-size 800x480", 3 * 800 * 480 + table_row),
        ("--frames 1600x1400 --box-size 1600x1400 --pixel-format rgba8", 4 * 1600 * 1400 + table_row),
        ("--frames 640x480 --box-size 640x480 --boxes 4 --pixel-format nv12", 640 * 720 + 4 * table_row),
    ] {
        let workspace = Workspace::new();
        let run = finish(&mut simulator.command(&workspace, BENCH, &format!("run {TINY} {frames}"))).succeeds();
        let timed = timed_region(&workspace);
        assert_eq!(uploads(&timed), [bytes; 3]);
        assert_eq!(driver_calls(&workspace).iter().filter(|call| !call.starts_with("upload ")).count(), 2 * 3);
        assert_eq!(timed.iter().filter(|line| line.contains("crop::f32x1::letterbox")).count(), 3);
        let rows: Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!([&rows[0]["input"], &rows[1]["input"]], ["host frame", "device frame"]);
    }
}

#[test]
fn tta_uploads_each_chip_once_and_answers_as_the_cpu_does() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3)]);
    workspace.write("data/a/1.png", "not a picture");
    workspace.model("model", &["a", "b"]);
    let [on_card, on_cpu] = ["cuda --precision f16", "cpu --precision f32"].map(|device| {
        let arguments = format!(
            "predict model data/a/0.png data/a/1.png data/a/2.png --tta --logits --format jsonl --device {device}"
        );
        let lines = finish(&mut simulator.command(&workspace, C2NET, &arguments)).fails(1, &["1.png"]).json_lines();
        serde_json::from_value::<[[f32; 2]; 2]>([lines[0]["logits"].clone(), lines[2]["logits"].clone()].into())
            .unwrap()
    });
    assert!(
        c2net::inference::probe::distance(on_card.as_flattened(), on_cpu.as_flattened()) < 5e-3
            && on_cpu[0] != on_cpu[1]
    );
    let log: Vec<String> = workspace.text("simulator.log").lines().map(String::from).collect();
    assert_eq!(uploads(&log).iter().sum::<usize>(), 2 * 3 * 32 * 32);
}

#[test]
fn a_warmed_session_on_the_card_allocates_nothing() {
    let Some(simulator) = Simulator::get() else { return };
    // Cargo builds that test's executable beside this one.
    let folder = std::env::current_exe().unwrap().with_file_name("");
    let programs = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_it =
        |path: &std::path::PathBuf| path.extension().is_none() && path.to_string_lossy().contains("/no_allocation-");
    let Some(program) = programs.filter(is_it).max_by_key(|path| path.metadata().unwrap().modified().unwrap()) else {
        return crate::support::skipped("allocations on the card: tests/no_allocation.rs has not been built");
    };
    let workspace = Workspace::new();
    finish(simulator.command(&workspace, program.to_str().unwrap(), "--nocapture").env("TEST_ON_THE_CARD", "1"))
        .succeeds();
    assert!(logged(&workspace, "graph") > 10);
}

#[test]
fn without_graphs_each_layer_is_a_named_range() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    finish(&mut simulator.command(&workspace, BENCH, &format!("run --no-graph --no-transfers {TINY}"))).succeeds();
    let calls = driver_calls(&workspace);
    assert!(calls.windows(3).any(|calls| calls == ["range backbone.layer2.0.conv2", "launch", "range end"]));
    assert!(!calls.iter().any(|call| call == "graph" || call.contains("load")));
}

#[test]
fn engines_are_timed_once_and_the_winner_is_remembered() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let check_with = |knob: &str| {
        finish(simulator.command(&workspace, BENCH, "check twice --groups ops --tune").env("SIMULATOR_RIVAL", knob))
            .succeeds()
    };
    let check = || check_with("1");
    let losers = || logged(&workspace, "run cudnn 3") + logged(&workspace, "run cudnn 4");
    check();
    let lost = losers();
    let won = logged(&workspace, "run cudnn 5");
    let plans = workspace.text("cache/devices/plans.tsv");
    assert!(
        lost > 0
            && plans.lines().count() == 18
            && plans.lines().all(|line| line.starts_with("simulated card, cuDNN 9.") && line.ends_with("\t5 2=1"))
    );
    workspace.write("cache/devices/plans.tsv", format!("damaged\n{plans}"));
    check();
    assert_eq!((losers(), logged(&workspace, "run cudnn 5")), (lost, won + 18));
    // The same engine with another knob is not the winner.
    check_with("2");
    assert_eq!(losers(), 2 * lost);
}

#[test]
fn auto_is_f16_for_inference_on_jetson_orin() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 1)]);
    workspace.model("model", &["a", "b"]);
    for (capability, precision) in [("87", "precision: f16"), ("90", "precision: bf16")] {
        let run = finish(
            simulator
                .command(&workspace, C2NET, "predict model data/a/0.png --device cuda")
                .env("SIMULATOR_IDLE_WHEN_TIMED", "1")
                .env("SIMULATOR_CAPABILITY", capability),
        );
        assert_eq!(run.succeeds().stderr.trim(), precision);
    }
}

#[test]
fn a_profile_names_each_steps_kernels_and_is_timed_inside_a_graph() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let run =
        finish(&mut simulator.command(&workspace, BENCH, &format!("profile {TINY} {CEILINGS} --convolutions cudnn")))
            .succeeds();
    assert_eq!(driver_calls(&workspace), ["graph", "synchronise"].repeat(3));
    let steps = serde_json::from_str::<Value>(&run.stdout).unwrap()["steps"].as_array().unwrap().clone();
    let step = |layer: &str| steps.iter().find(|step| step["layer"] == layer).unwrap();
    assert_eq!(step("attend+reduce")["kernels"][0]["name"], "cuDNN engine 3, fused, tensor cores");
    let kernel = &step("head")["kernels"][0];
    assert_eq!(kernel["name"], "c2net::head::bf16_1::classify");
    assert!(
        kernel["registers"].as_u64() > Some(8)
            && kernel["shared_bytes"].as_u64() > Some(0)
            && kernel["spill_bytes"] == 0
    );
    // The simulator's clock gives a kernel one tick and a convolution five, which shows that each step got its own.
    assert_eq!(
        ["head", "attend+reduce"].map(|layer| step(layer)["microseconds"].as_f64().unwrap().round()),
        [1.0, 5.0]
    );
}

#[test]
fn edited_kernels_are_compiled_and_bring_their_own_block_size() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    for (name, text) in SOURCES.iter().filter(|source| source.0.ends_with(".cu")) {
        let resized = ["128", "256", "512"]
            .iter()
            .fold(text.to_string(), |text, size| text.replace(&format!("KERNEL({size})"), "KERNEL(96)"));
        workspace.write(&format!("mine/{name}"), resized);
    }
    finish(&mut simulator.command(&workspace, BENCH, "check --groups ops --kernels mine")).succeeds();
    let log = workspace.text("simulator.log");
    // A tile's numbers fix its block size.
    let launches = log.lines().filter(|line| line.starts_with("run c2net") && !line.contains("hopper_conv"));
    let sizes: HashSet<&str> = launches.filter_map(|line| line.split(' ').nth(2)).collect();
    assert_eq!(sizes, ["96"].into());

    let kernels = || {
        let arguments = format!(
            "kernels maxpool --precision f32 --device cuda --kernels mine --batch 1 --size 32 --repeats 1 --flush 1 --format json {CEILINGS}"
        );
        finish(&mut simulator.command(&workspace, BENCH, &arguments))
    };
    assert_eq!(
        serde_json::from_str::<Value>(&kernels().succeeds().stdout).unwrap()["kernels"][0]["kernels"][0]["threads"],
        96
    );
    let pool = workspace.text("mine/pool.cu");
    for (from, to, phrase) in [
        ("KERNEL(96)", "KERNEL(100)", "in whole warps"),
        ("Floats<V> best;", "Floats<V> best", "pool.cu("),
        ("int batch,", "float batch,", "was given"),
    ] {
        workspace.write("mine/pool.cu", pool.replace(from, to));
        kernels().fails(1, &[phrase]);
    }
    workspace.write("mine/pools.cu", pool);
    kernels().fails(1, &["pools.cu: replaces no file"]);
}

#[test]
fn a_wrong_kernel_is_not_timed() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let arguments =
        format!("kernels normpool --device cuda --batch 1 --size 32 --repeats 1 --flush 1 --format json {CEILINGS}");
    let run = finish(simulator.command(&workspace, BENCH, &arguments).env("SIMULATOR_SKIP", "::backward"))
        .fails(1, &["FAILED resnet50 NormPoolGrad"]);
    let results: Value = serde_json::from_str(&run.stdout).unwrap();
    assert!(
        results["kernels"].as_array().unwrap().iter().all(|step| step["op"].as_str().unwrap().ends_with("NormPool"))
            && results["failures"].as_array().unwrap().len() == 1
    );
}
