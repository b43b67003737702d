//! The shipped descriptor code plans every convolution of every model with the real cuDNN, which needs no card.

use crate::support::{H100, nvidia_folder};
use c2net::check::small_cases;
use c2net::engine::device::cuda::cudnn::{Pass, Plan, Planner};
use c2net::engine::device::cuda::{LaunchPlan, Work};
use c2net::engine::program::lower;
use c2net::engine::tape::Target;
use c2net::engine::{DType, Device, Spec, Tape};
use c2net::models::{Architecture, Backbone, Branch, Classifier};
use c2net::synth::{self, Preset, Stage};
use c2net::train::{Settings, TrainingStep};
use std::collections::HashMap;
use std::sync::Arc;

fn model_tapes() -> Vec<Tape> {
    let cpu = Device::cpu(1).unwrap();
    let mut tapes = Vec::new();
    for (backbone, size) in
        [(Backbone::Resnet18, 128), (Backbone::Resnet34, 128), (Backbone::Resnet50, 224), (Backbone::Resnet101, 224)]
    {
        let model = Classifier::random(Architecture::numbered(23, backbone, size), &cpu, 0).unwrap();
        for dtype in [DType::F32, DType::Bf16, DType::F16] {
            // Training in f16 is refused.
            tapes.extend(TrainingStep::tape(&model, &Settings { precision: dtype.into(), ..Settings::default() }, 16));
            for batch in [1, 16, 256] {
                let mut tape = Tape::new();
                let views = tape.input(Spec::new(DType::U8, &[batch, size, size, 3]));
                let logits = model.infer(&mut tape, views, dtype, Branch::Main).unwrap().logits;
                tape.output(logits);
                tapes.push(tape);
            }
        }
    }
    tapes
}

/// A training step and an inference of each of the other backbones, in the types that a card takes by default.
fn other_backbones_tapes() -> Vec<Tape> {
    let cpu = Device::cpu(1).unwrap();
    let mut tapes = Vec::new();
    for &backbone in &Backbone::ALL[4..] {
        let settings = Settings { precision: DType::Bf16.into(), ..Settings::for_backbone(backbone) };
        let model = Classifier::random(Architecture::numbered(23, backbone, settings.size), &cpu, 0).unwrap();
        tapes.push(TrainingStep::tape(&model, &settings, 16).unwrap());
        let mut tape = Tape::new();
        let views = tape.input(Spec::new(DType::U8, &[1, settings.size, settings.size, 3]));
        let logits = model.infer(&mut tape, views, DType::F32, Branch::Main).unwrap().logits;
        tape.output(logits);
        tapes.push(tape);
    }
    tapes
}

fn stage_tapes() -> Vec<Tape> {
    let forms = Stage::ALL.into_iter().flat_map(|stage| [(stage, Preset::Small), (stage, Preset::Paper)]);
    let in_each_type = |(stage, preset)| {
        [DType::F32, DType::Bf16, DType::F16].map(|dtype| synth::tapes(stage, preset, dtype, None).unwrap())
    };
    forms.flat_map(in_each_type).flatten().collect()
}

fn plans(planner: &Planner, tapes: &[Tape]) -> Vec<Arc<Plan>> {
    let mut plans = HashMap::new();
    for step in tapes.iter().flat_map(|tape| lower(tape.clone(), Target::Cuda(H100)).steps) {
        for work in LaunchPlan::for_description(&*step.kernel, planner).unwrap().work {
            if let Work::Convolution { plan, .. } = work {
                plans.insert(plan.convolution, plan);
            }
        }
    }
    plans.into_values().collect()
}

#[test]
fn every_convolution_has_a_plan_on_every_card() {
    if nvidia_folder("planning with cuDNN").is_none() {
        return;
    }
    let cpu = Device::cpu(1).unwrap();
    // cuDNN runs no int8.
    let float_cases = small_cases(true).into_iter().filter(|case| !case.name.contains("int8"));
    let cases: Vec<_> = float_cases.map(|case| case.record(&cpu).unwrap().tape).collect();
    let models = model_tapes();
    let stages = [stage_tapes(), other_backbones_tapes()].concat();
    let cards: Vec<_> = std::fs::read_dir("tests/cards").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(cards.len() >= 4);
    for card in cards {
        let planner = Planner::for_description(&std::fs::read_to_string(&card).unwrap()).unwrap();
        let card = card.file_name().unwrap().display();
        let planned = plans(&planner, &models);
        assert!(plans(&planner, &cases).len() > 50);
        let of_stages = plans(&planner, &stages);
        for plan in &of_stages {
            // Tensor cores take channels in eights, which not every layer has.
            let whole = [plan.convolution.filter[0], plan.convolution.filter[3]].iter().all(|count| count % 8 == 0);
            let fits = if plan.convolution.dtype == DType::F32 {
                !plan.engine.tensor_cores
            } else {
                plan.engine.tensor_cores || !whole
            };
            assert!(plan.engine.repeatable && fits, "{card}: {:?} got {:?}", plan.convolution, plan.engine);
        }
        assert!(of_stages.len() > 400, "{}", of_stages.len());
        let count = |wanted: &dyn Fn(&Plan) -> bool| planned.iter().filter(|plan| wanted(plan)).count();
        let fused = count(&|plan| matches!(plan.convolution.pass, Pass::Fused { .. }));
        let compiled = count(&|plan| plan.engine.compiled_at_run_time);
        let workspace = planned.iter().map(|plan| plan.workspace_bytes).max().unwrap();
        let slow = count(&|plan| plan.convolution.dtype != DType::F32 && !plan.engine.tensor_cores);
        println!(
            "{card}: {} plans, {fused} fused, {compiled} compiled at run time, {slow} 16-bit without tensor cores, workspace to {} MiB",
            planned.len(),
            workspace >> 20
        );
        assert!(fused > 0 && workspace <= 256 << 20, "{card}");
        assert!(count(&|plan| plan.configuration.contains('=')) > planned.len() / 2, "{card}: the knobs are not read");
        for plan in planned {
            let rectifies = matches!(plan.convolution.pass, Pass::Fused { relu: true, .. });
            assert!(plan.engine.keeps_nan || !rectifies || plan.convolution.dtype != DType::F16, "{card}: {plan}");
            let wants_tensor_cores = plan.convolution.dtype != DType::F32;
            assert!(
                plan.engine.repeatable && plan.engine.tensor_cores == wants_tensor_cores,
                "{card}: {:?} got {:?}",
                plan.convolution,
                plan.engine
            );
        }
    }
}
