//! Chooses how each layer runs on a card: by one of our tiles, or by cuDNN.
//!
//! On sm_90 the measured tiles are the choice, and nothing is timed. Other cards time the candidates once, and remember
//! the winner. On every card a candidate runs only after it has passed its [`trial`] there.

mod race;
mod trial;

pub use trial::retry_failed_tiles;

use super::compile::simplify;
use crate::engine::device::cuda::{Convolutions, Cuda, TuningCache};
use crate::engine::error::require;
use crate::engine::ops::tiled::{Candidate, Choice, Problem, Tiled, group};
use crate::engine::{Device, Result, Tape};
use std::sync::Arc;

/// The card whose best tiles are built in.
const MEASURED_CAPABILITY: u32 = 90;
/// It follows a winner that had no cuDNN to beat, so that installing one brings a new race.
const WITHOUT_CUDNN: &str = " (without cuDNN)";

/// The nodes of a tape that have the same problem, and so get the same candidate.
struct Layers {
    problem: Problem,
    positions: Vec<usize>,
}

impl Layers {
    /// Those that nothing has been chosen for.
    fn open(tape: &Tape) -> Vec<Self> {
        let mut all: Vec<(String, Self)> = Vec::new();
        for (position, node) in tape.nodes.iter().enumerate() {
            let Some(&Tiled { problem, choice: None }) = node.op_as() else { continue };
            let name = problem.to_string();
            match all.iter_mut().find(|(known, _)| *known == name) {
                Some((_, layers)) => layers.positions.push(position),
                None => all.push((name, Self { problem, positions: vec![position] })),
            }
        }
        all.into_iter().map(|(_, layers)| layers).collect()
    }

    fn assign(&self, tape: &mut Tape, candidate: Candidate) {
        for &position in &self.positions {
            let earlier = tape.nodes[..position].iter().filter(|node| node.op_as::<Tiled>().is_some()).count();
            let choice = Some(Choice { backwards: earlier % 2 == 1, ..Choice::of(candidate) });
            let node = &mut tape.nodes[position];
            // Each has its own problem, which may differ in its int8 scales.
            if let Some(&Tiled { problem, .. }) = node.op_as() {
                node.op = Arc::new(Tiled { problem, choice });
            }
        }
    }
}

pub(super) fn settle_all(device: &Device, tapes: Vec<Tape>) -> Result<Vec<Tape>> {
    tapes.into_iter().map(|tape| settle(device, tape)).collect()
}

/// Groups the tape's ops into tiled ones, and on a card chooses for each.
pub(super) fn settle(device: &Device, mut tape: Tape) -> Result<Tape> {
    simplify(&mut tape);
    group(&mut tape, device.is_cuda());
    let Some(cuda) = device.as_cuda() else { return Ok(tape) };
    let tuner = Tuner { device, cuda };
    let timings = cuda.options.timings().filter(|_| cuda.card.limits.capability != MEASURED_CAPABILITY);

    // Every layer gets a candidate first, since the others must run while one is timed.
    let mut untimed = Vec::new();
    for layers in Layers::open(&tape) {
        let remembered = timings.map(|cache| tuner.remembered(cache, &layers.problem)).transpose()?.flatten();
        let candidate = match remembered {
            Some(winner) => winner,
            None => tuner.likeliest(&layers.problem)?,
        };
        layers.assign(&mut tape, candidate);
        if remembered.is_none() {
            untimed.push(layers);
        }
    }
    if let Some(cache) = timings {
        for layers in &untimed {
            tuner.race(cache, &mut tape, layers)?;
        }
    }
    Ok(tape)
}

struct Tuner<'a> {
    device: &'a Device,
    cuda: &'a Cuda,
}

impl Tuner<'_> {
    fn candidates(&self, problem: &Problem) -> Vec<Candidate> {
        problem.candidates(self.cuda.card.limits, self.cuda.options.convolutions)
    }

    fn key(&self, problem: &Problem) -> String {
        format!("{}, {:?} convolutions, {problem}", self.cuda.identity(), self.cuda.options.convolutions)
    }

    fn passes(&self, candidate: Candidate, problem: &Problem) -> Result<bool> {
        let dtype = match (candidate, problem) {
            (Candidate::Cudnn(_), Problem::Stem(stem)) => stem.dtype,
            _ => problem.dtype(),
        };
        trial::passes(self.device, self.cuda, candidate, dtype)
    }

    fn likeliest(&self, problem: &Problem) -> Result<Candidate> {
        for candidate in self.candidates(problem) {
            if !self.passes(candidate, problem)? {
                continue;
            }
            if candidate == Candidate::Plain && !matches!(problem, Problem::Head(_)) {
                let notice = "run slowly, without tensor cores, since neither a tile nor cuDNN can take them";
                self.cuda.options.notices.add("some convolutions", notice);
            }
            return Ok(candidate);
        }
        // The plain kernels always pass, so only cuDNN was allowed.
        debug_assert_eq!(self.cuda.options.convolutions, Convolutions::Cudnn);
        let remedy = "leave out `--convolutions cudnn`, or add `--precision f16`";
        require!(!self.candidates(problem).is_empty(), "int8", "cuDNN's convolutions do not run it; {remedy}");
        self.cuda.cudnn()?;
        Err(crate::engine::Error::Device(
            "cuDNN failed its check, and `--convolutions cudnn` allows nothing else".into(),
        ))
    }

    fn remembered(&self, cache: &dyn TuningCache, problem: &Problem) -> Result<Option<Candidate>> {
        let Some(entry) = cache.get(&self.key(problem)) else { return Ok(None) };
        let name = match entry.strip_suffix(WITHOUT_CUDNN) {
            Some(_) if self.cuda.cudnn().is_ok() => return Ok(None),
            Some(name) => name,
            None => &entry,
        };
        let Some(winner) = self.candidates(problem).into_iter().find(|candidate| candidate.to_string() == name) else {
            return Ok(None);
        };
        Ok(self.passes(winner, problem)?.then_some(winner))
    }

    /// Gives the layers their fastest candidate.
    fn race(&self, cache: &dyn TuningCache, tape: &mut Tape, layers: &Layers) -> Result<()> {
        let problem = &layers.problem;
        let candidates = self.candidates(problem);
        let mut rivals = Vec::new();
        for &candidate in candidates.iter().filter(|&&candidate| candidate != Candidate::Plain) {
            if self.passes(candidate, problem)? {
                rivals.push(candidate);
            }
        }
        if rivals.len() < 2 {
            return Ok(());
        }
        // Another process that timed on the same card would spoil both results, and may have had this one already.
        let _lock = cache.lock();
        if let Some(winner) = rivals.iter().find(|rival| cache.get(&self.key(problem)) == Some(rival.to_string())) {
            layers.assign(tape, *winner);
            return Ok(());
        }
        let entrant = |candidate| {
            let mut tape = tape.clone();
            layers.assign(&mut tape, candidate);
            tape
        };
        let Some(winner) = race::fastest(self.device, rivals.iter().copied().map(entrant), layers.positions[0])? else {
            return Ok(());
        };
        let allows_cudnn = candidates.iter().any(|candidate| matches!(candidate, Candidate::Cudnn(_)));
        let remark = if allows_cudnn && self.cuda.cudnn().is_err() { WITHOUT_CUDNN } else { "" };
        cache.put(&self.key(problem), &format!("{}{remark}", rivals[winner]));
        layers.assign(tape, rivals[winner]);
        Ok(())
    }
}
