use crate::data::Sample;
use crate::models::Architecture;
use serde::{Deserialize, Serialize};

/// Accuracies run from 0 to 1, and are `None` where nothing was there to count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scores {
    pub images: usize,
    pub overall_accuracy: Option<f64>,
    /// The mean recall of the classes that have images.
    pub average_accuracy: Option<f64>,
    pub classes: Vec<ClassScore>,
    /// `confusion[truth][prediction]`
    pub confusion: Vec<Vec<usize>>,
    /// Of the images that the model learnt from, those that are not scored.
    #[serde(default)]
    pub training_images_left_out: usize,
    /// And those that are. `None` for a model that has no record of them.
    #[serde(default)]
    pub training_images_scored: Option<usize>,
}

/// One class's recall and precision. `support` is the number of its images.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClassScore {
    pub label: String,
    /// The folder's name, where the label is a display name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    pub support: usize,
    pub recall: Option<f64>,
    pub precision: Option<f64>,
}

/// The items that are not `learnt`.
pub fn unseen<T: Clone>(items: &[T], learnt: &[bool]) -> Vec<T> {
    items.iter().zip(learnt).filter(|(_, learnt)| !**learnt).map(|(item, _)| item.clone()).collect()
}

fn ratio(part: f64, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part / whole as f64)
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "-".into(), |share| format!("{:.2}%", 100.0 * share))
}

/// Wilson's 95% interval for the share of `trials` that succeed.
pub fn interval(successes: usize, trials: usize) -> Option<[f64; 2]> {
    const Z: f64 = 1.959_964;
    let share = ratio(successes as f64, trials)?;
    let trials = trials as f64;
    let reach = Z * (share * (1.0 - share) / trials + (Z / (2.0 * trials)).powi(2)).sqrt();
    Some([-reach, reach].map(|side| ((share + Z * Z / (2.0 * trials) + side) / (1.0 + Z * Z / trials)).clamp(0.0, 1.0)))
}

impl Scores {
    pub fn new(model: &Architecture, samples: &[Sample], predictions: &[usize]) -> Self {
        let count = model.classes.len();
        let mut confusion = vec![vec![0; count]; count];
        samples.iter().zip(predictions).for_each(|(sample, &prediction)| confusion[sample.label][prediction] += 1);
        let score = |class: usize| {
            let right = confusion[class][class] as f64;
            let support = confusion[class].iter().sum();
            ClassScore {
                label: model.labels()[class].clone(),
                folder: model.class_names.is_some().then(|| model.classes[class].clone()),
                support,
                recall: ratio(right, support),
                precision: ratio(right, confusion.iter().map(|row| row[class]).sum()),
            }
        };
        let classes: Vec<ClassScore> = (0..count).map(score).collect();
        let recalls: Vec<f64> = classes.iter().filter_map(|class| class.recall).collect();
        Self {
            images: samples.len(),
            overall_accuracy: ratio((0..count).map(|class| confusion[class][class] as f64).sum(), samples.len()),
            average_accuracy: ratio(recalls.iter().sum(), recalls.len()),
            classes,
            confusion,
            training_images_left_out: 0,
            training_images_scored: None,
        }
    }

    /// Of the samples that the model has not `learnt` from.
    pub fn of_unseen(model: &Architecture, samples: &[Sample], predictions: &[usize], learnt: &[bool]) -> Self {
        let unseen = Self::new(model, &unseen(samples, learnt), &unseen(predictions, learnt));
        Self { training_images_left_out: samples.len() - unseen.images, training_images_scored: Some(0), ..unseen }
    }

    pub fn summary(&self) -> String {
        let training = match (self.training_images_left_out, self.training_images_scored) {
            (left_out @ 1.., _) => format!(", leaving out {left_out} that the model learnt from"),
            (_, Some(scored @ 1..)) => format!(", including {scored} that the model learnt from"),
            _ => String::new(),
        };
        format!(
            "overall accuracy {}, average accuracy {}, {} images{training}",
            percent(self.overall_accuracy),
            percent(self.average_accuracy),
            self.images
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_wilsons() {
        for (successes, trials, expected) in
            [(81, 263, [0.2553, 0.3662]), (0, 20, [0.0, 0.1611]), (29, 29, [0.8830, 1.0])]
        {
            let found = interval(successes, trials).unwrap();
            assert!((found[0] - expected[0]).abs() < 1e-4 && (found[1] - expected[1]).abs() < 1e-4, "{found:?}");
        }
        assert_eq!(interval(0, 0), None);
    }
}
