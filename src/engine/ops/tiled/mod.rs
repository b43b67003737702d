//! Inference through kernels that do several ops at once: our tensor-core kernels on CUDA, and on the CPU the stem and a
//! block's last convolution with its shortcut.
//!
//! Models never record this op. The compiler [finds](group) the ops that one of those kernels can do at once, and puts a
//! [`Tiled`] in their place. On a card its tuner then picks a [`Candidate`] for each. The op is defined by the ordinary ops that it
//! stands for, so those give its reference, and they are what runs where no tile does.

mod candidates;
mod cost;
mod cpu_stem;
mod cuda;
mod find;
mod lower;
mod pack;
mod problem;
mod reference;
mod samples;

pub use candidates::Candidate;
pub use find::group;
pub use problem::{ConvProblem, HeadProblem, Problem, StemProblem};

use crate::engine::tape::Op;
use crate::engine::{Spec, Tape, Tensor};
use std::sync::Arc;

/// How a problem is run.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub candidate: Candidate,
    /// A persistent kernel starts from its last tile. Layers alternate, so that each starts on what is still in L2.
    pub backwards: bool,
    /// A persistent kernel gets at most so many blocks, so that a small check still gives each block several tiles.
    pub most_blocks: usize,
}

impl Choice {
    pub fn of(candidate: Candidate) -> Self {
        Self { candidate, backwards: false, most_blocks: usize::MAX }
    }
}

/// Its inputs and outputs are those of [`Problem::parts`].
#[derive(Clone, Copy)]
pub struct Tiled {
    pub problem: Problem,
    /// `None` until the tuner has chosen.
    pub choice: Option<Choice>,
}

impl Op for Tiled {}

impl Tiled {
    pub fn input_specs(&self) -> Vec<Spec> {
        let inputs = self.problem.parts().values.into_iter().filter(|value| value.is_input());
        inputs.map(|value| value.spec).collect()
    }

    /// `inputs` have the [`Tiled::input_specs`].
    pub(crate) fn record(self, tape: &mut Tape, inputs: &[Tensor]) -> Vec<Tensor> {
        let parts = self.problem.parts();
        let outputs = parts.outputs.iter().map(|&output| parts.spec(output).clone()).collect();
        tape.push_shared(Arc::new(self), inputs, outputs)
    }
}

/// It begins with the kind of problem, which is what `c2net-bench kernels` filters by.
impl std::fmt::Debug for Tiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.problem)?;
        self.choice.map_or(Ok(()), |choice| write!(f, " by {}", choice.candidate))
    }
}
