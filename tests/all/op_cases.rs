//! The case table on the CPU.

use crate::support::skipped;
use c2net::check::{Case, WholeModel, model_cases, small_cases, tape_cases};
use c2net::engine::device::cpu::Isa;
use c2net::engine::{DType, Device};
use c2net::models::{Architecture, Backbone, Precision};
use c2net::synth::{Preset, Stage, tapes};

fn assert_all_pass(cases: &[Case], device: &Device) {
    let failure = |case: &Case| {
        let verdict = case.check(device).unwrap();
        (!verdict.passed()).then(|| format!("{}: {}", case.name, verdict.detail))
    };
    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    assert!(!cases.is_empty() && failures.is_empty(), "on {device}:\n{}", failures.join("\n"));
}

fn small_cases_on(isa: Isa) {
    match Device::cpu_with(2, isa) {
        Ok(device) => assert_all_pass(&small_cases(false), &device),
        Err(error) => skipped(&format!("the op cases on {isa}: {error}")),
    }
}

#[test]
fn portable() {
    small_cases_on(Isa::Portable);
}

#[test]
fn avx2() {
    small_cases_on(Isa::Avx2);
}

#[test]
fn avx512() {
    small_cases_on(Isa::Avx512);
}

#[test]
fn avx2_vnni() {
    small_cases_on(Isa::Avx2Vnni);
}

#[test]
fn avx512_vnni() {
    small_cases_on(Isa::Avx512Vnni);
}

#[test]
fn avx512_bf16() {
    small_cases_on(Isa::Avx512Bf16);
}

#[test]
fn avx512_emulated() {
    small_cases_on(Isa::Avx512Emulated);
}

#[test]
fn every_shape_of_resnet50() {
    for dtype in [DType::F32, DType::Bf16, DType::U8] {
        let cases = model_cases(&Architecture::numbered(23, Backbone::Resnet50, 224), dtype, 1, false).unwrap();
        assert_all_pass(&cases, &Device::cpu(2).unwrap());
    }
}

#[test]
fn every_shape_of_resnet18_with_the_widest_tiles() {
    for dtype in [DType::F32, DType::Bf16, DType::U8] {
        let cases = model_cases(&Architecture::numbered(23, Backbone::Resnet18, 128), dtype, 4, false).unwrap();
        assert_all_pass(&cases, &Device::cpu_with(2, Isa::Avx512Emulated).unwrap());
    }
}

#[test]
fn every_shape_of_the_small_synthetic_stages() {
    for stage in Stage::ALL {
        let cases = tape_cases(stage.name(), tapes(stage, Preset::Small, DType::F32, Some(1)).unwrap());
        assert_all_pass(&cases, &Device::cpu(2).unwrap());
    }
}

#[test]
fn gradients_match_finite_differences() {
    let mut checked = 0;
    // In f64 the two precisions are one graph, and bf16's coarse inputs would tie under the maximum.
    for case in small_cases(false).iter().filter(|case| !case.name.contains("bf16")) {
        if let Some(verdict) = case.check_gradients().unwrap() {
            assert!(verdict.passed(), "{}: {}", case.name, verdict.detail);
            checked += 1;
        }
    }
    assert!(checked > 50);
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let devices = [1, 5].map(|threads| Device::cpu(threads).unwrap());
    for case in small_cases(false) {
        assert!(case.results(&devices[0]).unwrap() == case.results(&devices[1]).unwrap(), "{}", case.name);
    }
}

#[test]
fn whole_models_in_bf16_and_on_portable_kernels_stay_near_f32() {
    let cpu = Device::cpu(2).unwrap();
    let portable = Device::cpu_with(2, Isa::Portable).unwrap();
    for (precision, device) in [(Precision::Bf16, &cpu), (Precision::F32, &portable)] {
        for steps in [0, 2] {
            let model = WholeModel {
                architecture: Architecture::numbered(5, Backbone::Resnet18, 64),
                precision,
                batch: 4,
                steps,
            };
            let verdict = model.check(device, &cpu).unwrap();
            assert!(verdict.passed(), "{}: {}", model.name(), verdict.detail);
        }
    }
}
