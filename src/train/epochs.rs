//! The training loop. All that a step depends on follows from the seed and the step's number, so the weights, the
//! moments and a [`Position`] are enough to resume exactly.

use super::folder::{CHECKPOINT, METRICS, RunFolder};
use crate::engine::nn::Schedule;
use crate::files::write_atomically;
use crate::progress::{Progress, Unit};
use crate::report::History;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// On a GPU a checkpoint can take longer than an epoch, so an epoch that ends soon after one goes without.
const MOST_UNSAVED: Duration = Duration::from_secs(30);

/// Named figures of a step or an epoch, which become the columns of `metrics.csv`.
pub type Measures = Vec<(String, f64)>;

/// What a model brings to the loop.
pub trait Recipe {
    type Batch;
    /// The measures that are printed after each epoch.
    const HEADLINES: &[&str];

    /// The steps in an epoch, and the images in a step.
    fn epoch_shape(&self) -> (u64, u64);
    /// The batches of `epoch`, less the first `skip`. Both count from 0.
    fn batches(&self, epoch: u64, skip: u64) -> impl Iterator<Item = Result<Self::Batch>> + use<Self>;
    /// `next` is the batch of the following call, if that is known, so that its upload can overlap this step.
    fn step(&mut self, batch: &Self::Batch, next: Option<&Self::Batch>, step: u64, rate: f64) -> Result<Measures>;
    fn validate(&mut self, progress: &dyn Progress) -> Result<Measures>;
    fn save_checkpoint(&self, path: &Path, position: &Position) -> Result<()>;
}

/// How far a run has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// The steps taken.
    pub step: u64,
    /// The sums of the measures, and the time, of the epoch under way.
    totals: Measures,
    seconds: f64,
    pub history: History,
}

/// How the loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// Asked to stop, and a checkpoint was written.
    Interrupted,
}

/// Runs the epochs that are left after `position`, with checkpoints and metrics.
pub fn train(
    recipe: &mut impl Recipe,
    schedule: Schedule,
    position: &mut Position,
    folder: &RunFolder,
    stop: &AtomicBool,
    progress: &dyn Progress,
) -> Result<Ending> {
    let per_epoch = recipe.epoch_shape().0;
    let checkpoint = folder.file(CHECKPOINT);
    let outcome = run_epochs(recipe, schedule, position, folder, stop, progress);
    progress.end();
    outcome.map_err(|error| match error {
        Error::NotFinite(what) => {
            let kept = if checkpoint.exists() {
                format!("; {} is the last good checkpoint", checkpoint.display())
            } else {
                String::new()
            };
            let epoch = position.step.saturating_sub(1) / per_epoch + 1;
            Error::NotFinite(format!("training diverged in epoch {epoch}: {what}. Try a lower --lr{kept}"))
        }
        other => other,
    })
}

fn run_epochs<R: Recipe>(
    recipe: &mut R,
    schedule: Schedule,
    position: &mut Position,
    folder: &RunFolder,
    stop: &AtomicBool,
    progress: &dyn Progress,
) -> Result<Ending> {
    let (per_epoch, images) = recipe.epoch_shape();
    let epochs = schedule.steps / per_epoch;
    let write_metrics = |history: &History| write_atomically(&folder.file(METRICS), |file| history.write_csv(file));
    if !position.history.epochs.is_empty() {
        // A kill can come between the checkpoint and the metrics.
        write_metrics(&position.history)?;
    }
    let mut next_checkpoint = Instant::now();
    for epoch in position.history.epochs.len() as u64..epochs {
        let name = format!("epoch {}/{epochs}", epoch + 1);
        let done = position.step - epoch * per_epoch;
        let started = Instant::now();
        let earlier_seconds = position.seconds;
        progress.begin(&name, Unit::Images, done * images, per_epoch * images);
        let mut batches = recipe.batches(epoch, done).peekable();
        while let Some(batch) = batches.next() {
            if stop.load(Ordering::Relaxed) {
                recipe.save_checkpoint(&folder.file(CHECKPOINT), position)?;
                return Ok(Ending::Interrupted);
            }
            let next = batches.peek().and_then(|next| next.as_ref().ok());
            let measures = recipe.step(&batch?, next, position.step, schedule.rate(position.step))?;
            position.add_step(measures)?;
            position.seconds = earlier_seconds + started.elapsed().as_secs_f64();
            progress.advance(images);
        }
        progress.end();

        let mut measures: Measures =
            position.totals.drain(..).map(|(name, total)| (name, total / per_epoch as f64)).collect();
        measures.extend(recipe.validate(progress)?);
        let seconds = std::mem::take(&mut position.seconds);
        let headline = measures.iter().filter(|(name, _)| R::HEADLINES.contains(&name.as_str()));
        let headline: String = headline.map(|(name, value)| format!("  {name} {value:.4}")).collect();
        measures.extend([("lr".into(), schedule.rate(position.step - 1)), ("seconds".into(), seconds)]);
        position.history.push(measures);
        if epoch + 1 == epochs || Instant::now() >= next_checkpoint {
            let writing = Instant::now();
            recipe.save_checkpoint(&folder.file(CHECKPOINT), position)?;
            next_checkpoint = Instant::now() + (20 * writing.elapsed()).min(MOST_UNSAVED);
        }
        write_metrics(&position.history)?;
        let rate = (per_epoch * images) as f64 / seconds;
        let minutes_left = (epochs - epoch - 1) as f64 * seconds / 60.0;
        progress.note(&format!("{name}{headline}  {rate:.1} images/s  {minutes_left:.1} min left"));
    }
    Ok(Ending::Finished)
}

impl Position {
    fn add_step(&mut self, measures: Measures) -> Result<()> {
        self.step += 1;
        if let Some((name, value)) = measures.iter().find(|(_, value)| !value.is_finite()) {
            return Err(Error::NotFinite(format!("the {name} of step {} is {value}, which is not finite", self.step)));
        }
        if self.totals.is_empty() {
            self.totals = measures;
        } else {
            self.totals.iter_mut().zip(measures).for_each(|(total, (_, value))| total.1 += value);
        }
        Ok(())
    }
}
