//! int8: exact sums on every instruction set, `c2net quantize`, and its files.

use crate::model_files::edited;
use crate::simulator::Simulator;
use crate::support::{C2NET, Workspace, finish, seeded};
use c2net::check::small_cases;
use c2net::engine::device::cpu::Isa;
use c2net::engine::ops::conv::quantized::{
    Quantization, QuantizedLayer, QuantizedTensor, finest_scale, is_exact, level,
};
use c2net::engine::{DType, Device, Program, Spec, Tape};
use c2net::inference::probe::{self, distance};
use c2net::models::{Architecture, Backbone, Classifier, Precision};
use proptest::prelude::*;
use serde_json::json;
use sha2::{Digest, Sha256};

fn every_cpu() -> Vec<Device> {
    Isa::ALL.into_iter().filter_map(|isa| Device::cpu_with(2, isa).ok()).collect()
}

#[test]
fn every_instruction_set_gives_the_same_bytes() {
    let devices = every_cpu();
    let mut checked = 0;
    for case in small_cases(false).iter().filter(|case| case.name.contains("int8")) {
        let expected = case.results(&devices[0]).unwrap();
        assert!(devices.iter().all(|device| case.results(device).unwrap() == expected), "{}", case.name);
        checked += 1;
    }
    assert!(checked >= 16 && devices.len() >= 2);
}

/// One 1×1 filter on 255 in every channel, in scales of 1000 around 128.
fn brightest_response(device: &Device, levels: [f32; 8]) -> u8 {
    let mut tape = Tape::new();
    let x = QuantizedTensor {
        tensor: tape.input(Spec::new(DType::U8, &[1, 1, 1, 8])),
        quantization: Quantization { scale: 1.0, signed: false },
    };
    let [filter, scales, affine, running] =
        [&[1, 1, 1, 8][..], &[1], &[2, 1], &[2, 1]].map(|shape| tape.input(Spec::f32(shape)));
    let layer = QuantizedLayer { filter, scales, norm: [affine, running], stride: 1, padding: 0 };
    let y = tape.quantized_conv(x, &layer, None, Quantization { scale: 1000.0, signed: true }).unwrap().tensor;
    tape.output(y);
    let mut program = Program::new(device, tape).unwrap();
    let mut byte = [0];
    program.write(x.tensor, &[255_u8; 8]).unwrap();
    for (tensor, values) in [(filter, &levels[..]), (scales, &[1.0]), (affine, &[1.0, 0.0]), (running, &[0.0, 1.0])] {
        program.write(tensor, values).unwrap();
    }
    program.run().and_then(|()| program.read(y, &mut byte)).unwrap();
    byte[0]
}

#[test]
fn the_fullest_sums_that_are_allowed_do_not_saturate() {
    for levels in [[32; 8], [-32; 8], [127, 1, 0, 0, 0, 0, 1, 127], [127, -127, 64, 64, 1, -1, -127, 0]] {
        assert!(is_exact(&levels));
        let expected = (128.0 + 0.255 * levels.map(f32::from).iter().sum::<f32>()).round() as u8;
        for device in every_cpu() {
            assert_eq!(brightest_response(&device, levels.map(f32::from)), expected, "{levels:?} on {device}");
        }
    }
    assert!(!is_exact(&[33, 32, 0, 0, 32, 32, 0, 0]) && !is_exact(&[0, 0, -127, 0, 0, 0, 0, -2]));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_filter_at_its_step_is_exact_and_keeps_five_bits(weights in prop::collection::vec(prop_oneof![-1.0..1.0_f32, Just(0.7), Just(0.0)], 16), power in -40..20) {
        let weights: Vec<f32> = weights.iter().map(|weight| weight * 2.0_f32.powi(power)).collect();
        let scale = finest_scale(&weights);
let largest = weights.iter().fold(1e-18, |largest, weight| weight.abs().max(largest));
        let levels: Vec<i8> = weights.iter().map(|&weight| level(weight, scale)).collect();
        prop_assert!(is_exact(&levels) && scale < largest / 31.0);
        prop_assert!(weights.iter().zip(levels).all(|(weight, level)| (weight - scale * f32::from(level)).abs() <= 0.501 * scale));
    }
}

fn logits(workspace: &Workspace, arguments: &str) -> (Vec<f32>, String) {
    let answered = workspace.c2net(&format!("predict {arguments} data/test --format jsonl --logits")).succeeds();
    let rows = answered.json_lines().into_iter().flat_map(|answer| answer["logits"].as_array().unwrap().clone());
    (rows.map(|logit| logit.as_f64().unwrap() as f32).collect(), answered.stderr)
}

fn with_quantized_model() -> Workspace {
    let workspace = Workspace::new();
    workspace.model("model", &["a", "b"]);
    workspace.ships("data/train", &[("a", 4), ("b", 4)]);
    workspace.ships("data/test", &[("a", 2), ("b", 1)]);
    let made = workspace.c2net("quantize model data --out small").succeeds();
    assert!(made.stderr.contains("8 images of data/train") && made.stdout.contains("of the 3 answers on data/test"));
    assert!(made.stdout.contains("\nf32 ") && made.stdout.contains("\nint8 "));
    workspace
}

#[test]
fn a_quantized_model_is_small_and_near_and_auto_never_quantizes() {
    let workspace = with_quantized_model();
    assert!(3 * workspace.read("small").len() < workspace.read("model").len());
    let [float, int8, widened] = ["model", "small", "small --precision f32"].map(|model| logits(&workspace, model));
    assert!(!float.1.contains("int8") && int8.1.contains("precision: int8"));
    assert!(distance(&int8.0, &float.0) < 0.1 && distance(&widened.0, &float.0) < 0.1 && int8.0 != widened.0);
    assert_eq!(logits(&workspace, "small --threads 1").0, int8.0);

    workspace.c2net("predict model data/test --precision int8").fails(2, &["c2net quantize"]);
    workspace.c2net("train data --out run --precision int8").fails(2, &["int8 is for inference"]);
    workspace.c2net("quantize small data --out again").fails(1, &["small: is already int8"]);
    workspace.c2net("quantize model data --out model").fails(1, &["model: already exists"]);
    workspace.c2net("train data --out run --init small --epochs 1 --val-fraction 0").succeeds();
}

#[test]
fn a_file_that_could_saturate_or_lacks_a_step_is_refused() {
    let workspace = with_quantized_model();
    let filter = "backbone.layer2.0.conv1.weight";
    let good = workspace.read("small");
    let scales = format!("{filter}_step");
    for (bytes, cause) in [
        (edited(&good, |tensors, _| tensors.get_mut(filter).unwrap().2.fill(100)), "could saturate"),
        (edited(&good, |tensors, _| tensors.get_mut(&scales).unwrap().2.fill(0)), "must be above zero"),
        (edited(&good, |tensors, _| drop(tensors.remove(&scales))), "lacks the tensor"),
        (
            edited(&good, |_, about| about["activation_steps"]["backbone.maxpool"] = json!(-1)),
            "needs an activation scale",
        ),
    ] {
        workspace.write("bad", bytes);
        workspace.c2net("predict bad data/test").fails(1, &["bad: ", cause]);
    }
}

#[test]
fn format_2_models_are_written_as_ever_and_survive_a_round_trip() {
    let workspace = Workspace::new();
    let cpu = Device::cpu(2).unwrap();
    probe::model(Architecture::numbered(2, Backbone::Resnet18, 32), &cpu, Precision::Int8)
        .unwrap()
        .save(&workspace.path("model"))
        .unwrap();
    // Calibration rounds differently on other processors.
    let bytes = edited(&workspace.read("model"), |_, about| {
        assert_eq!(about["format"], 2);
        about["activation_steps"].as_object_mut().unwrap().values_mut().for_each(|scale| *scale = json!(0.5));
    });
    // If this changes, so has the format: released files then need a migration.
    assert_eq!(
        format!("{:x}", Sha256::digest(&bytes)),
        "55a7ece014cb12d44816e2b97a0ba6f16ff1fc45654f3f02cb8f11a199d51f40"
    );
    workspace.write("model", &bytes);
    Classifier::open(&workspace.path("model"), &cpu).unwrap().save(&workspace.path("again")).unwrap();
    assert!(workspace.read("again") == bytes);
}

#[test]
fn on_cuda_an_int8_file_runs_in_int8() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = with_quantized_model();
    let arguments = "predict small data/test/b/0.png --device cuda --format jsonl --logits";
    let answered = finish(&mut simulator.command(&workspace, C2NET, arguments)).succeeds();
    assert!(answered.stderr.contains("precision: int8"));
    let found: Vec<f32> = serde_json::from_value(answered.json_lines()[0]["logits"].clone()).unwrap();
    let apart = distance(&found, &logits(&workspace, "small").0[4..]);
    // The stem is in f16 on a card, which moves some bytes by a scale.
    assert!(apart < 0.05, "{apart}");
    let with_cudnn = finish(&mut simulator.command(&workspace, C2NET, &format!("{arguments} --convolutions cudnn")));
    with_cudnn.fails(1, &["cuDNN's convolutions do not run it", "--precision f16"]);
}
