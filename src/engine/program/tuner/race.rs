//! Times candidates within their chain of layers, since a tile also decides how early the next can start, and which
//! weights are still in the cache.

use crate::engine::ops::tiled::Tiled;
use crate::engine::program::compile::compile;
use crate::engine::program::{Placement, SharedWeights};
use crate::engine::tape::{Node, Source};
use crate::engine::{Device, Error, Result, Tape, Tensor};
use std::ops::Range;

/// Up to this much work, which is four images through ResNet-50, the chain is the whole network. Above it a layer is
/// long enough to be judged with its two neighbours.
const WHOLE_CHAIN_FLOPS: usize = 35_000_000_000;
/// A timing is of so many replays as take about this long, up to a limit.
const TIMING_SECONDS: f64 = 2e-3;
const MOST_REPLAYS: usize = 8;
const TIMINGS: usize = 3;

/// The index of the fastest of `entrants`, which differ in the candidate of the node at `position` and of its like.
/// `None` if there was no memory to time them.
pub(super) fn fastest(device: &Device, entrants: impl Iterator<Item = Tape>, position: usize) -> Result<Option<usize>> {
    let mut weights = None;
    let mut times = Vec::new();
    for (index, tape) in entrants.enumerate() {
        // A session's weights are on its model's device, and the entrants pack each of them only once.
        let owner = tape.values.iter().find_map(|value| value.state()).map_or(device, |state| state.buffer().device());
        let weights = weights.get_or_insert_with(|| SharedWeights::empty(owner));
        let range = chain(&tape, position);
        match seconds(device, excerpt(tape, range), weights) {
            Ok(seconds) => times.push((seconds, index)),
            Err(Error::OutOfMemory { .. }) => return Ok(None),
            // One that cannot be planned or launched at this size has simply lost.
            Err(Error::Device(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(times.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index))
}

fn chain(tape: &Tape, position: usize) -> Range<usize> {
    let is_tiled = |node: &Node| node.op_as::<Tiled>().is_some();
    let first = tape.nodes.iter().position(is_tiled).unwrap_or(position);
    let last = tape.nodes.iter().rposition(is_tiled).unwrap_or(position);
    let flops: usize = tape.nodes.iter().filter_map(Node::op_as::<Tiled>).map(|tiled| tiled.problem.flops()).sum();
    if flops <= WHOLE_CHAIN_FLOPS {
        first..last + 1
    } else {
        let before = tape.nodes[..position].iter().rposition(is_tiled).unwrap_or(position);
        let after = tape.nodes[position + 1..].iter().position(is_tiled).map_or(0, |distance| distance + 1);
        before..position + after + 1
    }
}

/// Some of a tape's nodes as a tape of their own. What they read from the others becomes an input.
fn excerpt(mut tape: Tape, range: Range<usize>) -> Tape {
    // What is derived from weights alone stays, or packing the filters would be timed with the rest.
    let mut is_constant: Vec<bool> = tape.values.iter().map(|value| value.state().is_some()).collect();
    let mut nodes = Vec::new();
    for (position, node) in tape.nodes[..range.end].iter().enumerate() {
        let is_derived = node.inputs.iter().all(|input| is_constant[input.id]);
        node.outputs.iter().for_each(|output| is_constant[output.id] = is_derived);
        nodes.extend((is_derived || range.contains(&position)).then(|| node.clone()));
    }
    tape.nodes = nodes;
    tape.outputs.clear();
    let readers = tape.readers();
    let made: Vec<Tensor> = tape.nodes.iter().flat_map(|node| node.outputs.clone()).collect();
    for (id, value) in tape.values.iter_mut().enumerate().filter(|(_, value)| value.state().is_none()) {
        let is_input = readers[id] > 0 && made.iter().all(|tensor| tensor.id != id);
        value.source = if is_input { Source::Input } else { Source::Computed };
    }
    tape.outputs = made.into_iter().filter(|tensor| readers[tensor.id] == 0 && !is_constant[tensor.id]).collect();
    tape
}

/// The least time that one replay was seen to take.
fn seconds(device: &Device, tape: Tape, weights: &SharedWeights) -> Result<f64> {
    let mut program = compile(device, vec![tape], Placement::Unstaged, Some(weights))?;
    program.fill_inputs_with_noise()?;
    // The first replay launches one by one, and the second captures the graph.
    program.time_on_card(2)?;
    let replays = ((TIMING_SECONDS / program.time_on_card(1)?) as usize).clamp(1, MOST_REPLAYS);
    (0..TIMINGS).try_fold(f64::INFINITY, |best, _| Ok(best.min(program.time_on_card(replays)? / replays as f64)))
}
