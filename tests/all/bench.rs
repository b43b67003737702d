//! `c2net-bench` on the CPU. These tests look at what it reports, never at how fast anything is.

use crate::support::{BENCH, Finished, Workspace, finish};
use serde_json::{Value, json};

const TINY: &str = "--backbone resnet18 --size 32 --warmup 0 --duration 0";

fn bench(workspace: &Workspace, arguments: &str) -> Finished {
    finish(&mut workspace.command(BENCH, &format!("{arguments} --device cpu")))
}

fn parsed(run: Finished) -> Value {
    serde_json::from_str(&run.succeeds().stdout).unwrap()
}

#[test]
fn run_sweeps_and_says_what_it_ran_on() {
    let run =
        bench(&Workspace::new(), &format!("run {TINY} --batch 1,3 --precision f32,bf16 --sessions 1,2 --format json"));
    assert!(run.stderr.contains("warning: ") && run.stderr.contains("only 3 batches"));
    let rows = parsed(run).as_array().unwrap().clone();
    let swept: Vec<String> = rows
        .iter()
        .map(|row| format!("{}{}{}", row["sessions"], row["precision"].as_str().unwrap(), row["batch"]))
        .collect();
    assert_eq!(swept.join(" "), "1f321 1f323 1bf161 1bf163 2f321 2f323 2bf161 2bf163");
    for row in &rows {
        let latency = ["p50", "p90", "p99", "max"].map(|key| row["latency_ms"][key].as_f64().unwrap());
        assert!(latency[0] > 0.0 && latency.is_sorted());
        assert!(
            ["images_per_second", "upload_ms", "enqueue_ms", "compute_ms", "download_ms"]
                .iter()
                .all(|&key| row[key].as_f64() > Some(0.0))
        );
        assert!(
            row["hardware"]["cpu"].is_string() && row["versions"]["c2net"].is_string() && row["commit"].is_string()
        );
    }
    let memory = |row: usize| rows[row]["peak_memory_bytes"].as_u64().unwrap();
    assert!(memory(0) < memory(1) && memory(2) < memory(0) && memory(4) > memory(0) * 19 / 10);
}

#[test]
fn run_starts_from_files_keeps_to_a_rate_and_writes_csv() {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3)]);
    let run =
        bench(&workspace, &format!("run {TINY} --train --batch 2 --images data --rate 4 --format csv")).succeeds();
    let row: std::collections::HashMap<String, String> =
        csv::Reader::from_reader(run.stdout.as_bytes()).deserialize().next().unwrap().unwrap();
    assert_eq!(
        [&row["work"], &row["input"], &row["arrival_rate"], &row["hardware.gpu"]],
        ["training", "files", "4.0", ""]
    );
    assert!(row["images_per_second"].parse::<f64>().unwrap() <= 8.0 && row.contains_key("latency_ms.p99"));
    workspace.write("data/a/1.png", "not a picture");
    bench(&workspace, &format!("run {TINY} --images data")).fails(1, &["data/a/1.png"]);
}

#[test]
fn run_times_frames_through_the_library_and_sweeps_threads_and_instruction_sets() {
    let workspace = Workspace::new();
    let options = "--frames 200x100 --boxes 1,3 --threads 1,2 --isa portable,avx512-emulated --format json";
    let rows = parsed(bench(&workspace, &format!("run {TINY} {options}"))).as_array().unwrap().clone();
    assert_eq!(rows.len(), 8);
    assert_eq!([&rows[5]["device"], &rows[5]["input"]], ["cpu (avx512-emulated, 1 thread)", "host frame"]);
    assert!(rows[5]["batch"] == 3 && rows[5]["network_ms"].as_f64() > Some(0.0));
    assert_eq!(rows[5]["frame"], "50x25 boxes of a 200x100 Rgb8 frame");
    bench(&workspace, &format!("run {TINY} --frames 20x10 --box-size 30x5")).fails(2, &["does not fit"]);
    bench(&workspace, "profile --threads 1,2").fails(2, &["one --threads"]);

    workspace.ships("data", &[("a", 3)]);
    let row = &parsed(bench(&workspace, &format!("run {TINY} --images data --batch 2 --format json")))[0];
    assert!(row["decode_ms"].as_f64() > Some(0.0) && row["images_per_second"] == row["overlapped_images_per_second"]);
}

#[test]
fn a_profiles_table_opens_with_the_ops_fits_120_columns_and_names_each_method() {
    let table = |options: &str| {
        let arguments = format!(
            "profile --backbone resnet18 --size 64 --warmup 0 --duration 0 --ceilings 1,1,1 --precision f32 {options}"
        );
        let text = bench(&Workspace::new(), &arguments).succeeds().stdout;
        let tables: Vec<&str> = text.split("\n\n").collect();
        assert!(tables[0].starts_with("op ") && tables[1].lines().all(|line| line.chars().count() <= 120), "{text}");
        tables[1].lines().skip(1).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!([table("").len(), table("--top 3").len()], [10, 3]);
    let all = table("--all");
    assert!(all[0].contains("7×7/2 +relu +pool") && all[0].contains("direct"), "{all:?}");
    assert!(all.iter().any(|line| line.contains("3×3 +add +relu") && line.contains("Winograd F(4, 3)")));
    assert!(table("--sort flops --top 1")[0].starts_with("conv1"));
    assert!(table("--train --all").len() > 100);
}

#[test]
fn a_baseline_fails_only_on_a_regression() {
    let workspace = Workspace::new();
    let rows = parsed(bench(&workspace, &format!("run {TINY} --format json")));
    let against = |p50: f64, images_per_second: f64, batch: usize| {
        let mut rows = rows.clone();
        rows[0]["latency_ms"]["p50"] = json!(p50);
        rows[0]["images_per_second"] = json!(images_per_second);
        rows[0]["batch"] = json!(batch);
        workspace.write("before.json", format!("\u{feff}{rows}\r\n"));
        bench(&workspace, &format!("run {TINY} --baseline before.json"))
    };
    assert!(against(1e9, 1e-9, 1).succeeds().stderr.contains("p50 ×0.000"));
    assert!(against(1e-9, 1e-9, 1).fails(1, &["REGRESSION", "1 of 1 rows"]).stdout.contains("resnet18 at 32"));
    against(1e9, 1e9, 1).fails(1, &["REGRESSION"]);
    against(1e9, 1e-9, 2).fails(1, &["before.json: has no row with the same"]);
    workspace.write("before.json", "device,batch\n");
    assert!(
        bench(&workspace, "run --baseline before.json").fails(1, &["before.json: is not the output"]).stdout.is_empty()
    );
}

#[test]
fn a_profile_counts_resnet50_and_its_trace_has_an_event_for_each_step() {
    let workspace = Workspace::new();
    let profile = parsed(bench(
        &workspace,
        "profile --precision f32 --warmup 0 --duration 0 --format json --trace trace.json --report page.html",
    ));
    let steps = profile["steps"].as_array().unwrap();
    let total = |key: &str| steps.iter().map(|step| step[key].as_f64().unwrap()).sum::<f64>();
    // ResNet-50 has 4.087 G multiply-adds before its classifier, and the head's projection 49 × 2048 × 272.
    assert!((total("flops") / (2.0 * (4.087e9 + 27.3e6)) - 1.0).abs() < 2e-3, "{}", total("flops"));
    assert!((total("microseconds") / profile["microseconds"].as_f64().unwrap() - 1.0).abs() < 1e-9);
    assert_eq!([&steps[0]["layer"], &steps[0]["shape"]], ["backbone.conv1", "u8[1×224×224×3] → f32[1×56×56×64]"]);
    assert!(["f32_gflops", "gigabytes_per_second"].iter().all(|&key| profile["ceilings"][key].as_f64() > Some(0.0)));

    let trace: Value = serde_json::from_slice(&workspace.read("trace.json")).unwrap();
    let events: Vec<&Value> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "step").collect();
    assert!(
        events.len() == steps.len()
            && events.iter().zip(steps).all(|(event, step)| event["dur"] == step["microseconds"])
    );
    assert_eq!(workspace.text("page.html").matches("<circle").count(), steps.len());
}

#[test]
fn a_training_profile_names_every_step() {
    for (work, first, last) in [("--train", "input", "optimizer"), ("--head-only", "input", "attend+reduce backward")] {
        let profile =
            parsed(bench(&Workspace::new(), &format!("profile {work} {TINY} --ceilings 1,1,1 --format json")));
        let layers: Vec<&str> =
            profile["steps"].as_array().unwrap().iter().map(|step| step["layer"].as_str().unwrap()).collect();
        assert!(layers.iter().all(|layer| !layer.is_empty()) && layers.contains(&"loss.region_dec backward"));
        assert_eq!([layers[0], layers[layers.len() - 1]], [first, last]);
    }
    bench(&Workspace::new(), "profile --batch 1,2").fails(2, &["one backbone, size and batch"]);
}

#[test]
fn kernels_checks_and_times_ops_and_every_fusion() {
    let workspace = Workspace::new();
    let options = "--backbone resnet18 --size 32 --batch 1 --repeats 1 --flush 1 --ceilings 1,1,1";
    let results = parsed(bench(&workspace, &format!("kernels {options} --format json")));
    for op in ["PackedConv", "FilterGrad", "BatchNormGrad", "Refine", "FrmGrad", "RegionPool", "PairLoss", "Update"] {
        assert!(results["kernels"].as_array().unwrap().iter().any(|step| step["op"] == op), "{op}");
    }
    assert_eq!((results["fusions"].as_array().unwrap().len(), &results["failures"]), (4, &json!([])));
    let table = bench(&workspace, &format!("kernels conv {options}")).succeeds().stdout;
    assert!(table.contains("PackedConv 3×3/2") && table.contains("PackedConv 1×1/2") && !table.contains("registers"));
    bench(&workspace, "kernels nonsense").fails(2, &["no op or fusion"]);
    workspace.write("mine/pool.cu", "");
    bench(&workspace, "kernels --kernels mine").fails(2, &["needs a CUDA device"]);
}

#[test]
fn a_network_takes_the_same_memory_from_a_file_as_with_random_weights() {
    let workspace = Workspace::new();
    let classes: Vec<String> = (0..23).map(|class| class.to_string()).collect();
    workspace.model("model", &classes.iter().map(String::as_str).collect::<Vec<_>>());
    let memory = |options: &str| {
        let run = bench(&workspace, &format!("run {options} --batch 1 --warmup 0 --duration 0 --format json"));
        parsed(run)[0]["peak_memory_bytes"].as_u64().unwrap()
    };
    assert_eq!(memory("model"), memory("--backbone resnet18 --size 32"));
}
