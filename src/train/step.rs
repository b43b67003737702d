use super::Settings;
use crate::Result;
use crate::engine::nn::{Optimizer, Parameter, RecordedUpdate};
use crate::engine::ops::input::{DRAWS, random_key};
use crate::engine::{DType, Program, Spec, Tape, Tensor};
use crate::inference::best;
use crate::models::{BACKBONE_PREFIX, Classifier, Dropping, FRM_PREFIX, Mixing, Objective};

/// One whole training step as a program: augmentation, both views, the losses, their gradients and the update.
pub struct TrainingStep {
    program: Program,
    optimizer: Optimizer,
    handles: Handles,
    seed: u64,
    labels: Vec<u32>,
    logits: Vec<f32>,
    /// With mixup, the share of the next step's images that is their own. The rest is of the next image in the batch.
    pub own_share: f32,
}

struct Handles {
    pixels: Tensor,
    labels: Tensor,
    mixing: Option<Mixing>,
    key: Tensor,
    update: RecordedUpdate,
    total: Tensor,
    terms: Vec<(&'static str, Tensor)>,
    logits: Tensor,
}

/// Biases, scales and Swin's position biases, which some recipes leave out of the weight decay.
fn is_vector(parameter: &Parameter) -> bool {
    parameter.pieces.iter().all(|piece| piece.shape.len() == 1 || piece.name.ends_with("bias_table"))
}

fn record(model: &Classifier, settings: &Settings, batch: usize) -> Result<(Tape, Optimizer, Handles)> {
    let rate_scale = |name: &str| match name {
        _ if name.starts_with(BACKBONE_PREFIX) => 1.0,
        _ if name.starts_with(FRM_PREFIX) && !settings.frm => 0.0,
        _ => settings.head_lr_scale as f32,
    };
    let mut optimizer = Optimizer::new(model.parameters(), settings.rule(), settings.clip_norm as f32, |parameter| {
        rate_scale(parameter.name())
    })?;
    if !settings.decay_vectors {
        optimizer.spare_from_decay(is_vector);
    }
    let mut tape = Tape::new();
    let size = model.architecture().size;
    let pixels = tape.input(Spec::new(DType::U8, &[batch, size, size, 3]));
    let [labels, key] = [2 * batch, 4].map(|length| tape.input(Spec::new(DType::U32, &[length])));
    let draws = tape.layer("input").uniform(key, 0, &[2 * batch, DRAWS])?;
    let noise = tape.uniform(key, 1, &model.noise_shape(2 * batch))?;
    let views = tape.views(
        pixels,
        Some((settings.augmentation(), draws)),
        model.normalisation(),
        settings.precision.for_training(model.device())?,
    )?;
    let dropping = (settings.drop_path > 0.0).then_some(Dropping { key, rate: settings.drop_path as f32 });
    let mixing = (settings.mixup > 0.0).then(|| Mixing {
        other_labels: tape.input(tape.spec(labels).clone()),
        shares: [(); 2].map(|()| tape.input(Spec::f32(&[1]))),
    });
    let losses =
        model.losses(&mut tape, views, labels, noise, Objective { dropping, mixing, ..settings.objective() })?;
    let total = losses.weighted_total(&mut tape, |group| settings.loss_weight(group))?;
    let update = optimizer.minimise(&mut tape, total)?;
    let terms = losses.terms.into_iter().map(|term| (term.name, tape.output(term.value))).collect();
    let handles = Handles {
        pixels,
        labels,
        mixing,
        key,
        update,
        total: tape.output(total),
        terms,
        logits: tape.output(losses.logits),
    };
    Ok((tape, optimizer, handles))
}

impl TrainingStep {
    /// Compiles a step of `batch` images, which make twice as many views.
    pub fn new(model: &Classifier, settings: &Settings, batch: usize) -> Result<Self> {
        let (tape, optimizer, handles) = record(model, settings, batch)?;
        let labels = vec![0; 2 * batch];
        let logits = vec![0.0; tape.spec(handles.logits).elements()];
        Ok(Self {
            program: Program::new(model.device(), tape)?,
            optimizer,
            handles,
            seed: settings.seed.into(),
            labels,
            logits,
            own_share: 1.0,
        })
    }

    /// The step's tape, for looking at its ops.
    pub fn tape(model: &Classifier, settings: &Settings, batch: usize) -> Result<Tape> {
        Ok(record(model, settings, batch)?.0)
    }

    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    pub(crate) fn program(&mut self) -> &mut Program {
        &mut self.program
    }

    /// Takes step number `step` on letterboxed RGB `chips`, and returns the total loss.
    pub fn run(&mut self, chips: &[u8], labels: &[u32], step: u64, rate: f64) -> Result<f32> {
        self.load(chips)?;
        self.start(labels, step, rate)?;
        self.loss()
    }

    /// The images of the next step. On CUDA their upload overlaps a step that has been started.
    pub fn load(&mut self, chips: &[u8]) -> Result<()> {
        Ok(self.program.write(self.handles.pixels, chips)?)
    }

    /// On CUDA it returns once the step is queued.
    pub fn start(&mut self, labels: &[u32], step: u64, rate: f64) -> Result<()> {
        self.describe(labels, step, rate)?;
        Ok(self.program.run()?)
    }

    /// Sets the inputs of the next step, other than its images.
    pub(crate) fn describe(&mut self, labels: &[u32], step: u64, rate: f64) -> Result<()> {
        if 2 * labels.len() != self.labels.len() {
            return Err(crate::Error::Setting(format!("a step takes {} labels", self.labels.len() / 2)));
        }
        self.labels.chunks_exact_mut(labels.len()).for_each(|view| view.copy_from_slice(labels));
        self.program.write(self.handles.labels, &self.labels)?;
        if let Some(Mixing { other_labels, shares }) = self.handles.mixing {
            self.labels.rotate_left(1);
            self.program.write(other_labels, &self.labels)?;
            self.labels.rotate_right(1);
            self.program.write(shares[0], &[self.own_share])?;
            self.program.write(shares[1], &[1.0 - self.own_share])?;
        }
        self.program.write(self.handles.key, &random_key(self.seed, step))?;
        Ok(self.handles.update.set_rate(&mut self.program, rate, step)?)
    }

    /// Waits for the last step's total loss.
    pub fn loss(&mut self) -> Result<f32> {
        Ok(self.program.read_scalar(self.handles.total)?)
    }

    /// The last step's loss, its terms, the gradients' norm, and the accuracy on its views.
    pub fn measures(&mut self) -> Result<Vec<(String, f64)>> {
        let terms = self.handles.terms.iter().map(|&(name, term)| (format!("loss_{name}"), term));
        let scalars = [("loss".into(), self.handles.total)]
            .into_iter()
            .chain(terms)
            .chain([("gradient_norm".into(), self.handles.update.norm)]);
        let mut measures = Vec::new();
        for (name, tensor) in scalars {
            measures.push((name, self.program.read_scalar(tensor)?.into()));
        }
        self.program.read(self.handles.logits, &mut self.logits)?;
        let rows = self.logits.chunks_exact(self.logits.len() / self.labels.len()).zip(&self.labels);
        let right = rows.filter(|&(logits, &label)| best(logits) == label as usize).count();
        measures.push(("train_accuracy".into(), right as f64 / self.labels.len() as f64));
        Ok(measures)
    }
}
