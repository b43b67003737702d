//! Times the heuristic's first few engines on the card, once for each shape.

use super::{Execution, Plan};
use crate::engine::device::cuda::handles::Graph;
use crate::engine::device::cuda::{Cuda, DeviceMemory, TuningCache};
use crate::engine::{Error, Result};
use std::sync::Arc;

/// How many engines are timed.
const RIVALS: usize = 8;
/// The runs in a timed graph. Launched singly, a short kernel would time the host instead.
const RUNS: usize = 4;

/// The remembered winner among `labels`, or else the fastest. `build` makes the plan of a label's position.
pub(super) fn choose(
    cuda: &Cuda,
    cache: &dyn TuningCache,
    key: &str,
    labels: &[String],
    build: impl Fn(usize) -> Option<Arc<Plan>>,
) -> Option<Arc<Plan>> {
    if let Some(plan) = cache.get(key).and_then(|winner| build(labels.iter().position(|label| *label == winner)?)) {
        return Some(plan);
    }
    let mut rivals: Vec<_> = (0..labels.len()).filter_map(|rank| Some((rank, build(rank)?))).take(RIVALS).collect();
    let mut memory = Vec::new();
    // With no memory to spare for timing, the heuristic's order stands, and nothing is remembered.
    let winner = (rivals.len() > 1).then(|| fastest(cuda, &rivals, &mut memory).ok().flatten()).flatten();
    memory.iter().for_each(|memory| cuda.free(memory));
    if let Some(winner) = winner {
        cache.put(key, &labels[rivals[winner].0]);
        rivals.swap(0, winner);
    }
    rivals.into_iter().next().map(|(_, plan)| plan)
}

/// What it allocates goes into `memory`.
fn fastest(cuda: &Cuda, rivals: &[(usize, Arc<Plan>)], memory: &mut Vec<DeviceMemory>) -> Result<Option<usize>> {
    let workspace_bytes = rivals.iter().map(|(_, plan)| plan.workspace_bytes).max().unwrap_or(0);
    for bytes in rivals[0].1.convolution.tensor_bytes().into_iter().chain([workspace_bytes]) {
        memory.push(cuda.allocate(bytes)?);
        cuda.fill_with_noise(memory[memory.len() - 1].address(), bytes)?;
    }
    let addresses: Vec<u64> = memory.iter().map(|memory| memory.address() as u64).collect();
    let (tensors, workspace) = addresses.split_at(addresses.len() - 1);
    let planner = cuda.planner()?;
    let time = |plan: &Arc<Plan>| {
        let execution = Execution::new(plan.clone(), tensors, workspace[0])?;
        execution.enqueue(planner)?;
        let graph = Graph::capture(cuda, || (0..RUNS).try_for_each(|_| execution.enqueue(planner)));
        cuda.synchronize()?;
        let graph = graph?.ok_or_else(|| Error::Device("the capture was broken".into()))?;
        (0..3).try_fold(f64::INFINITY, |best, _| cuda.time(|| graph.launch(cuda)).map(|seconds| seconds.min(best)))
    };
    // An engine that fails to run, or to be captured, has simply lost.
    let times = rivals.iter().enumerate().filter_map(|(index, (_, plan))| Some((time(plan).ok()?, index)));
    Ok(times.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index))
}
