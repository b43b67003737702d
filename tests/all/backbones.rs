//! The backbones beyond the ResNets, their recipes, and `compare`. `pytorch.rs` holds each against its original.

use crate::simulator::{Simulator, logged};
use crate::support::{C2NET, Workspace, finish, oracle};
use c2net::engine::nn::Parameter;
use c2net::engine::{DType, Device};
use c2net::inference::probe::{self, distance};
use c2net::models::{Architecture, Backbone, Classifier, HeadKind, Precision};
use c2net::train::{OptimizerKind, Settings, TrainingStep};

fn smallest(backbone: Backbone) -> Architecture {
    Architecture::numbered(3, backbone, 64_usize.next_multiple_of(backbone.definition().size_step))
}

#[test]
fn each_is_saved_opened_and_exported_with_the_same_logits() {
    let workspace = Workspace::new();
    let cpu = Device::cpu(2).unwrap();
    for &backbone in &Backbone::ALL[4..] {
        let architecture = smallest(backbone);
        let size = architecture.size;
        Classifier::patterned(architecture.clone(), &cpu, 0).unwrap().save(&workspace.path("model")).unwrap();
        let ours = probe::logits(&architecture, &cpu, Precision::F32, 1).unwrap();
        let chips = probe::chips(2, size, 1);
        let first = image::RgbImage::from_raw(size as u32, size as u32, chips[..3 * size * size].to_vec()).unwrap();
        first.save(workspace.path("chip.png")).unwrap();
        let answer = workspace
            .c2net("predict model chip.png --format jsonl --logits --precision f32")
            .succeeds()
            .json_lines()
            .remove(0);
        assert_eq!(serde_json::from_value::<Vec<f32>>(answer["logits"].clone()).unwrap(), ours[..3], "{backbone}");
        assert_eq!(workspace.c2net("info model --json").json_lines()[0]["backbone"], backbone.to_string());

        workspace.c2net(&format!("export model --onnx {backbone}.onnx")).succeeds();
        workspace.write("chips", chips);
        let Some(mut runtime) = oracle(&workspace, "run_onnx.py", &format!("{backbone}.onnx chips")) else { continue };
        let theirs: Vec<f32> =
            serde_json::from_value(finish(&mut runtime).succeeds().json_lines()[0]["logits"].clone()).unwrap();
        assert!(theirs.len() == ours.len() && distance(&theirs, &ours) < 1e-4, "{backbone}: {theirs:?} and {ours:?}");
    }
}

#[test]
fn those_with_an_int8_form_stay_near_their_floats_and_the_others_say_so() {
    let cpu = Device::cpu(2).unwrap();
    for &backbone in &Backbone::ALL[4..] {
        let architecture = smallest(backbone);
        if ![Backbone::WideResnet50_2, Backbone::Resnet110].contains(&backbone) {
            let error = Classifier::random(architecture, &cpu, 0).unwrap().require_int8_form().unwrap_err();
            assert!(error.to_string().contains("has no int8 form"), "{backbone}");
            continue;
        }
        let [bytes, floats] = [Precision::Int8, Precision::F32]
            .map(|precision| probe::logits(&architecture, &cpu, precision, 1).unwrap());
        assert!(bytes != floats && distance(&bytes, &floats) < probe::logit_tolerance(DType::U8), "{backbone}");
    }
}

#[test]
fn a_backbone_brings_its_recipe_and_refuses_what_it_cannot_take() {
    let resolve = |text: &str| Settings::resolve(&text.parse().unwrap());
    let accurate = resolve("preset = 'accurate'").unwrap();
    assert!(
        accurate.backbone == Backbone::ConvnextTiny
            && accurate.lr == 1.5e-4
            && !accurate.decay_vectors
            && accurate.epochs == 20
    );
    assert_eq!(resolve("preset = 'accurate'\nbackbone = 'resnet18'").unwrap().lr, 3e-4);
    assert!(Backbone::ALL.iter().all(|backbone| resolve(&format!("backbone = '{backbone}'")).is_ok()));

    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3), ("b", 3)]);
    for (options, phrase) in [
        ("swin_tiny --size 128", "swin_tiny takes multiples of 224"),
        ("resnet110 --size 224", "resnet110 takes at most 128"),
        ("densenet121 --drop-path 0.1", "no residual blocks"),
        ("convnext_tiny --pretrained tv_in1k", "convnext_tiny takes fb_in22k or none"),
    ] {
        workspace.c2net(&format!("train data --out run --backbone {options}")).fails(2, &[phrase]);
        assert!(!workspace.path("run").exists(), "{options}");
    }
    let trained =
        workspace.c2net("train data --out run --backbone shufflenet_v2 --size 32 --epochs 1 --mixup 0.4").succeeds();
    assert!(trained.stderr.contains("starts from random ones"));
    workspace.c2net("quantize run/model.safetensors data --out int8").fails(1, &["shufflenet_v2 has no int8 form"]);
}

/// The loss of one step of SGD on a small ResNet, and the model after it.
fn step(settings: Settings, labels: [u32; 3], own_share: f32) -> (f32, Classifier) {
    let architecture = Architecture::numbered(3, Backbone::Resnet18, 32).with(|model| model.head = HeadKind::Linear);
    let model = Classifier::patterned(architecture, &Device::cpu(1).unwrap(), 0).unwrap();
    let mut step = TrainingStep::new(
        &model,
        &Settings { optimizer: OptimizerKind::Sgd, precision: Precision::F32, ..settings },
        3,
    )
    .unwrap();
    step.own_share = own_share;
    (step.run(&probe::chips(3, 32, 0), &labels, 0, 0.1).unwrap(), model)
}

#[test]
fn mixup_blends_the_losses_of_both_labels_and_stochastic_depth_changes_the_pass() {
    let loss = |settings, labels| step(settings, labels, 0.75).0;
    let [own, next] = [[0, 1, 2], [1, 2, 0]].map(|labels| loss(Settings::default(), labels));
    let mixed = loss(Settings { mixup: 0.4, ..Settings::default() }, [0, 1, 2]);
    assert!((own - next).abs() > 1e-2 && (mixed - 0.75 * own - 0.25 * next).abs() < 1e-5);
    let [seldom, often] = [1e-7, 0.9].map(|drop_path| loss(Settings { drop_path, ..Settings::default() }, [0, 1, 2]));
    assert!((seldom - own).abs() < 1e-4 && (often - own).abs() > 1e-3);
}

#[test]
fn only_matrices_decay_where_the_recipe_says_so() {
    let [(_, spared), (_, undecayed)] = [0.5, 0.0].map(|weight_decay| {
        step(Settings { weight_decay, decay_vectors: false, ..Settings::default() }, [0, 1, 2], 1.0)
    });
    let values = |parameter: &Parameter| parameter.state.to_vec::<f32>().unwrap();
    for (spared, undecayed) in spared.parameters().trainable().zip(undecayed.parameters().trainable()) {
        assert_eq!(values(spared) == values(undecayed), spared.pieces[0].shape.len() == 1, "{}", spared.name());
    }
}

#[test]
fn compare_trains_each_backbone_on_both_data_sets_once_and_needs_one_test_split() {
    let workspace = Workspace::new();
    for (data, count) in [("real", 4), ("hybrid", 6), ("other", 4)] {
        workspace.ships(&format!("{data}/train"), &[("a", count), ("b", count)]);
    }
    workspace.ships("real/test", &[("a", 2), ("b", 2)]);
    workspace.ships("other/test", &[("a", 2), ("b", 2)]);
    std::os::unix::fs::symlink(workspace.path("real/test"), workspace.path("hybrid/test")).unwrap();
    let options = "--out runs --backbones shufflenet_v2,resnet18 --size 32 --pretrained none --epochs 1 --batch 4";
    workspace.c2net(&format!("compare real other {options}")).fails(1, &["has other test images"]);
    workspace.c2net("compare real hybrid --out runs --size 128").fails(2, &["swin_tiny takes multiples"]);
    assert!(!workspace.path("runs").exists());

    assert_eq!(
        workspace.c2net(&format!("compare real hybrid {options} --seeds 1")).succeeds().stdout.lines().count(),
        3
    );
    let again = workspace.c2net(&format!("compare real hybrid {options} --seeds 2 --json")).succeeds();
    assert!(again.stderr.matches("with seed 1").count() == 4 && !again.stderr.contains("with seed 0"));
    let scores: serde_json::Value =
        serde_json::from_str(&workspace.text("runs/hybrid/resnet18/seed-1/scores.json")).unwrap();
    assert_eq!(again.json_lines()[0][1]["hybrid"]["overall_accuracy"][1], scores["test"]["overall_accuracy"]);
    assert!(workspace.text("runs/real/shufflenet_v2/seed-0/config.toml").contains("lr = 0.002"));
}

#[test]
fn convnext_runs_on_our_own_tiles_as_on_the_cpu() {
    let Some(simulator) = Simulator::get() else { return };
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 1)]);
    let architecture = Architecture::numbered(3, Backbone::ConvnextTiny, 32);
    Classifier::patterned(architecture, &Device::cpu(1).unwrap(), 0).unwrap().save(&workspace.path("model")).unwrap();
    let predict = "predict model data/a/0.png --format jsonl --logits";
    let on_card = finish(&mut simulator.command(
        &workspace,
        C2NET,
        &format!("{predict} --device cuda --precision f16 --convolutions own"),
    ));
    let [found, expected] = [on_card, workspace.c2net(&format!("{predict} --precision f32"))].map(|finished| {
        serde_json::from_value::<Vec<f32>>(finished.succeeds().json_lines()[0]["logits"].clone()).unwrap()
    });
    assert!(distance(&found, &expected) < probe::logit_tolerance(DType::F16), "{found:?} and {expected:?}");
    // No tile takes the stem's three channels.
    assert_eq!(logged(&workspace, "run c2net::direct_conv::f16x1::convolve"), 1);
}
