use crate::data::RegionError;
use crate::{Error, Result};

/// What became of one box or image.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BoxStatus {
    /// It has a class.
    #[default]
    Answered = 0,
    /// A number is not finite, or the width or height is not above zero.
    Invalid = 1,
    /// It lies wholly outside the frame.
    Outside = 2,
    /// A side is over 32768 pixels.
    TooLarge = 3,
    /// Every pixel is no-data.
    NoData = 4,
    /// The encoded image cannot be read.
    Unreadable = 5,
    /// The model's logits overflowed.
    NotFinite = 6,
    /// It has under 4 pixels of the frame on a side.
    TooSmall = 7,
}

impl BoxStatus {
    /// Says in a phrase why the box has no answer. It is empty for one that has.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Answered => "",
            Self::Invalid => "the box needs finite numbers, and a width and height above zero",
            Self::Outside => "the box is wholly outside the frame",
            Self::TooLarge => "the box is over the limit of 32768 pixels a side",
            Self::NoData => "the box holds nothing but no-data pixels",
            Self::Unreadable => "the image cannot be read",
            Self::NotFinite => "the model's logits are not finite",
            Self::TooSmall => "the box has under 4 pixels of the frame on a side",
        }
    }
}

impl From<RegionError> for BoxStatus {
    fn from(error: RegionError) -> Self {
        match error {
            RegionError::Invalid => Self::Invalid,
            RegionError::Outside => Self::Outside,
            RegionError::TooSmall => Self::TooSmall,
        }
    }
}

/// The answer for one box or image. Unless the status is that it was answered, the class is -1 and the scores are NaN.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Answer {
    /// Whether it was answered, or why not.
    pub status: BoxStatus,
    /// The place of the likeliest class among the model's labels.
    pub class_index: i32,
    /// The calibrated probability of that class.
    pub probability: f32,
    /// From 0 to 1; higher for a ship that is unlike every class.
    pub novelty: f32,
    /// The novelty is over the model's threshold. Never so for a model that has none.
    pub is_novel: bool,
}

impl Answer {
    pub(super) fn failed(status: BoxStatus) -> Self {
        Self { status, class_index: -1, probability: f32::NAN, novelty: f32::NAN, is_novel: false }
    }
}

/// The caller's buffers, each with room for a row for every box. Those that are left empty are not filled.
/// The rows of a box that was not answered are NaN.
#[derive(Default)]
pub struct Results<'a> {
    /// One for each box. It cannot be left empty.
    pub answers: &'a mut [Answer],
    /// A calibrated probability for each class.
    pub probabilities: &'a mut [f32],
    /// A logit for each class.
    pub logits: &'a mut [f32],
    /// Rows of [`Model::embedding_length`](crate::Model::embedding_length).
    pub embeddings: &'a mut [f32],
    /// `[side][side][maps]`, over the letterboxed chip.
    pub attention: &'a mut [f32],
}

impl<'a> From<&'a mut [Answer]> for Results<'a> {
    fn from(answers: &'a mut [Answer]) -> Self {
        Self { answers, ..Self::default() }
    }
}

impl Results<'_> {
    /// The lengths are of one box's logits, embedding and attention.
    pub(super) fn require_room(&self, count: usize, [classes, embedding, attention]: [usize; 3]) -> Result<()> {
        let optional = [
            ("probabilities", self.probabilities.len(), classes),
            ("logits", self.logits.len(), classes),
            ("embeddings", self.embeddings.len(), embedding),
            ("attention", self.attention.len(), attention),
        ];
        let filled = optional.into_iter().filter(|&(_, room, _)| room > 0);
        for (name, room, row) in filled.chain([("answers", self.answers.len(), 1)]) {
            if room < count * row {
                return Err(Error::Setting(format!(
                    "{name} has room for {room} values, and {} are needed",
                    count * row
                )));
            }
        }
        Ok(())
    }

    /// The buffers of the probabilities, the logits, the embeddings and the attention.
    pub(super) fn buffers(&mut self) -> [&mut [f32]; 4] {
        [self.probabilities, self.logits, self.embeddings, self.attention]
    }
}
