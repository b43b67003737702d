//! The tape, the compiler and the optimisers, as a user of the engine sees them.

use crate::support::seeded;
use c2net::check::convolution_case;
use c2net::engine::device::cpu::Isa;
use c2net::engine::nn::{Linear, Optimizer, Parameters, Rule};
use c2net::engine::ops::input::random_key;
use c2net::engine::program::lower;
use c2net::engine::tape::Target;
use c2net::engine::{DType, Device, Program, Spec, State, Tape, Tensor};
use c2net::inference::{Runner, RunnerOptions, probe};
use c2net::models::{Architecture, Backbone, Branch, Classifier};
use c2net::train::{Settings, TrainingStep};
use proptest::prelude::*;

struct Perceptron {
    parameters: Parameters,
    layers: [Linear; 2],
}

impl Perceptron {
    fn new(device: &Device, seed: u64) -> Self {
        let mut parameters = Parameters::new(device);
        let layers = [("first", [2, 32]), ("second", [32, 2])]
            .map(|(name, sides)| Linear::new(&mut parameters, name, sides, true).unwrap());
        parameters.initialise(seed).unwrap();
        Self { parameters, layers }
    }

    fn apply(&self, tape: &mut Tape, x: Tensor) -> Tensor {
        let hidden = self.layers[0].apply(tape, x).and_then(|hidden| tape.leaky_relu(hidden, 0.2)).unwrap();
        self.layers[1].apply(tape, hidden).unwrap()
    }

    fn weights(&self) -> Vec<Vec<f32>> {
        self.parameters.iter().map(|parameter| parameter.state.to_vec().unwrap()).collect()
    }
}

#[test]
fn two_networks_train_against_each_other() {
    const BATCH: usize = 64;
    let device = Device::cpu(1).unwrap();
    let generator = Perceptron::new(&device, 1);
    let critic = Perceptron::new(&device, 2);
    let rule = Rule::AdamW { betas: [0.5, 0.999], epsilon: 1e-8, decay: 0.0 };
    let mut players = [&critic, &generator].map(|player| {
        let mut tape = Tape::new();
        let [key, is_real, is_fake] = [4, BATCH, BATCH].map(|length| tape.input(Spec::new(DType::U32, &[length])));
        let [noise, spread] = [0, 1].map(|stream| tape.uniform(key, stream, &[BATCH, 2]).unwrap());
        // Real points are uniform on the square from (2, 2) to (3, 3).
        let corner = tape.fill(2.0, &[BATCH, 2]);
        let real = tape.add(corner, spread).unwrap();
        let fake = generator.apply(&mut tape, noise);
        let mut judged = |points, labels| {
            let logits = critic.apply(&mut tape, points);
            tape.cross_entropy(logits, labels, 0.0).unwrap()
        };
        let loss = if std::ptr::eq(player, &critic) {
            let terms = (judged(real, is_real), judged(fake.detach(), is_fake));
            tape.add(terms.0, terms.1).unwrap()
        } else {
            judged(fake, is_real)
        };
        let update = Optimizer::new(&player.parameters, rule, f32::INFINITY, |_| 1.0)
            .unwrap()
            .minimise(&mut tape, loss)
            .unwrap();
        let outputs = [fake, loss].map(|output| tape.output(output));
        let mut program = Program::new(&device, tape).unwrap();
        program.write(is_real, &[1_u32; BATCH]).unwrap();
        program.write(is_fake, &[0_u32; BATCH]).unwrap();
        (program, key, update, outputs)
    });

    // The centre of the generated points, and the critic's loss.
    let mut trace = Vec::new();
    for step in 0..3000 {
        for ((program, key, update, _), opponent) in players.iter_mut().zip([&generator, &critic]) {
            let before = opponent.weights();
            program.write(*key, &random_key(0, step)).unwrap();
            update.set_rate(program, 3e-3 * (1.0 - step as f64 / 3000.0), step).unwrap();
            program.run().unwrap();
            assert_eq!(opponent.weights(), before);
        }
        let mut points = [0.0_f32; 2 * BATCH];
        players[1].0.read(players[1].3[0], &mut points).unwrap();
        let [x, y] = [0, 1].map(|axis| points.iter().skip(axis).step_by(2).sum::<f32>() / BATCH as f32);
        trace.push([x, y, players[0].0.read_scalar(players[0].3[1]).unwrap()]);
    }
    // The two circle their equilibrium, so it is the mean that settles. There the critic pays ln 2 on each side.
    let [x, y, loss] = [0, 1, 2].map(|column| trace[1000..].iter().map(|row| row[column]).sum::<f32>() / 2000.0);
    assert!(trace[0][0].abs() < 1.0 && trace[0][1].abs() < 1.0, "{:?}", trace[0]);
    assert!(
        (x - 2.5).abs() < 0.15 && (y - 2.5).abs() < 0.15 && (loss - 2.0 * 2_f32.ln()).abs() < 0.1,
        "{x} {y} {loss}"
    );
}

#[test]
fn gradients_sum_over_uses_and_stop_at_detach() {
    let mut tape = Tape::new();
    let x = tape.input(Spec::f32(&[]));
    let used = tape.combine(x, x, [2.0, 3.0]).unwrap();
    let blocked = tape.convert(x, 100.0, DType::F32).unwrap();
    let loss = tape.combine(used, blocked.detach(), [1.0, 1.0]).unwrap();
    let gradient = tape.backward(loss, &[x]).unwrap()[0];
    let outputs = [loss, gradient].map(|output| tape.output(output));
    let mut program = Program::new(&Device::cpu(1).unwrap(), tape).unwrap();
    program.write(x, &[2.0_f32]).unwrap();
    program.run().unwrap();
    assert_eq!(outputs.map(|output| program.read_scalar(output).unwrap()), [210.0, 5.0]);
}

#[test]
fn a_session_follows_the_weights_as_they_train() {
    let model =
        Classifier::patterned(Architecture::numbered(4, Backbone::Resnet18, 32), &Device::cpu(2).unwrap(), 0).unwrap();
    let chips = probe::chips(2, 32, 0);
    let session = || Runner::new(&model, RunnerOptions::for_device(model.device())).unwrap();
    let logits = |session: &mut Runner| {
        let mut logits = [0.0; 8];
        session.classify(&chips, &mut logits).map(|()| logits).unwrap()
    };
    let mut old = session();
    let before = logits(&mut old);
    TrainingStep::new(&model, &Settings::default(), 2).unwrap().run(&chips, &[0, 1], 0, 1e-3).unwrap();
    assert_ne!(logits(&mut old), before);
    assert_eq!(logits(&mut old), logits(&mut session()));
}

#[test]
fn an_image_gets_the_same_logits_in_any_batch() {
    let model =
        Classifier::patterned(Architecture::numbered(4, Backbone::Resnet18, 64), &Device::cpu(2).unwrap(), 0).unwrap();
    let [alone, together] = [1, 8].map(|max_batch| {
        let mut logits = [0.0; 4 * 11];
        let mut session =
            Runner::new(&model, RunnerOptions { max_batch, ..RunnerOptions::for_device(model.device()) }).unwrap();
        session.classify(&probe::chips(11, 64, 0), &mut logits).map(|()| logits).unwrap()
    });
    assert_eq!(alone, together);
}

#[test]
fn inference_folds_every_norm_that_follows_a_convolution_and_drops_dead_ops() {
    let model =
        Classifier::random(Architecture::numbered(4, Backbone::Resnet18, 32), &Device::cpu(1).unwrap(), 0).unwrap();
    let mut tape = Tape::new();
    let views = tape.input(Spec::new(DType::U8, &[1, 32, 32, 3]));
    let [logits, _unused] = [Branch::Main, Branch::Attention]
        .map(|branch| model.infer(&mut tape, views, DType::F32, branch).unwrap().logits);
    tape.output(logits);
    let steps = lower(tape, Target::Cuda(crate::support::H100)).steps;
    let count = |kernel: &str| steps.iter().filter(|step| format!("{:?}", step.kernel).starts_with(kernel)).count();
    assert_eq!([count("PackedConv"), count("FrozenNorm"), count("RegionPool")], [21, 1, 0]);
}

#[test]
fn misuse_is_an_error_that_names_the_op() {
    let device = Device::cpu(1).unwrap();
    let mut tape = Tape::new();
    let x = tape.input(Spec::f32(&[1, 4, 4, 3]));
    let filter = tape.input(Spec::f32(&[8, 3, 3, 5]));
    assert_eq!(
        tape.conv(x, filter, 1, 1).unwrap_err().to_string(),
        "conv: expected f32[8, 3, 3, 3], found f32[8, 3, 3, 5]"
    );
    let pooled = tape.mean_pool(x).unwrap();
    let mut program = Program::new(&device, tape.clone()).unwrap();
    assert!(program.write(x, &[0.0_f32; 47]).is_err() && program.write(pooled, &[0.0_f32; 3]).is_err());
    assert!(program.read(pooled, &mut [0.0_f32; 3]).unwrap_err().to_string().contains("not an output"));
    tape.state(&State::zeros(&Device::cpu(1).unwrap(), Spec::f32(&[1])).unwrap());
    assert!(Program::new(&device, tape).err().unwrap().to_string().contains("another device"));
}

#[test]
fn a_gradient_through_weights_that_have_since_changed_is_refused() {
    let network = Perceptron::new(&Device::cpu(1).unwrap(), 0);
    let mut tape = Tape::new();
    let x = tape.input(Spec::f32(&[3, 2]));
    let labels = tape.input(Spec::new(DType::U32, &[3]));
    let logits = network.apply(&mut tape, x);
    let loss = tape.cross_entropy(logits, labels, 0.0).unwrap();
    let optimizer = Optimizer::new(&network.parameters, Rule::Sgd { momentum: 0.0, decay: 0.0 }, 1.0, |_| 1.0).unwrap();
    optimizer.minimise(&mut tape, loss).unwrap();
    assert!(optimizer.minimise(&mut tape, loss).err().unwrap().to_string().contains("updated since"));
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_convolution_matches_its_reference(
        input in (1..9usize, 1..10usize, 1..10usize, 1..40usize),
        (filters, kernel, stride, padding) in (1..80usize, 1..6usize, 1..4usize, 0..4usize),
        (bf16, isa) in (any::<bool>(), prop::sample::select(Isa::ALL.into_iter().filter(|isa| isa.is_available()).collect::<Vec<_>>())),
    ) {
        prop_assume!(input.1.min(input.2) + 2 * padding >= kernel);
        let case = convolution_case(if bf16 { DType::Bf16 } else { DType::F32 }, input.into(), filters, [kernel, stride, padding]);
        let verdict = case.check(&Device::cpu_with(2, isa).unwrap()).unwrap();
        prop_assert!(verdict.passed(), "{}", verdict.detail);
    }
}

#[test]
fn auto_takes_bf16_only_where_it_is_faster() {
    use c2net::engine::device::cpu::{Isa, Maker};
    let taken = |maker| Isa::ALL.into_iter().filter(|isa| isa.is_faster_in_bf16(maker)).collect::<Vec<_>>();
    assert_eq!([taken(Maker::Amd), taken(Maker::Other)], [vec![Isa::Avx512Bf16], vec![]]);
    let is_amd = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("AuthenticAMD");
    assert_eq!(Maker::of_this_processor() == Maker::Amd, is_amd);
}
