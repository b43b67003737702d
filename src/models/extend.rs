//! Adding classes to a trained classifier from a few embeddings of each, which is called imprinting (Qi, Brown and Lowe 2018).

use super::{Classifier, HeadKind};
use crate::engine::device::cpu::math::{add_scaled, dot};
use crate::{Error, Result};

/// A class to add.
pub struct NewClass {
    pub folder: String,
    pub display_name: Option<String>,
    /// There is one for each of its chips, and at least one.
    pub embeddings: Vec<Vec<f32>>,
}

fn mean<'a>(vectors: impl ExactSizeIterator<Item = &'a [f32]>, length: usize) -> Vec<f32> {
    let share = 1.0 / vectors.len() as f32;
    let mut mean = vec![0.0; length];
    vectors.for_each(|vector| add_scaled(&mut mean, share, vector));
    mean
}

fn norm(vector: &[f32]) -> f32 {
    dot(vector, vector).sqrt()
}

impl HeadKind {
    /// The cosine with a new class's mean at which a ship is as likely that class as its best old one. A linear head's embeddings
    /// are not centred, so all of them are more alike. `docs/accuracy.md` says how these were chosen.
    fn deciding_cosine(self) -> f32 {
        match self {
            Self::C2net => 0.68,
            Self::Linear => 0.88,
        }
    }
}

impl NewClass {
    /// The row points along the mean embedding. Its length and its bias put it on the scale of the old `rows` and `biases`.
    fn row_and_bias(&self, rows: &[f32], biases: &[f32], head: HeadKind) -> (Vec<f32>, f32) {
        let length = rows.len() / biases.len();
        let mut norms = 0.0;
        let mut leads = 0.0;
        let mut averages = 0.0;
        for embedding in &self.embeddings {
            let logits = rows.chunks_exact(length).zip(biases).map(|(row, bias)| dot(row, embedding) + bias);
            let average = logits.clone().sum::<f32>() / biases.len() as f32;
            norms += norm(embedding);
            leads += logits.fold(f32::MIN, f32::max) - average;
            averages += average;
        }
        let centre = mean(self.embeddings.iter().map(Vec::as_slice), length);
        let factor = leads / (head.deciding_cosine() * norms * norm(&centre)).max(1e-12);
        (centre.into_iter().map(|value| factor * value).collect(), averages / self.embeddings.len() as f32)
    }

    /// The means of so many parts of the chips. With too few chips, some are used again.
    fn proxies(&self, count: usize) -> Vec<f32> {
        let part =
            |first: usize| self.embeddings[first % self.embeddings.len()..].iter().step_by(count).map(Vec::as_slice);
        (0..count).flat_map(|first| mean(part(first), self.embeddings[0].len())).collect()
    }
}

impl Classifier {
    /// The same model with more classes after its own. The logits of its own classes stay as they are.
    pub fn extended(self, classes: &[NewClass]) -> Result<Self> {
        let mut architecture = self.architecture.clone();
        if architecture.class_names.is_some() || classes.iter().any(|class| class.display_name.is_some()) {
            let mut labels = architecture.labels().to_vec();
            for label in classes.iter().map(|class| class.display_name.as_ref().unwrap_or(&class.folder)) {
                if labels.contains(label) {
                    return Err(Error::Setting(format!("the model has a class named \"{label}\" already")));
                }
                labels.push(label.clone());
            }
            architecture.class_names = Some(labels);
        }
        architecture.classes.extend(classes.iter().map(|class| class.folder.clone()));
        let extended = Self::blank(architecture, self.device())?;

        let values = |name: &str| {
            self.parameters.iter().find(|own| own.name() == name).expect("every head has it").state.to_vec::<f32>()
        };
        let old_rows = values("fc.weight")?;
        let old_biases = values("fc.bias")?;
        let (rows, biases): (Vec<Vec<f32>>, Vec<f32>) =
            classes.iter().map(|class| class.row_and_bias(&old_rows, &old_biases, self.architecture.head)).unzip();
        for (old, new) in self.parameters.iter().zip(extended.parameters.iter()) {
            let mut values = old.state.to_vec::<f32>()?;
            match old.name() {
                "fc.weight" => values.extend(rows.concat()),
                "fc.bias" => values.extend(&biases),
                "proxies" => values.extend(classes.iter().flat_map(|class| class.proxies(self.architecture.proxies))),
                // The attention branch's classifier only teaches, and its new rows start from zero.
                _ => values.resize(new.state.spec().elements(), 0.0),
            }
            new.state.write(&values)?;
        }
        Ok(Self { int8: self.int8, training_images: self.training_images, ..extended })
    }
}
