//! Classifier files, backbones and checkpoints: what loads, what is refused, and that format 1 stays as it is.

use crate::support::Workspace;
use c2net::engine::Device;
use c2net::inference::{Runner, RunnerOptions, probe};
use c2net::models::{Architecture, Backbone, Classifier};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

type Tensors = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

/// A safetensors file with its tensors and its `c2net` metadata changed.
pub fn edited(bytes: &[u8], edit: impl FnOnce(&mut Tensors, &mut Value)) -> Vec<u8> {
    let own =
        |(name, view): (String, TensorView<'_>)| (name, (view.dtype(), view.shape().to_vec(), view.data().to_vec()));
    let mut tensors: Tensors = SafeTensors::deserialize(bytes).unwrap().tensors().into_iter().map(own).collect();
    let mut about =
        serde_json::from_str(&SafeTensors::read_metadata(bytes).unwrap().1.metadata().as_ref().unwrap()["c2net"])
            .unwrap();
    edit(&mut tensors, &mut about);
    let views = tensors
        .iter()
        .map(|(name, (dtype, shape, data))| (name, TensorView::new(*dtype, shape.clone(), data).unwrap()));
    safetensors::serialize(views, (!about.is_null()).then(|| [("c2net".to_owned(), about.to_string())].into())).unwrap()
}

/// A model's backbone as timm saves one.
pub fn as_timm(model: &[u8], dtype: Dtype) -> Vec<u8> {
    edited(model, |tensors, about| {
        let convert = |data: Vec<u8>| -> Vec<u8> {
            let values = data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            match dtype {
                Dtype::F16 => values.flat_map(|value| half::f16::from_f32(value).to_le_bytes()).collect(),
                Dtype::BF16 => values.flat_map(|value| half::bf16::from_f32(value).to_le_bytes()).collect(),
                _ => data,
            }
        };
        let renamed = |(name, (_, shape, data)): (String, _)| {
            Some((name.strip_prefix("backbone.")?.to_owned(), (dtype, shape, convert(data))))
        };
        *tensors = std::mem::take(tensors).into_iter().filter_map(renamed).collect();
        tensors.insert("layer1.0.bn1.num_batches_tracked".into(), (Dtype::I64, vec![], vec![0; 8]));
        tensors.insert("fc.bias".into(), (Dtype::F32, vec![1], vec![0; 4]));
        *about = Value::Null;
    })
}

fn load(workspace: &Workspace, bytes: &[u8]) -> Result<Classifier, String> {
    workspace.write("given", bytes);
    Classifier::load(&workspace.path("given"), &Device::cpu(1).unwrap()).map_err(|error| error.to_string())
}

#[test]
fn format_1_models_are_written_as_ever_and_survive_a_round_trip() {
    let workspace = Workspace::new();
    workspace.model("model", &["a", "b"]);
    let bytes = workspace.read("model");
    // If this changes, so has the format: released files then need a migration.
    assert_eq!(
        format!("{:x}", Sha256::digest(&bytes)),
        "86082f3951de5a7cb55fc523a4637a24dc8faf7f76db3f52cdf1bff0ca386cfa"
    );
    let sparse = edited(&bytes, |_, about| {
        *about = json!({"classes": ["a", "b"], "backbone": "resnet18", "size": 32, "later": 1})
    });
    load(&workspace, &sparse).unwrap().save(&workspace.path("again")).unwrap();
    assert!(workspace.read("again") == bytes);
}

#[test]
fn a_format_1_checkpoint_resumes() {
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 3), ("b", 3)]);
    workspace.model("model", &["a", "b"]);
    let checkpoint = edited(&workspace.read("model"), |tensors, about| {
        for (name, (dtype, shape, data)) in tensors.clone().into_iter().filter(|(name, _)| !name.contains("running")) {
            tensors.extend(
                [1, 2].map(|moment| (format!("moment{moment}.{name}"), (dtype, shape.clone(), vec![0; data.len()]))),
            );
        }
        *about = serde_json::from_str(include_str!("../formats/checkpoint-1.json")).unwrap();
    });
    workspace.write("run/checkpoint.safetensors", checkpoint);
    workspace.write("run/config.toml", include_str!("../formats/config-1.toml"));
    assert!(workspace.c2net("train data --out run --resume").succeeds().stderr.contains("resuming after step 3"));
    assert_eq!(workspace.text("run/metrics.csv").lines().count(), 3);
    // The settings that it has no keys for are those of its time, and not today's defaults.
    workspace.write("untuned.toml", include_str!("../../benches/untuned.toml"));
    workspace.c2net("train data --out run --resume --config untuned.toml").succeeds();
}

#[test]
fn each_kind_of_bad_file_says_what_it_is() {
    let workspace = Workspace::new();
    workspace.model("model", &["a", "b"]);
    let good = workspace.read("model");
    let with = |key: &str, value: Value| edited(&good, |_, about| about[key] = value);
    let bias = |shape: usize, value: f32| (Dtype::F32, vec![shape], value.to_le_bytes().repeat(shape));
    let replaced = |name: &str, tensor| edited(&good, |tensors, _| drop(tensors.insert(name.into(), tensor)));
    for (bytes, cause) in [
        (Vec::new(), "is empty"),
        (good[..good.len() / 2].to_vec(), "is truncated"),
        (good[..100].to_vec(), "is truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0".to_vec(), "Git LFS pointer"),
        (b"PK\x03\x04archive/data.pkl".to_vec(), "pickle"),
        (b"<!DOCTYPE html><html>".to_vec(), "is not a safetensors file"),
        (as_timm(&good, Dtype::F32), "has no `c2net` metadata"),
        (with("format", json!(3)), "has format 3, newer"),
        (with("kind", json!("checkpoint")), "is a checkpoint, not a classifier"),
        (with("size", json!(100_000)), "size is 100000"),
        (with("classes", json!(["a", "a"])), "one name of its own"),
        (edited(&good, |tensors, _| drop(tensors.remove("proxies"))), "lacks the tensor proxies"),
        (replaced("fc.bias", bias(3, 0.0)), "fc.bias has shape [3], and [2] is needed"),
        (replaced("fc.bias", bias(2, f32::NAN)), "fc.bias holds a non-finite value"),
        (
            edited(&good, |tensors, _| {
                tensors.get_mut("backbone.layer4.1.conv2.weight").unwrap().2[9_000_000..][..4].fill(255)
            }),
            "conv2.weight holds a non-finite value",
        ),
        (replaced("extra", bias(2, 0.0)), "holds the tensor extra"),
    ] {
        let message = load(&workspace, &bytes).err().unwrap();
        assert!(message.contains("given: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn an_opened_model_answers_as_a_loaded_one_and_never_mixes_two_files() {
    let workspace = Workspace::new();
    let cpu = Device::cpu(2).unwrap();
    workspace.model("model", &["a", "b"]);
    let [loaded, opened] =
        [Classifier::load, Classifier::open].map(|read| read(&workspace.path("model"), &cpu).unwrap());
    let answer = |model: &Classifier| {
        let mut logits = [0.0; 2];
        let mut runner = Runner::new(model, RunnerOptions::for_device(model.device()))?;
        runner.classify(&probe::chips(1, 32, 0), &mut logits)?;
        c2net::Result::Ok((logits, runner.program().memory_bytes()))
    };
    let [whole, lean] = [&loaded, &opened].map(|model| answer(model).unwrap());
    assert_eq!(whole, lean);

    // Its filters are still in the file.
    let file = std::fs::File::options().write(true).open(workspace.path("model")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(answer(&opened).unwrap_err().to_string().contains("model: changed while it was being read"));
}

#[test]
fn backbones_load_in_any_float_type_but_not_from_another_depth() {
    let workspace = Workspace::new();
    let cpu = Device::cpu(1).unwrap();
    let stem = |model: &Classifier| model.parameters().iter().next().unwrap().state.to_vec::<f32>().unwrap();
    let source = workspace.model("model", &["a", "b"]);
    let target = Classifier::random(source.architecture().clone(), &cpu, 1).unwrap();
    for (dtype, tolerance) in [(Dtype::BF16, 4e-3), (Dtype::F16, 5e-4), (Dtype::F32, 0.0)] {
        workspace.write("timm", as_timm(&workspace.read("model"), dtype));
        target.load_backbone(&workspace.path("timm")).unwrap();
        assert!(probe::distance(&stem(&target), &stem(&source)) <= tolerance);
    }
    let deeper = Classifier::random(Architecture::numbered(2, Backbone::Resnet34, 32), &cpu, 0).unwrap();
    assert!(
        deeper.load_backbone(&workspace.path("timm")).unwrap_err().to_string().contains("lacks the tensor layer1.2")
    );
    deeper.save(&workspace.path("model")).unwrap();
    workspace.write("timm", as_timm(&workspace.read("model"), Dtype::F32));
    assert!(target.load_backbone(&workspace.path("timm")).unwrap_err().to_string().contains("is not a resnet18"));
}
