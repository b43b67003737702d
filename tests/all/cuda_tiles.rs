//! Our own convolutions through the simulator: which tiles a model gets, and that its answers are the CPU's.

use crate::simulator::{Simulator, logged, timed_region};
use crate::support::{BENCH, C2NET, H100, Workspace, finish, seeded};
use c2net::Precision;
use c2net::engine::device::cuda::tiles::{Form, Tile};
use c2net::engine::device::cuda::units::Unit;
use c2net::engine::device::cuda::{Convolutions, Limits};
use c2net::engine::ops::tiled::{Candidate, Problem, Tiled, group};
use c2net::engine::program::fuse;
use c2net::engine::{DType, Device, Spec, Tape};
use c2net::inference::probe::{self, distance, logit_tolerance};
use c2net::models::{Architecture, Backbone, Branch, Classifier};
use proptest::prelude::*;
use serde_json::Value;
use std::collections::HashMap;
use std::process::Command;

/// The whole numbers in a text, but for those that end a name.
fn numbers(text: &str) -> Vec<usize> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.parse().ok()).collect()
}

/// ResNet-50's layers, as the files of measurements name them.
fn measured_shapes(head_filters: usize) -> Vec<Vec<usize>> {
    let mut side = 56;
    let mut channels = 64;
    let mut shapes = vec![vec![side, 3, 64, 7, 2, 0, 1]];
    for (width, blocks) in [(64, 3), (128, 4), (256, 6), (512, 3)] {
        for block in 0..blocks {
            let stride = if block == 0 && width > 64 { 2 } else { 1 };
            shapes.push(vec![side, channels, width, 1, 1, 0, 1]);
            side /= stride;
            shapes.push(vec![side, width, width, 3, stride, 0, 1]);
            shapes.push(vec![side, width, 4 * width, 1, 1, if block == 0 { channels } else { 0 }, stride]);
            channels = 4 * width;
        }
    }
    shapes.push(vec![side, channels, head_filters, 1, 1, 0, 1]);
    shapes
}

/// The name, block size and grid of each launch that was measured in `file`.
fn measured_launches(file: &str, batch: usize) -> Vec<String> {
    let text = std::fs::read_to_string(format!("benches/results/kernels-h100/{file}.json")).unwrap();
    let results: Value = serde_json::from_str(&text).unwrap();
    let lines = results["best"].as_array().unwrap().iter().map(|line| numbers(line.as_str().unwrap()));
    let best: HashMap<Vec<usize>, Vec<usize>> = lines.map(|line| (line[..7].to_vec(), line[7..].to_vec())).collect();
    let is_hopper = file.starts_with("hopper");
    let launch = |shape: Vec<usize>| {
        let t = &best[&shape];
        let pixels = batch * shape[0] * shape[0];
        let filters = shape[2];
        let sizes = |count: usize| t[..count].iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        if shape[3] == 7 {
            let blocks = (batch * 56_usize.div_ceil(t[0]) * 56_usize.div_ceil(t[1])).min(132 * t[3]);
            format!("stem::f16_{}::convolve_and_pool {} {blocks}x1x1", sizes(4), 32 * t[2])
        } else if is_hopper {
            let tiles = pixels.div_ceil(64 * t[0] * (2 - t[2])) * filters / t[1];
            format!("hopper_conv::f16_{}::convolve 384 {}x1x1", sizes(5), tiles.min(132))
        } else {
            let grid = format!("{}x{}x1", filters / (8 * t[1] * t[2]), pixels.div_ceil(16 * t[0]));
            format!("latency_conv::f16_{}::convolve {} {grid}", sizes(6), 32 * t[2] * t[3])
        }
    };
    let mut launches: Vec<String> =
        measured_shapes(if is_hopper { 320 } else { 272 }).into_iter().map(launch).collect();
    launches.push(format!("head::f16_7::classify 512 {batch}x1x1"));
    launches
}

#[test]
fn resnet50_on_an_h100_gets_the_tiles_and_grids_that_were_measured() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    for (batch, file) in [(1, "latency-1"), (16, "hopper-16"), (256, "hopper-256")] {
        workspace.write("simulator.log", "");
        let arguments =
            format!("run --device cuda --precision f16 --batch {batch} --warmup 0 --duration 0 --no-transfers");
        // Only the small checks of the tiles are computed.
        let mut command = simulator.command(&workspace, BENCH, &arguments);
        finish(command.env("SIMULATOR_SKIP", "conv::,stem::,head::f16").env("SIMULATOR_SKIP_FROM", "48")).succeeds();
        let region = timed_region(&workspace);
        let ran: Vec<&str> = region.iter().filter_map(|line| line.strip_prefix("run c2net::")).collect();
        let launches: Vec<&str> = ran[..ran.len() / 3].iter().map(|line| line.trim_end_matches(" early")).collect();
        assert_eq!(launches, measured_launches(file, batch));
        assert!(launches.len() == 51 && logged(&workspace, "cudnn") == 0);
        let early = ran[..51].iter().filter(|line| line.ends_with(" early")).count();
        assert_eq!(early, if batch < 64 { 50 } else { 1 });
    }
    assert!(
        workspace.text("cache/devices/plans.tsv").lines().all(|line| line.contains("trial of")),
        "something was timed"
    );
}

/// Saves a model and its int8 form, with two pictures for them.
fn with_models(architecture: Architecture) -> Workspace {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 1), ("b", 1)]);
    for (name, precision) in [("float", Precision::F32), ("int8", Precision::Int8)] {
        probe::model(architecture.clone(), &Device::cpu(2).unwrap(), precision)
            .unwrap()
            .save(&workspace.path(name))
            .unwrap();
    }
    workspace
}

fn logits_and_novelty(command: &mut Command) -> (Vec<f32>, Vec<f32>, String) {
    let run = finish(command).succeeds();
    let lines = run.json_lines();
    let logits = lines.iter().flat_map(|line| serde_json::from_value::<Vec<f32>>(line["logits"].clone()).unwrap());
    (logits.collect(), lines.iter().map(|line| line["novelty"].as_f64().unwrap() as f32).collect(), run.stderr)
}

/// Each path is a precision, the kernels that do not launch, and one that must have run. `None` has cuDNN.
fn assert_agreement(architecture: Architecture, paths: &[(DType, Option<&str>, &str)]) {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = with_models(architecture);
    for &(dtype, refused, kernel) in paths {
        workspace.forget_the_card();
        let (model, on_cpu) = if dtype == DType::U8 { ("int8", "int8") } else { ("float", "f32") };
        let predict = format!("predict {model} data/a/0.png data/b/0.png --format jsonl --logits");
        let expected = logits_and_novelty(&mut workspace.c2net_command(&format!("{predict} --precision {on_cpu}")));
        let on_card = format!("{predict} --device cuda --precision {}", Precision::from(dtype));
        let found = logits_and_novelty(&mut match refused {
            Some(refused) => {
                let mut command = simulator.command_without_libraries(&workspace, C2NET, &on_card);
                command.env("SIMULATOR_REFUSE", refused);
                command
            }
            None => simulator.command(&workspace, C2NET, &format!("{on_card} --convolutions cudnn")),
        });
        // Both int8 sides round alike, except where the stem's f16 has moved a byte.
        let tolerance = if dtype == DType::U8 { 3e-2 } else { logit_tolerance(dtype) };
        let distances = [distance(&found.0, &expected.0), distance(&found.1, &expected.1)];
        assert!(distances.iter().all(|&distance| distance < tolerance), "{dtype} by {kernel}: {distances:?}");
        assert!(logged(&workspace, &format!("run {kernel}")) > 15, "{dtype} by {kernel}");
        assert_eq!(
            found.2.contains("was passed over: it did not launch"),
            refused.is_some_and(|name| !name.is_empty()),
            "{}",
            found.2
        );
    }
}

#[test]
fn bottleneck_blocks_agree_with_the_cpu_on_every_path() {
    assert_agreement(
        Architecture::numbered(5, Backbone::Resnet50, 40),
        &[
            (DType::F16, Some(""), "c2net::latency_conv::f16"),
            (DType::U8, Some(""), "c2net::latency_conv::u8"),
            (DType::Bf16, Some("latency_conv"), "c2net::hopper_conv::bf16"),
            (DType::U8, Some("latency_conv"), "c2net::hopper_conv::u8"),
            (DType::F16, None, "cudnn"),
        ],
    );
}

#[test]
fn basic_blocks_and_a_head_of_another_size_agree_with_the_cpu_on_every_path() {
    assert_agreement(
        Architecture::numbered(5, Backbone::Resnet18, 35).with(|model| model.heads = 3).with(|model| model.width = 4),
        &[
            (DType::Bf16, Some(""), "c2net::latency_conv::bf16"),
            (DType::U8, Some(""), "c2net::latency_conv::u8"),
            (DType::F16, Some("latency_conv"), "c2net::hopper_conv::f16"),
            (DType::F16, Some("latency_conv,hopper_conv,convolve_and_pool"), "c2net::direct_conv::f16"),
            (DType::Bf16, None, "cudnn"),
        ],
    );
}

fn problems(architecture: Architecture, dtype: DType, batch: usize) -> Vec<Problem> {
    let size = architecture.size;
    let cpu = Device::cpu(1).unwrap();
    let mut tape = Tape::new();
    let pixels = tape.input(Spec::new(DType::U8, &[batch, size, size, 3]));
    let mut model = Classifier::random(architecture, &cpu, 0).unwrap();
    if dtype == DType::U8 {
        let mut other = Tape::new();
        let views = other.input(Spec::f32(&[1, size, size, 3]));
        let steps = model.activations(&mut other, views).unwrap().into_iter().map(|activation| (activation.layer, 1.0));
        model = model.quantized(steps.collect()).unwrap();
    }
    let logits = model.infer_for(true, &mut tape, pixels, dtype, Branch::Main).unwrap().logits;
    tape.output(logits);
    fuse(&mut tape);
    group(&mut tape, true);
    let mut others = tape.nodes().iter().filter(|node| node.op_as::<Tiled>().is_none());
    assert!(others.all(|node| !format!("{:?}", node.op).contains("Conv")));
    tape.nodes().iter().filter_map(|node| Some(node.op_as::<Tiled>()?.problem)).collect()
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn every_convolution_of_every_resnet_has_a_tile_on_every_card(
        backbone in prop::sample::select(vec![Backbone::Resnet18, Backbone::Resnet34, Backbone::Resnet50, Backbone::Resnet101]),
        dtype in prop::sample::select(vec![DType::F16, DType::Bf16, DType::U8]),
        (size, batch, heads, width) in (32..=1024usize, 1..=1024usize, 1..=64usize, 1..=64usize),
    ) {
        let architecture = Architecture::numbered(23, backbone, size).with(|model| model.heads = heads).with(|model| model.width = width);
        for problem in problems(architecture, dtype, batch).iter().filter(|problem| !matches!(problem, Problem::Head(_))) {
            for limits in [H100, Limits { capability: 89, multiprocessors: 24, shared_bytes: 99 << 10 }] {
                let first = problem.candidates(limits, Convolutions::Own)[0];
                prop_assert!(matches!(first, Candidate::Tile(_)), "{problem} on sm_{}", limits.capability);
            }
        }
    }
}

#[test]
fn every_tile_fits_its_samples() {
    for tile in Tile::shipped() {
        let samples = Candidate::Tile(tile).samples(tile.element.dtype());
        assert!(samples.iter().all(|sample| sample.problem.fits(tile)), "{tile}");
    }
}

#[test]
fn the_simulator_catches_planted_faults() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    let first = |wanted: fn(Form) -> bool| Tile::shipped().into_iter().find(|tile| wanted(tile.form)).unwrap();
    let latency = first(|form| matches!(form, Form::Latency(_)));
    let hopper = first(|form| matches!(form, Form::Hopper(_)));
    let wait = "await_predecessors();";
    let faults: [(Tile, &[(&str, &str)]); 8] = [
        (latency, &[(wait, "")]),
        (latency, &[(wait, ""), ("Sum sums[MT]", "await_predecessors(); Sum sums[MT]")]),
        (hopper, &[(wait, "")]),
        (hopper, &[("wait_for(full + 8 * ring.stage, ring.parity);", "")]),
        (hopper, &[("wait_for(empty + 8 * ring.stage, ring.parity ^ 1);", "")]),
        (hopper, &[("wait_for_products<1>();", "wait_for_products<2>();")]),
        (hopper, &[("wait_for_products<0>();", "")]),
        (hopper, &[("DEPTH == 128 ? 1 : 2", "DEPTH == 128 ? 2 : 1")]),
    ];
    let check = |tile: Tile, edits: &[(&str, &str)]| {
        let planted = simulator.plant(&workspace, Unit::of_tile(tile), edits);
        finish(
            simulator
                .command(&workspace, BENCH, &format!("check {tile} --groups tiles"))
                .env("SIMULATOR_PLANTED", planted),
        )
    };
    check(hopper, &[]).succeeds();
    for (tile, edits) in faults {
        println!("{edits:?}: {}", check(tile, edits).fails(1, &["FAILED", &tile.to_string()]).stderr);
    }
}
