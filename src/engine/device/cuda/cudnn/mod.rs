//! Convolutions through cuDNN's backend API: choosing an engine for each, and running it.

mod descriptor;
mod operations;
pub(super) mod sys;
mod tuning;

pub use operations::{Convolution, Pass};

use super::{Cuda, libraries};
use crate::engine::{DType, Error, Result};
use descriptor::{Descriptor, check};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use sys::cudnnBackendAttributeName_t::*;
use sys::cudnnBackendAttributeType_t as Type;
use sys::cudnnBackendDescriptorType_t::*;
use sys::cudnnBackendHeurMode_t::{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
use sys::cudnnBackendNumericalNote_t::*;

/// An engine that wants more is passed over while another will do.
const WORKSPACE_CAP: usize = 256 << 20;
/// How far down each of cuDNN's lists to look.
const CANDIDATES: usize = 96;
const MOST_KNOBS: usize = 64;

/// An engine that has been configured for one convolution.
pub struct Plan {
    pub convolution: Convolution,
    pub workspace_bytes: usize,
    pub engine: Engine,
    /// The engine and its knobs.
    pub configuration: String,
    descriptor: Arc<Descriptor>,
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fused = if matches!(self.convolution.pass, Pass::Fused { .. }) { ", fused" } else { "" };
        write!(
            f,
            "cuDNN engine {}{fused}{}",
            self.engine.index,
            if self.engine.tensor_cores { ", tensor cores" } else { "" }
        )
    }
}

/// One of cuDNN's implementations, with what it says of its numerics.
#[derive(Clone, Copy, Debug)]
pub struct Engine {
    pub index: i64,
    pub tensor_cores: bool,
    /// It rounds inputs or sums below the tensors' type.
    lossy: bool,
    pub repeatable: bool,
    pub keeps_nan: bool,
    pub compiled_at_run_time: bool,
}

impl Engine {
    fn of(config: &Arc<Descriptor>) -> Result<Self> {
        let engine = config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)?.pop();
        let engine = engine.ok_or_else(|| Error::Device("cuDNN proposed a configuration with no engine".into()))?;
        let numerical = engine.notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, Type::CUDNN_TYPE_NUMERICAL_NOTE)?;
        let behaviour = engine.notes(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, Type::CUDNN_TYPE_BEHAVIOR_NOTE)?;
        let noted = |note: sys::cudnnBackendNumericalNote_t| numerical.contains(&(note as u32));
        Ok(Self {
            index: engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)?,
            tensor_cores: noted(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
            lossy: noted(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)
                || noted(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION),
            repeatable: !noted(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
            keeps_nan: noted(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP),
            compiled_at_run_time: behaviour
                .contains(&(sys::cudnnBackendBehaviorNote_t::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION as u32)),
        })
    }

    /// Whether its answers are what the precision promises.
    fn is_exact(&self, convolution: Convolution) -> bool {
        let is_tf32 = self.tensor_cores && convolution.dtype == DType::F32;
        // An overflow becomes NaN one layer on, and a ReLU that drops NaN would turn it into a finite, wrong answer.
        // Only f16 has less range than the CPU's f32.
        let rectifies = matches!(convolution.pass, Pass::Fused { relu: true, .. });
        let hides_overflow = rectifies && convolution.dtype == DType::F16 && !self.keeps_nan;
        self.repeatable && !self.lossy && !is_tf32 && !hides_overflow
    }

    fn is_preferred(&self, dtype: DType) -> bool {
        !self.compiled_at_run_time && (self.tensor_cores || dtype == DType::F32)
    }
}

/// Names an engine with its knobs, such as `32 2=1 5=4`. The same engine is proposed many times, with different ones.
fn configuration(config: &Arc<Descriptor>, engine: Engine) -> Result<String> {
    let mut knobs = Vec::new();
    for choice in
        config.children(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, MOST_KNOBS)?
    {
        let knob = choice.enumerator(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, Type::CUDNN_TYPE_KNOB_TYPE)?;
        knobs.push((knob, choice.integer(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)?));
    }
    knobs.sort();
    Ok(knobs.iter().fold(engine.index.to_string(), |text, (knob, value)| format!("{text} {knob}={value}")))
}

/// What plans are made for.
enum Site {
    Handle(sys::cudnnHandle_t),
    Description(Arc<Descriptor>),
}

/// Chooses a plan for each convolution, once.
pub struct Planner {
    site: Site,
    plans: Mutex<HashMap<Convolution, Option<Arc<Plan>>>>,
}

impl Planner {
    fn at(site: Site) -> Self {
        Self { site, plans: Mutex::default() }
    }

    /// # Safety
    /// The stream's context is current, and the stream outlives the planner.
    pub(super) unsafe fn on_stream(stream: super::sys::CUstream) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the caller's promise; a driver stream is a runtime stream.
        unsafe {
            check("starting", sys::cudnnCreate(&mut handle))?;
            let planner = Self::at(Site::Handle(handle));
            check("taking the stream", sys::cudnnSetStream(handle, stream.cast())).map(|()| planner)
        }
    }

    /// Plans for a card that need not be present, from the JSON that [`super::Cuda::cudnn_description`] gave.
    pub fn for_description(json: &str) -> Result<Self> {
        libraries::cudnn()?;
        let card = Descriptor::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?;
        let terminated = [json.as_bytes(), &[0]].concat();
        Ok(Self::at(Site::Description(card.with(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, &terminated)?.finalize()?)))
    }

    /// `None` where no engine is fit. A fused pass takes only a preferred engine, since the plain pass can stand in.
    /// With a card whose options ask for it, the engines are timed.
    pub(super) fn plan(&self, convolution: Convolution, cuda: Option<&Cuda>) -> Result<Option<Arc<Plan>>> {
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = plans.get(&convolution) {
            return Ok(plan.clone());
        }
        let plan = match convolution.pass {
            Pass::Fused { .. } => self.search(convolution, cuda, false).unwrap_or(None),
            _ => self.search(convolution, cuda, true)?,
        };
        Ok(plans.entry(convolution).or_insert(plan).clone())
    }

    /// A preferred engine from the heuristic's list; failing that, if `settle`, any exact one.
    fn search(&self, convolution: Convolution, cuda: Option<&Cuda>, settle: bool) -> Result<Option<Arc<Plan>>> {
        let operations = convolution.operations()?;
        let mut graph = Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?;
        graph = graph.with_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations.iter().collect::<Vec<_>>())?;
        if let Site::Handle(handle) = self.site {
            graph = graph.with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle])?;
        }
        let graph = graph.finalize()?;
        let can_compile = libraries::cudnn()?.can_compile;
        let candidates = |mode| {
            let usable = |(_, engine): &(_, Engine)| {
                engine.is_exact(convolution) && (can_compile || !engine.compiled_at_run_time)
            };
            // A list that cuDNN cannot make for this graph is an empty one.
            let configs = self.heuristics(&graph, mode).unwrap_or_default().into_iter();
            configs.filter_map(|config| Engine::of(&config).ok().map(|engine| (config, engine))).filter(usable)
        };
        let build =
            |(config, engine): &(Arc<Descriptor>, Engine)| self.build(convolution, config, *engine).ok().map(Arc::new);
        let fits = |plan: &Arc<Plan>| plan.workspace_bytes <= WORKSPACE_CAP;
        let preferred: Vec<_> =
            candidates(CUDNN_HEUR_MODE_A).filter(|(_, engine)| engine.is_preferred(convolution.dtype)).collect();
        let best = match cuda.and_then(|cuda| Some((cuda, cuda.options.timings()?))) {
            Some((cuda, cache)) => {
                let key = format!("{}, cuDNN {}, {convolution:?}", cuda.card.name, libraries::cudnn()?);
                let labels = preferred.iter().map(|(config, engine)| configuration(config, *engine));
                let labels = labels.collect::<Result<Vec<_>>>()?;
                tuning::choose(cuda, cache, &key, &labels, |rank| build(&preferred[rank]).filter(fits))
            }
            None => preferred.iter().filter_map(build).find(fits),
        };
        if best.is_some() || !settle {
            return Ok(best);
        }
        let mut smallest = None;
        for plan in [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK]
            .into_iter()
            .flat_map(candidates)
            .filter_map(|candidate| build(&candidate))
        {
            if fits(&plan) {
                return Ok(Some(plan));
            }
            smallest = smallest.into_iter().chain([plan]).min_by_key(|plan: &Arc<Plan>| plan.workspace_bytes);
        }
        Ok(smallest)
    }

    fn heuristics(&self, graph: &Arc<Descriptor>, mode: sys::cudnnBackendHeurMode_t) -> Result<Vec<Arc<Descriptor>>> {
        let mut heuristics = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .with_parts(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &[graph])?
            .with(CUDNN_ATTR_ENGINEHEUR_MODE, &[mode])?;
        if let Site::Description(card) = &self.site {
            heuristics = heuristics.with_parts(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, &[card])?;
        }
        heuristics.finalize()?.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CANDIDATES)
    }

    fn build(&self, convolution: Convolution, config: &Arc<Descriptor>, engine: Engine) -> Result<Plan> {
        let plan = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .with_parts(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &[config])?;
        let descriptor = match &self.site {
            Site::Description(card) => plan.with_parts(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, &[card])?,
            _ => plan.with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[self.handle()?])?,
        }
        .finalize()?;
        let workspace_bytes = descriptor.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)? as usize;
        Ok(Plan { convolution, workspace_bytes, engine, configuration: configuration(config, engine)?, descriptor })
    }

    fn handle(&self) -> Result<sys::cudnnHandle_t> {
        if let Site::Handle(handle) = self.site {
            Ok(handle)
        } else {
            Err(Error::Device("cuDNN has no card here".into()))
        }
    }
}

impl Drop for Planner {
    fn drop(&mut self) {
        self.plans = Mutex::default();
        if let Site::Handle(handle) = self.site {
            // SAFETY: it is ours, and its plans have gone.
            unsafe { sys::cudnnDestroy(handle) };
        }
    }
}

/// Needs cuDNN 9.8.
pub(super) fn describe_card(ordinal: usize) -> Result<String> {
    let card = Descriptor::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?
        .with(CUDNN_ATTR_DEVICEPROP_DEVICE_ID, &[ordinal as i32])?;
    card.finalize()?.text(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION)
}

/// A plan with the addresses of its tensors.
pub(super) struct Execution {
    plan: Arc<Plan>,
    addresses: Arc<Descriptor>,
}

impl Execution {
    pub fn new(plan: Arc<Plan>, tensors: &[u64], workspace: u64) -> Result<Self> {
        let addresses = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, plan.convolution.roles())?
            .with(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, tensors)?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[workspace])?
            .finalize()?;
        Ok(Self { plan, addresses })
    }

    pub fn enqueue(&self, planner: &Planner) -> Result<()> {
        // SAFETY: the addresses are of live tensors with the plan's shapes.
        check(self.plan.convolution, unsafe {
            sys::cudnnBackendExecute(planner.handle()?, self.plan.descriptor.raw, self.addresses.raw)
        })
    }
}
