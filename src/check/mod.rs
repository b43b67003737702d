//! One table of cases that every check of the engine runs: on each CPU instruction set, through the CUDA simulator,
//! and on a real card under `c2net-bench check`.

mod backbone_table;
mod compare;
mod conv_table;
mod differences;
mod fusions;
mod image_table;
mod model_shapes;
mod table;
mod tile_table;
mod whole_model;

pub use crate::engine::tape::Verdict;
pub use conv_table::convolution_case;
pub use fusions::{Fusion, fusions};
pub use model_shapes::{model_cases, tape_cases};
pub use table::small_cases;
pub use tile_table::tile_cases;
pub use whole_model::WholeModel;

use crate::engine::ops::tiled::group;
use crate::engine::program::fuse;
use crate::engine::random::Stream;
use crate::engine::tape::Source;
use crate::engine::{DType, Device, HostTensor, Result, Spec, State, Tape, Tensor};

/// How many elements are compared of a result at its real size.
const SAMPLES: usize = 256;

type Record = dyn Fn(&mut Recording) -> Result<Vec<Tensor>> + Send + Sync;

/// A few ops on random inputs.
pub struct Case {
    pub name: String,
    /// The most elements of each result that are compared.
    samples: usize,
    /// Returns the case's results.
    record: Box<Record>,
}

/// A case's tape.
pub struct Recording {
    pub tape: Tape,
    device: Device,
    /// The inputs to differentiate by.
    variables: Vec<Tensor>,
    /// Each result with the random gradient that reaches it.
    seeds: Vec<(Tensor, Tensor)>,
    gradients: Vec<Tensor>,
    /// Inputs that are not drawn.
    given: Vec<(Tensor, HostTensor)>,
    /// Part of the gradient is blocked on purpose, so finite differences would disagree.
    detaches: bool,
}

impl Recording {
    fn input(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        self.tape.input(Spec::new(dtype, shape))
    }

    fn given(&mut self, shape: &[usize], words: &[u32]) -> Tensor {
        let input = self.input(DType::U32, shape);
        self.given.push((input, HostTensor::from_fn(self.tape.spec(input).clone(), |index| words[index].into())));
        input
    }

    fn variable(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let variable = self.input(dtype, shape);
        self.variables.push(variable);
        variable
    }

    fn state(&mut self, shape: &[usize]) -> Result<Tensor> {
        Ok(self.tape.state(&State::zeros(&self.device, Spec::f32(shape))?))
    }

    /// Random contents for each input and state, from the domain of the first op that reads it.
    fn draw(&self, name: &str) -> Vec<Option<HostTensor>> {
        let draw = |(id, spec): (usize, &Spec)| {
            if let Some((_, contents)) = self.given.iter().find(|(input, _)| input.id == id) {
                return contents.clone();
            }
            self.tape.domain_of(Tensor::at(id)).draw(spec, Stream::new(id as u64).named(name))
        };
        let values = self.tape.values.iter().enumerate();
        values.map(|(id, value)| (!matches!(value.source, Source::Computed)).then(|| draw((id, &value.spec)))).collect()
    }
}

/// Merges ops as the compiler will for a card, or for the CPU.
fn fuse_for(on_cuda: bool, tape: &mut Tape) {
    fuse(tape);
    group(tape, on_cuda);
}

impl Case {
    fn new(name: String, record: impl Fn(&mut Recording) -> Result<Vec<Tensor>> + Send + Sync + 'static) -> Self {
        Self { name, samples: usize::MAX, record: Box::new(record) }
    }

    /// Records the case and its gradients, and keeps every tensor that fusion leaves, so that each op is judged on
    /// the inputs that it really had.
    pub fn record(&self, device: &Device) -> Result<Recording> {
        let (variables, seeds, gradients, given) = Default::default();
        let mut recording = Recording {
            tape: Tape::new(),
            device: device.clone(),
            variables,
            seeds,
            gradients,
            given,
            detaches: false,
        };
        let results = (self.record)(&mut recording)?;
        let tape = &mut recording.tape;
        if !recording.variables.is_empty() {
            recording.seeds = results.iter().map(|&result| (result, tape.input(tape.spec(result).clone()))).collect();
            recording.gradients = tape.backward_from(&recording.seeds, &recording.variables)?;
        }
        tape.outputs.extend(results.iter().chain(&recording.gradients));
        let mut fused = tape.clone();
        fuse_for(device.is_cuda(), &mut fused);
        tape.outputs.extend(fused.nodes.iter().flat_map(|node| node.outputs.iter().copied().chain(node.updated())));
        Ok(recording)
    }
}
