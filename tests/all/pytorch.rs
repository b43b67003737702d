//! Agreement in f32 with `tests/reference/c2net_torch.py` in f64, through the fixtures of `make_fixtures.py`.

use c2net::engine::random::Stream;
use c2net::engine::{DType, Device, Program, Spec, Tape};
use c2net::inference::probe::distance;
use c2net::inference::{Runner, RunnerOptions};
use c2net::models::{Architecture, Classifier, Precision, TensorFile};
use std::collections::BTreeMap;
use std::path::PathBuf;

const BUCKETS: usize = 32;

#[derive(serde::Deserialize)]
struct About {
    model: Architecture,
    labels: Vec<u32>,
    seed: u64,
    folded: bool,
    /// A bias's name, its channel and its new value.
    nudges: Vec<(String, usize, f32)>,
}

fn fold(gradient: Vec<f32>) -> Vec<f32> {
    if gradient.len() <= BUCKETS {
        return gradient;
    }
    let signs = Stream::new(0).named("signs");
    let mut buckets = [0.0; BUCKETS];
    for (index, value) in gradient.into_iter().enumerate() {
        buckets[index % BUCKETS] += f64::from(if signs.uniform(index) < 0.5 { -value } else { value });
    }
    buckets.map(|sum| sum as f32).into()
}

fn length(values: impl IntoIterator<Item = f32>) -> f64 {
    values.into_iter().map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

fn agrees(name: &str) {
    let folder = std::env::var_os("C2NET_TORCH_FIXTURES").map_or("tests/reference/fixtures".into(), PathBuf::from);
    let file = TensorFile::open(&folder.join(format!("{name}.safetensors"))).unwrap();
    let expected = |name: &str| file.tensor(name, file.shape(name).unwrap()).unwrap();
    let About { model, labels, seed, folded, nudges } = file.about("fixture").unwrap();
    let size = model.size;
    let labels = labels.repeat(2);
    let device = Device::cpu(2).unwrap();
    let views = labels.len();
    let model = Classifier::patterned(model, &device, seed).unwrap();
    for (name, channel, value) in nudges {
        let affine = model
            .parameters()
            .iter()
            .find(|parameter| parameter.pieces.iter().any(|piece| piece.name == name))
            .unwrap();
        let mut values = affine.state.to_vec().unwrap();
        values[affine.pieces[0].elements() + channel] = value;
        affine.state.write(&values).unwrap();
    }
    let draw = |name: &str, index| Stream::new(seed).named(name).uniform(index);
    let pixel =
        |i| (128.0 * draw("pixels", i)) as u8 + (128.0 * draw("colours", i / (3 * size * size) * 3 + i % 3)) as u8;
    let chips: Vec<u8> = (0..views * size * size * 3).map(pixel).collect();

    let mut logits = vec![0.0; expected("logits").len()];
    let options = RunnerOptions { precision: Precision::F32, ..RunnerOptions::for_device(model.device()) };
    Runner::new(&model, options).unwrap().classify(&chips, &mut logits).unwrap();
    let logit_error = distance(&logits, &expected("logits"));
    assert!(logit_error <= 1e-4, "logits are off by {logit_error}");

    let mut tape = Tape::new();
    let noise_spec = Spec::f32(&model.noise_shape(views));
    let pixels = tape.input(Spec::new(DType::U8, &[views, size, size, 3]));
    let label_input = tape.input(Spec::new(DType::U32, &[views]));
    let noise = tape.input(noise_spec.clone());
    let images = tape.views(pixels, None, model.normalisation(), DType::F32).unwrap();
    let losses = model.losses(&mut tape, images, label_input, noise, Default::default()).unwrap();
    let total = losses.total(&mut tape).unwrap();
    let parameters: Vec<_> = model.parameters().trainable().map(|parameter| tape.state(&parameter.state)).collect();
    let gradients = tape.backward(total, &parameters).unwrap();
    for &tensor in gradients.iter().chain(losses.terms.iter().map(|term| &term.value)) {
        tape.output(tensor);
    }
    let mut program = Program::new(&device, tape).unwrap();
    program.write(pixels, &chips).unwrap();
    program.write(label_input, &labels).unwrap();
    program.write(noise, &(0..noise_spec.elements()).map(|i| draw("noise", i)).collect::<Vec<_>>()).unwrap();
    program.run().unwrap();

    assert_eq!(losses.terms.len(), file.names().iter().filter(|name| name.starts_with("loss.")).count());
    let mut loss_error: f64 = 0.0;
    for c2net::models::LossTerm { name: term, value: tensor, .. } in losses.terms {
        let error = distance(&[program.read_scalar(tensor).unwrap()], &expected(&format!("loss.{term}")));
        assert!(error <= 1e-4, "the {term} loss is off by {error}");
        loss_error = loss_error.max(error);
    }

    let mut running = BTreeMap::new();
    for parameter in model.parameters().iter().filter(|parameter| !parameter.trainable) {
        let pieces = parameter.to_pieces(&parameter.state.to_vec().unwrap());
        running.extend(pieces.into_iter().map(|(piece, values)| (&piece.name, length(values) as f32)));
    }
    // A model with no batch norm has none.
    assert_eq!(running.is_empty(), !file.names().contains(&"running".into()));
    let running: Vec<f32> = running.into_values().collect();
    assert!(running.is_empty() || distance(&running, &expected("running")) <= 1e-5, "running statistics");

    let mut by_name = BTreeMap::new();
    for (parameter, gradient) in model.parameters().trainable().zip(gradients) {
        let mut values = vec![0.0; parameter.state.spec().elements()];
        program.read(gradient, &mut values).unwrap();
        by_name.extend(parameter.to_pieces(&values).into_iter().map(|(piece, values)| (&piece.name, values)));
    }
    println!("{name}: logits {logit_error:.1e}, losses {loss_error:.1e}");
    assert_gradients_match(name, by_name, &file, folded);
}

pub fn assert_gradients_match(model: &str, by_name: BTreeMap<&String, Vec<f32>>, file: &TensorFile, folded: bool) {
    let expected = |name: &str| file.tensor(name, file.shape(name).unwrap()).unwrap();
    let norms = expected("norms");
    let mut their_gradients = expected("gradients").into_iter();
    let global_norm = length(norms.clone());
    let mut worst = (0.0, "");
    assert_eq!(by_name.len(), norms.len());
    for ((name, ours), norm) in by_name.into_iter().zip(norms) {
        let ours = if folded { fold(ours) } else { ours };
        let error = length(ours.into_iter().zip(&mut their_gradients).map(|(ours, theirs)| ours - theirs));
        let share = error / (1e-3 * f64::from(norm) + 1e-6 * global_norm);
        if share > worst.0 || share.is_nan() {
            worst = (share, name);
        }
    }
    println!("{model}: gradients {:.3} of their tolerance ({})", worst.0, worst.1);
    assert!(worst.0 <= 1.0, "{model}: the gradient of {} is off by {} times its tolerance", worst.1, worst.0);
}

#[test]
fn resnet18() {
    agrees("resnet18");
}

#[test]
fn resnet18_with_the_papers_width() {
    agrees("resnet18-paper");
}

#[test]
fn resnet34_with_a_linear_head() {
    agrees("resnet34-linear");
}

#[test]
fn resnet50() {
    agrees("resnet50");
}

#[test]
fn resnet101() {
    agrees("resnet101");
}

#[test]
fn convnext_tiny() {
    agrees("convnext_tiny");
}

#[test]
fn convnext_tiny_with_a_linear_head() {
    agrees("convnext_tiny-linear");
}

#[test]
fn resnext50_32x4d() {
    agrees("resnext50_32x4d");
}

#[test]
fn wide_resnet50_2() {
    agrees("wide_resnet50_2");
}

#[test]
fn densenet121() {
    agrees("densenet121");
}

#[test]
fn shufflenet_v2() {
    agrees("shufflenet_v2");
}

#[test]
fn efficientnetv2_s() {
    agrees("efficientnetv2_s");
}

#[test]
fn swin_tiny() {
    agrees("swin_tiny");
}

#[test]
fn resnet110() {
    agrees("resnet110");
}

#[test]
fn pyramidnet110() {
    agrees("pyramidnet110");
}
