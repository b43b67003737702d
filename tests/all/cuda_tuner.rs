//! The tuner through the simulator: what it passes over, what it times, and what it remembers. No time here is real.

use crate::simulator::{Simulator, logged};
use crate::support::{BENCH, C2NET, Finished, Workspace, finish};
use c2net::inference::probe::distance;

/// The first tile that the small model is given after its stem.
const TILE: &str = "latency_conv::f16_2x4x1x3x3x2";
const PREDICT: &str = "predict model data/a/0.png --format jsonl --logits";

struct Station {
    simulator: &'static Simulator,
    workspace: Workspace,
}

impl Station {
    fn new() -> Option<Self> {
        let simulator = Simulator::get()?;
        let workspace = Workspace::new();
        workspace.ships("data", &[("a", 1)]);
        workspace.model("model", &["a", "b"]);
        Some(Self { simulator, workspace })
    }

    /// The log then holds only this run.
    fn run(&self, program: &str, arguments: &str, settings: &[(&str, &str)]) -> Finished {
        self.workspace.write("simulator.log", "");
        finish(self.simulator.command(&self.workspace, program, arguments).envs(settings.iter().copied()))
    }

    fn predict(&self, options: &str, settings: &[(&str, &str)]) -> Finished {
        self.run(C2NET, &format!("{PREDICT} --device cuda --precision f16 {options}"), settings)
    }

    /// What it said, once its answer is seen to be the CPU's.
    fn answers_rightly(&self, options: &str, settings: &[(&str, &str)]) -> String {
        let runs =
            [self.predict(options, settings).succeeds(), self.workspace.c2net(&format!("{PREDICT} --precision f32"))];
        let [found, expected] = runs
            .each_ref()
            .map(|run| serde_json::from_value::<Vec<f32>>(run.json_lines()[0]["logits"].clone()).unwrap());
        assert!(distance(&found, &expected) < 1e-2, "{found:?} is not {expected:?}");
        runs[0].stderr.clone()
    }

    fn ran(&self, kernel: &str) -> usize {
        logged(&self.workspace, &format!("run {kernel}"))
    }
}

#[test]
fn a_wrong_tile_is_passed_over_until_doctor_finds_it_right() {
    let Some(station) = Station::new() else { return };
    let said = station.answers_rightly("", &[("SIMULATOR_SKIP", TILE)]);
    assert!(said.starts_with(&format!("the tile {TILE} was passed over: it gave a wrong answer")), "{said}");
    assert_eq!(said.lines().count(), 1);
    assert!(station.answers_rightly("", &[]).contains("remembered") && station.ran(&format!("c2net::{TILE}")) == 0);
    assert!(!station.run(C2NET, "doctor", &[]).succeeds().stdout.contains("passed over"));
    // Nothing is checked again, so it runs only for its four layers.
    assert!(station.answers_rightly("", &[]).is_empty());
    assert_eq!(station.ran(&format!("c2net::{TILE}")), 4);
}

#[test]
fn cudnn_takes_over_from_a_kind_of_kernel_that_does_not_launch() {
    let Some(station) = Station::new() else { return };
    let said = station.answers_rightly("", &[("SIMULATOR_REFUSE", "convolve_and_pool,classify")]);
    assert!(
        said.contains("the tile stem::f16_7x8x8x1 was passed over: it did not launch") && said.contains("head::f16_1")
    );
    assert!(station.ran("cudnn") > 0 && station.ran("c2net::refine::f16x8::forward") == 1);
    // That failure did no harm, so it is not remembered.
    assert!(station.answers_rightly("", &[]).is_empty() && station.ran("cudnn") == 0);
}

#[test]
fn the_start_after_a_fault_or_a_crash_passes_that_tile_over() {
    for (variable, remembered) in [("SIMULATOR_FAULT_IN", "caused a fault"), ("SIMULATOR_CRASH", "never finished")] {
        let Some(station) = Station::new() else { return };
        let first = station.predict("", &[(variable, TILE)]);
        assert!(first.status != Some(0) && first.stdout.is_empty());
        assert!(
            first.status.is_none() || first.stderr.contains("the next start will pass it over"),
            "{}",
            first.stderr
        );
        let said = station.answers_rightly("", &[(variable, TILE)]);
        assert!(said.contains(TILE) && said.contains(remembered), "{said}");
    }
}

#[test]
fn another_card_times_ours_and_cudnns_once_and_keeps_the_winners() {
    let Some(station) = Station::new() else { return };
    let ampere = [("SIMULATOR_CAPABILITY", "80"), ("SIMULATOR_IDLE_WHEN_TIMED", "1")];
    let winner = |problem: &str| {
        let cache = station.workspace.text("cache/devices/plans.tsv");
        cache
            .lines()
            .rfind(|line| line.contains("Auto convolutions") && line.contains(problem))
            .unwrap()
            .split_once('\t')
            .unwrap()
            .1
            .to_owned()
    };
    // By the made-up clock a slow kernel takes ten ticks, cuDNN five and any other one.
    let slow = [&ampere[..], &[("SIMULATOR_SLOW", "f16_2x4x1x3x3x2,f16_2x1x1x9x1x16")]].concat();
    let arguments = format!("{PREDICT} --device cuda --precision f16");
    finish(station.simulator.command_without_libraries(&station.workspace, C2NET, &arguments).envs(slow.clone()))
        .succeeds();
    assert_eq!(winner("[1, 1, 1, 512] to 512 k3 s1 p1, relu"), "latency_conv::f16_2x1x1x8x9x2 (without cuDNN)");

    assert!(station.answers_rightly("", &slow).is_empty());
    assert_eq!(winner("[1, 1, 1, 512] to 512 k3 s1 p1, relu"), "latency_conv::f16_2x1x1x8x9x2");
    assert!(winner("[1, 8, 8, 64] to 64 k3 s1 p1, relu").starts_with("cuDNN"));
    // The second start runs each layer once, and so times and checks nothing.
    station.answers_rightly("", &ampere);
    assert_eq!([station.ran("cudnn"), station.ran("c2net::latency_conv"), station.ran("c2net::stem")], [5, 12, 1]);
    station.answers_rightly("--convolutions own", &ampere);
    assert_eq!(logged(&station.workspace, "cudnn"), 0);
}

#[test]
fn profile_and_kernels_name_the_tile_and_an_edited_one_is_compiled() {
    let Some(station) = Station::new() else { return };
    let small = "--device cuda --precision f16 --backbone resnet18 --size 32 --batch 1 --ceilings 1,1,1";
    let profile = station.run(BENCH, &format!("profile {small} --warmup 0 --duration 0"), &[]).succeeds();
    assert!(profile.stdout.contains(TILE), "{}", profile.stdout);
    let kernels = |options: &str, settings| {
        station.run(BENCH, &format!("kernels stem {small} --repeats 1 --flush 1 {options}"), settings)
    };
    assert!(kernels("", &[]).succeeds().stdout.contains("stem::f16_7x8x8x1"));

    let stem = include_str!("../../kernels/stem.cu");
    station.workspace.write("mine/stem.cu", stem.replace("float biases[64]", "float biases[1024]"));
    let shared_bytes = |options: &str| {
        let results = kernels(&format!("--format json {options}"), &[]).succeeds().stdout;
        serde_json::from_str::<serde_json::Value>(&results).unwrap()["kernels"][1]["kernels"][0]["shared_bytes"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(shared_bytes("--kernels mine"), shared_bytes("") + 4 * (1024 - 64));
    // Timing another tile in its place would mislead.
    station.workspace.write("mine/stem.cu", format!("{stem}\n"));
    kernels("--kernels mine", &[("SIMULATOR_SKIP", "convolve_and_pool")])
        .fails(1, &["is unfit: it gave a wrong answer"]);
    station.workspace.write("mine/stem.cu", stem.replace("let_next_start();", "let_next_start()"));
    kernels("--kernels mine", &[]).fails(1, &["stem.cu("]);
}
