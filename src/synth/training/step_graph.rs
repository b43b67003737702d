//! The losses and the updates of each stage's training step, on tapes.

use super::{Preset, Settings};
use crate::engine::nn::{Mode, Optimizer, Parameter, Parameters, RecordedUpdate};
use crate::engine::ops::penalty::{Goal, Penalty};
use crate::engine::{DType, Device, Result, Spec, Tape, Tensor};
use crate::synth::model::Network;
use crate::synth::networks::{DomainCritic, Harmonizer, ImageCritic, PatchCritic, Translator, UNet};
use crate::synth::{Stage, StageModel};

const FIDELITY_WEIGHT: f32 = 100.0;

/// One program of a step.
#[derive(Default)]
pub struct Phase {
    pub tape: Tape,
    pub inputs: Vec<Tensor>,
    pub updates: Vec<RecordedUpdate>,
    pub measures: Vec<(String, Tensor)>,
    /// For each of the next phase's critics, a real view and a made one.
    pub views: Vec<Tensor>,
}

/// One training step of a stage, as tapes.
#[derive(Default)]
pub struct StepGraph {
    pub phases: Vec<Phase>,
    /// The weights of every network, with those that only training has.
    pub weights: Vec<Parameter>,
    pub moments: Vec<Parameter>,
}

/// The two sides of adversarial training, each with an optimiser of its own.
#[derive(Clone, Copy)]
enum Networks {
    Model,
    Critics,
}

struct Recorder<'a> {
    model: &'a StageModel,
    settings: &'a Settings,
    dtype: DType,
    phase: Phase,
    graph: StepGraph,
}

/// Images, and the share of each pixel that a generator may change.
#[derive(Clone, Copy)]
struct Domain {
    images: Tensor,
    region: Tensor,
}

impl Recorder<'_> {
    fn input(&mut self, channels: usize) -> Tensor {
        let side = self.model.form.size;
        let input = self.phase.tape.input(Spec::f32(&[self.settings.batch as usize, side, side, channels]));
        self.phase.inputs.push(input);
        input
    }

    fn sum(&mut self, terms: &[(Tensor, f32)]) -> Result<Tensor> {
        let tape = self.phase.tape.layer("loss");
        let first = tape.convert(terms[0].0, terms[0].1, DType::F32)?;
        terms[1..].iter().try_fold(first, |total, &(term, weight)| tape.combine(total, term, [1.0, weight]))
    }

    fn measure(&mut self, name: &str, value: Tensor) -> Tensor {
        self.phase.measures.push((name.into(), self.phase.tape.output(value)));
        value
    }

    /// Records an update of the `networks`, whose loss it measures.
    fn minimise(&mut self, networks: Networks, loss: Tensor, parameters: &Parameters) -> Result<()> {
        let (name, rate_scale) = match networks {
            Networks::Model => ("loss", 1.0),
            Networks::Critics => ("loss_critics", self.settings.critic_lr_scale.unwrap_or(1.0) as f32),
        };
        let optimizer = Optimizer::new(parameters, Settings::rule(self.model.stage), f32::INFINITY, |_| rate_scale)?;
        self.measure(name, loss);
        self.phase.updates.push(optimizer.minimise(&mut self.phase.tape, loss)?);
        self.graph.weights.extend(parameters.iter().cloned());
        self.graph.moments.extend(optimizer.moments());
        Ok(())
    }

    /// It takes images and masks.
    fn segmenter(&mut self, unet: &UNet) -> Result<()> {
        let [images, masks] = [3, 1].map(|channels| self.input(channels));
        let tape = &mut self.phase.tape;
        let logits = unet.apply(tape, images, self.dtype, Mode::Training)?;
        let loss = tape.layer("loss").mean_penalty(Penalty::Logistic, logits, Goal::Each(masks), None)?;
        self.minimise(Networks::Model, loss, &self.model.parameters)
    }

    /// Eqs. 2 and 3. It takes composites, masks and the real images. Both updates follow from one forward pass.
    fn harmonizer(&mut self, generator: &Harmonizer) -> Result<()> {
        let form = self.model.form;
        let dtype = self.dtype;
        let mut critics = Parameters::new(self.model.parameters.device());
        let image_critic = ImageCritic::new(&mut critics, form)?;
        let domain_critic = DomainCritic::new(&mut critics, form)?;
        let [composites, masks, reals] = [3, 1, 3].map(|channels| self.input(channels));
        let tape = &mut self.phase.tape;
        let made = generator
            .change(tape, composites, masks, dtype)
            .and_then(|change| tape.retouch(composites, change, masks))?;
        let fidelity = tape.layer("loss").mean_penalty(Penalty::Absolute, made, Goal::Each(reals), None)?;
        let scores = [
            image_critic.scores(tape, [reals, made], dtype)?,
            domain_critic.scores(tape, [reals, made], masks, dtype)?,
        ];
        let mut generator_terms = vec![(self.measure("loss_l1", fidelity), FIDELITY_WEIGHT)];
        let mut critic_terms = Vec::new();
        for (name, [real, made]) in ["loss_adversarial", "loss_domain"].into_iter().zip(scores) {
            let mut loss = |penalty, scores, goal| {
                self.phase.tape.layer("loss").mean_penalty(penalty, scores, Goal::All(goal), None)
            };
            critic_terms.extend([(loss(Penalty::Hinge, real, 1.0)?, 1.0), (loss(Penalty::Hinge, made, -1.0)?, 1.0)]);
            let fooling = loss(Penalty::Linear, made, 1.0)?;
            generator_terms.push((self.measure(name, fooling), 1.0));
        }
        let generator_loss = self.sum(&generator_terms)?;
        let critic_loss = self.sum(&critic_terms)?;
        self.minimise(Networks::Model, generator_loss, &self.model.parameters)?;
        self.minimise(Networks::Critics, critic_loss, &critics)
    }

    /// One LA-CycleGAN, whose first generator and critic are those towards the second domain. It gives its loss, and the
    /// first domain's images as translated.
    fn cycle(
        &mut self,
        name: &str,
        generators: [&Translator; 2],
        critics: &[PatchCritic],
        domains: [Domain; 2],
    ) -> Result<[Tensor; 2]> {
        let dtype = self.dtype;
        let tape = &mut self.phase.tape;
        // Real and made images are shown through one mask, so that its shape gives nothing away.
        let visible = tape.layer("view").weigh(domains[0].region, domains[1].region)?;
        let mut terms = [(); 3].map(|()| Vec::new());
        let mut translated = Vec::new();
        for side in 0..2 {
            let Domain { images, region } = domains[side];
            let there = generators[side];
            let back = generators[1 - side];
            let made = there.translate(tape, images, region, dtype)?;
            let views =
                [PatchCritic::view(tape, domains[1 - side].images, visible)?, PatchCritic::view(tape, made, visible)?];
            terms[0].push((critics[side].loss(tape, views[1], 1.0, dtype)?, 1.0));
            for (term, start) in [(1, made), (2, images)] {
                let ended = back.translate(tape, start, region, dtype)?;
                terms[term].push((
                    tape.layer("loss").mean_penalty(Penalty::Absolute, ended, Goal::Each(images), Some(region))?,
                    1.0,
                ));
            }
            self.phase.views.extend(views.map(|view| tape.output(view)));
            translated.push(made);
        }
        let mut weighted = Vec::new();
        let [cycle, identity] = self.settings.loss_weights();
        let named = terms.iter().zip([("adversarial", 1.0), ("cycle", cycle), ("identity", identity)]);
        // What no loss reads is dropped from the program.
        for (terms, (term, weight)) in named.filter(|(_, (_, weight))| *weight > 0.0) {
            weighted.push((self.sum(terms).map(|sum| self.measure(&format!("loss_{name}_{term}"), sum))?, weight));
        }
        Ok([self.sum(&weighted)?, translated[0]])
    }

    /// The first phase takes renders, their backgrounds and their ships, then real seas and their backgrounds, and real
    /// ships and their masks. The foreground stage learns from what the background stage makes of the renders.
    fn aligner(&mut self, [background, foreground]: &[Translator; 2]) -> Result<()> {
        let form = self.model.form;
        let mut generators = self.model.parameters.clone();
        let [background_back, foreground_back] =
            ["background_back", "foreground_back"].map(|name| Translator::new(&mut generators, name, form));
        let mut critic_parameters = Parameters::new(generators.device());
        let names = ["sea_critic", "rendered_sea_critic", "ship_critic", "rendered_ship_critic"];
        let critics: Vec<_> = names
            .map(|name| PatchCritic::new(&mut critic_parameters, name, form))
            .into_iter()
            .collect::<Result<_>>()?;

        let [renders, around, ships, seas, open, reals, masks] =
            [3, 1, 1, 3, 1, 3, 1].map(|channels| self.input(channels));
        let domains = [Domain { images: renders, region: around }, Domain { images: seas, region: open }];
        let [first, between] = self.cycle("background", [background, &background_back?], &critics[..2], domains)?;
        let domains = [Domain { images: between.detach(), region: ships }, Domain { images: reals, region: masks }];
        let [second, _] = self.cycle("foreground", [foreground, &foreground_back?], &critics[2..], domains)?;
        let loss = self.sum(&[(first, 1.0), (second, 1.0)])?;
        self.minimise(Networks::Model, loss, &generators)?;
        self.graph.phases.push(std::mem::take(&mut self.phase));

        let mut terms = Vec::new();
        for (critic, goal) in critics.iter().flat_map(|critic| [(critic, 1.0), (critic, 0.0)]) {
            let view = self.input(4);
            terms.push((critic.loss(&mut self.phase.tape, view, goal, self.dtype)?, 0.5));
        }
        let loss = self.sum(&terms)?;
        self.minimise(Networks::Critics, loss, &critic_parameters)
    }
}

impl StepGraph {
    /// Records one step of the model's stage.
    pub fn record(model: &StageModel, settings: &Settings, dtype: DType) -> Result<Self> {
        let graph = Self::default();
        let mut recorder = Recorder { model, settings, dtype, phase: Phase::default(), graph };
        match &model.network {
            Network::Segmenter(unet) => recorder.segmenter(unet),
            Network::Aligner(generators) => recorder.aligner(generators),
            Network::Harmonizer(generator) => recorder.harmonizer(generator),
        }?;
        recorder.graph.phases.push(recorder.phase);
        Ok(recorder.graph)
    }
}

/// A stage's inference and, but for f16, its training step, for looking at their ops. `batch` overrides the preset's.
pub fn tapes(stage: Stage, preset: Preset, dtype: DType, batch: Option<usize>) -> crate::Result<Vec<Tape>> {
    let mut settings = Settings::preset(stage, preset);
    settings.batch = batch.map_or(settings.batch, |batch| batch as u64);
    let model = StageModel::blank(stage, settings.form(), &Device::cpu(1)?)?;
    let mut tapes: Vec<Tape> = model.record(dtype)?.into_iter().map(|(tape, _)| tape).collect();
    if dtype != DType::F16 {
        let phases = StepGraph::record(&model, &settings, dtype)?.phases;
        tapes.extend(phases.into_iter().map(|phase| phase.tape));
    }
    Ok(tapes)
}
