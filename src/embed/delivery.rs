//! From a runner's batches to the caller's buffers, for a call that may take several batches.

use super::{Answer, BoxStatus, Results};
use crate::inference::{Batch, Scorer};

/// What has become of each box or image of one call.
pub(super) struct Ledger {
    /// Each one's row in its batch, or why it has none.
    pub rows: Vec<Result<usize, BoxStatus>>,
    /// Why images could not be read, by their places in the call.
    pub messages: Vec<(usize, String)>,
    /// So many have their answers.
    delivered: usize,
    scorer: Scorer,
    probabilities: Vec<f32>,
    /// The lengths of one box's probabilities, logits, embedding and attention.
    lengths: [usize; 4],
}

impl Ledger {
    /// The `lengths` are of one box's logits, embedding and attention.
    pub fn new(scorer: Scorer, max_batch: usize, [classes, embedding, attention]: [usize; 3]) -> Self {
        Self {
            rows: Vec::with_capacity(max_batch),
            messages: Vec::new(),
            delivered: 0,
            scorer,
            probabilities: vec![0.0; classes],
            lengths: [classes, classes, embedding, attention],
        }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.messages.clear();
        self.delivered = 0;
    }

    /// Answers the boxes before `end` that have no answer yet, all of which went with this `batch`.
    pub fn deliver(&mut self, batch: &Batch, end: usize, results: &mut Results<'_>) {
        for index in std::mem::replace(&mut self.delivered, end)..end {
            let outputs = self.rows[index].map(|row| batch.outputs(row)).and_then(|outputs| match outputs {
                _ if !outputs.has_data => Err(BoxStatus::NoData),
                _ if !outputs.is_finite() => Err(BoxStatus::NotFinite),
                _ => Ok(outputs),
            });
            let values = match outputs {
                Ok(outputs) => {
                    let prediction = self.scorer.score(outputs.logits, outputs.embedding, &mut self.probabilities);
                    results.answers[index] = Answer {
                        status: BoxStatus::Answered,
                        class_index: prediction.class as i32,
                        probability: self.probabilities[prediction.class],
                        novelty: prediction.novelty,
                        is_novel: prediction.is_novel == Some(true),
                    };
                    Some([&self.probabilities, outputs.logits, outputs.embedding, outputs.attention])
                }
                Err(status) => {
                    self.rows[index] = Err(status);
                    results.answers[index] = Answer::failed(status);
                    None
                }
            };
            for (which, buffer) in results.buffers().into_iter().enumerate() {
                let length = self.lengths[which];
                let Some(row) = buffer.get_mut(index * length..(index + 1) * length) else { continue };
                match values {
                    Some(values) => row.copy_from_slice(values[which]),
                    None => row.fill(f32::NAN),
                }
            }
        }
    }
}

/// The results of an enqueued call's earlier batches, until the caller brings its buffers.
#[derive(Default)]
pub(super) struct Held {
    answers: Vec<Answer>,
    buffers: [Vec<f32>; 4],
}

impl Held {
    /// Makes it as long as `count` boxes need, keeping the rows that it has.
    pub fn resized(&mut self, count: usize, ledger: &Ledger) -> Results<'_> {
        self.answers.resize(count, Answer::default());
        for (buffer, length) in self.buffers.iter_mut().zip(ledger.lengths) {
            buffer.resize(count * length, 0.0);
        }
        let [probabilities, logits, embeddings, attention] = &mut self.buffers;
        Results { answers: &mut self.answers, probabilities, logits, embeddings, attention }
    }

    /// Copies its rows to the start of those buffers that the caller has given.
    pub fn copy_to(&self, results: &mut Results<'_>) {
        results.answers[..self.answers.len()].copy_from_slice(&self.answers);
        for (buffer, held) in results.buffers().into_iter().zip(&self.buffers) {
            if !buffer.is_empty() {
                buffer[..held.len()].copy_from_slice(held);
            }
        }
    }
}
