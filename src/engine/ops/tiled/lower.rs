//! From a tiled op and its choice to kernels.

use super::pack::{PackHead, PackRows, PackStem};
use super::{Candidate, Choice, ConvProblem, HeadProblem, Problem, StemProblem, Tiled, cpu_stem};
use crate::engine::Tensor;
use crate::engine::device::cpu::{Call, Isa, OnCpu};
use crate::engine::device::cuda::tiles::Tile;
use crate::engine::ops::conv::Conv;
use crate::engine::tape::{Lower, Lowering, Node, Target};

/// From this batch of 224-pixel images on, an H100 was 3 to 7% faster when no layer started early.
const TOO_LARGE_TO_START_EARLY: usize = 64;

/// A tile, and how it is launched on one card.
#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub tile: Tile,
    pub multiprocessors: usize,
    pub most_blocks: usize,
    pub backwards: bool,
    pub may_start_early: bool,
}

/// `(x, packed, bias, multipliers?, the residual or the shortcut's input?) → y`. Without a tile it is the direct kernel.
#[derive(Debug)]
pub(super) struct OwnConv {
    pub problem: ConvProblem,
    pub config: Option<Config>,
}

/// `(pixels, packed, bias) → y`
#[derive(Debug)]
pub(super) struct StemConv {
    pub problem: StemProblem,
    pub config: Config,
}

/// `(projected, packed, weight, bias) → (logits, embedding, attention)`
#[derive(Debug)]
pub(super) struct Head {
    pub problem: HeadProblem,
    pub config: Config,
}

impl Lower for Tiled {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        let limits = match lowering.target {
            Target::Cpu(isa) => return self.lower_for_cpu(isa, node, lowering),
            Target::Cuda(limits) => limits,
        };
        let Choice { candidate, backwards, most_blocks } = self.choice.unwrap_or(Choice::of(Candidate::Plain));
        let Candidate::Tile(tile) = candidate else { return self.lower_parts(candidate, node, lowering) };
        let is_large = self.problem.picks(limits).first().is_some_and(|pick| pick.batch >= TOO_LARGE_TO_START_EARLY);
        let multiprocessors = limits.multiprocessors;
        let config = Config { tile, multiprocessors, most_blocks, backwards, may_start_early: !is_large };
        let (x, weights) = node.inputs.split_at(1);
        match self.problem {
            Problem::Conv(problem) => lower_conv(problem, Some(config), node, lowering),
            Problem::Stem(problem) => {
                let packed = PackStem::record(lowering, problem, weights.to_vec());
                lowering.push(StemConv { problem, config }, [x, &packed].concat(), node.outputs.clone());
            }
            Problem::Head(problem) => {
                let (gathered, classifier) = weights.split_at(4);
                let packed = PackHead::record(lowering, gathered.to_vec());
                lowering.push(Head { problem, config }, [x, &packed, classifier].concat(), node.outputs.clone());
            }
        }
    }
}

fn lower_conv(problem: ConvProblem, config: Option<Config>, node: &Node, lowering: &mut Lowering) {
    let (x, rest) = node.inputs.split_at(1);
    let (weights, rest) = rest.split_at(if problem.quantization.is_some() { 4 } else { 3 });
    let (other, shortcut_weights) = rest.split_at(rest.len().min(1));
    let packed = PackRows::record(lowering, &problem, [weights, shortcut_weights].concat());
    lowering.push(OwnConv { problem, config }, [x, &packed, other].concat(), node.outputs.clone());
}

impl Tiled {
    fn lower_for_cpu(&self, isa: Isa, node: &Node, lowering: &mut Lowering) {
        match self.problem {
            Problem::Stem(problem) => cpu_stem::lower(problem, isa, node, lowering),
            Problem::Conv(ConvProblem { geometry, epilogue, shortcut: Some(shortcut), .. }) => {
                Conv::lower_joined(geometry, shortcut, epilogue.relu, node, lowering);
            }
            _ => unreachable!("nothing else is grouped for the CPU"),
        }
    }

    /// Lowers the ordinary ops that it stands for.
    fn lower_parts(&self, candidate: Candidate, node: &Node, lowering: &mut Lowering) {
        if let Problem::Conv(problem @ ConvProblem { quantization: Some(_), .. }) = self.problem {
            return lower_conv(problem, None, node, lowering);
        }
        let parts = self.problem.parts();
        let mut inputs = node.inputs.iter().copied();
        let mut outer: Vec<Tensor> = Vec::new();
        for (id, value) in parts.values.iter().enumerate() {
            let output = parts.outputs.iter().position(|output| output.id == id).map(|index| node.outputs[index]);
            let given = if value.is_input() { inputs.next() } else { output };
            outer.push(given.unwrap_or_else(|| lowering.temporary(value.spec.clone())));
        }
        let outside = |tensors: &[Tensor]| tensors.iter().map(|tensor| outer[tensor.id]).collect();
        for part in &parts.nodes {
            let part = Node {
                inputs: outside(&part.inputs),
                outputs: outside(&part.outputs),
                op: part.op.clone(),
                layer: node.layer.clone(),
            };
            match (part.op_as::<Conv>(), candidate) {
                (Some(conv), Candidate::Cudnn(finishing)) => conv.lower_with(finishing, &part, lowering),
                (Some(&Conv { geometry, norm: Some(epilogue) }), _) => {
                    lower_conv(
                        ConvProblem { geometry, epilogue, shortcut: None, quantization: None },
                        None,
                        &part,
                        lowering,
                    );
                }
                _ => part.op.lower(&part, lowering),
            }
        }
    }
}

macro_rules! only_on_cuda {
    ($($kernel:ty),*) => {$(
        impl OnCpu for $kernel {
            fn run(&self, _call: &mut Call<'_>) {
                unreachable!("the CPU has kernels of its own for a group")
            }
        }
    )*};
}

only_on_cuda!(OwnConv, StemConv, Head, PackRows, PackStem, PackHead);
