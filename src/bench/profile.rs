use super::Ceilings;
use crate::engine::program::StepInfo;
use serde::Serialize;
use serde_json::{Value, json};

/// One step of a program, with its time and what that is of the ceilings.
#[derive(Clone, Debug, Serialize)]
pub struct TimedStep {
    #[serde(flatten)]
    pub info: StepInfo,
    pub microseconds: f64,
    pub gflops: f64,
    pub gigabytes_per_second: f64,
    /// Shares of the ceilings, where 1 is all. Data that is in cache can take the second above 1.
    pub compute_share: f64,
    pub bandwidth_share: f64,
}

impl TimedStep {
    pub fn new(info: StepInfo, seconds: f64, ceilings: &Ceilings) -> Self {
        // A card's timer can give a very short step no time at all.
        let [gflops, gigabytes_per_second] =
            [info.flops, info.bytes].map(|amount| amount as f64 / seconds.max(1e-7) / 1e9);
        let compute_share = gflops / ceilings.gflops(info.arithmetic);
        let bandwidth_share = gigabytes_per_second / ceilings.gigabytes_per_second;
        Self { info, microseconds: 1e6 * seconds, gflops, gigabytes_per_second, compute_share, bandwidth_share }
    }

    /// The op, with its filter, stride and fusion.
    pub fn op_and_detail(&self) -> String {
        format!("{} {}", self.info.op, self.info.detail).trim_end().into()
    }

    /// The CPU's method, our kernels on a card, or cuDNN's engine.
    pub fn kernel_names(&self) -> String {
        self.info.kernels.iter().map(|kernel| kernel.name.trim_start_matches("c2net::")).collect::<Vec<_>>().join(" + ")
    }

    /// The same in short: of our kernels, only each file and its variant or tile.
    pub fn method(&self) -> String {
        let unit = |name: &'_ str| Some(name.strip_prefix("c2net::")?.rsplit_once("::")?.0.to_owned());
        let mut names: Vec<String> =
            self.info.kernels.iter().map(|kernel| unit(&kernel.name).unwrap_or_else(|| kernel.name.clone())).collect();
        names.dedup();
        names.join(" + ")
    }
}

/// One replay, step by step.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    pub ceilings: Ceilings,
    /// How many were timed; this is the one whose total was the median.
    pub replays: usize,
    pub microseconds: f64,
    pub steps: Vec<TimedStep>,
}

impl Profile {
    /// Each of `replays`, of which there is at least one, has the seconds of every step.
    pub fn of_median(steps: &[StepInfo], mut replays: Vec<Vec<f64>>, ceilings: Ceilings) -> Self {
        replays.sort_by(|a, b| a.iter().sum::<f64>().total_cmp(&b.iter().sum()));
        let seconds = &replays[(replays.len() - 1) / 2];
        let steps = steps
            .iter()
            .zip(seconds)
            .map(|(info, &seconds)| TimedStep::new(info.clone(), seconds, &ceilings))
            .collect();
        Self { ceilings, replays: replays.len(), microseconds: 1e6 * seconds.iter().sum::<f64>(), steps }
    }

    /// Each op with its number of steps and their microseconds, slowest first.
    pub fn by_op(&self) -> Vec<(&str, usize, f64)> {
        let mut totals = std::collections::BTreeMap::<&str, (usize, f64)>::new();
        for step in &self.steps {
            let total = totals.entry(&step.info.op).or_default();
            *total = (total.0 + 1, total.1 + step.microseconds);
        }
        let mut ops: Vec<_> = totals.into_iter().map(|(op, (count, microseconds))| (op, count, microseconds)).collect();
        ops.sort_by(|a, b| b.2.total_cmp(&a.2));
        ops
    }

    /// The steps in Chrome's trace format, which Perfetto opens.
    pub fn trace(&self, title: &str) -> Value {
        let mut events = vec![json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}})];
        let mut start = 0.0;
        for step in &self.steps {
            let name = format!("{} {}", step.info.layer, step.info.op);
            events.push(json!({"ph": "X", "cat": "step", "name": name, "ts": start, "dur": step.microseconds, "pid": 1, "tid": 1, "args": step}));
            start += step.microseconds;
        }
        json!({"traceEvents": events, "displayTimeUnit": "ms"})
    }
}
