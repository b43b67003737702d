//! From ops to the kernels that a device runs.

use super::{Node, Source, Tensor, Value};
use crate::engine::Spec;
use crate::engine::device::cpu::Isa;
use crate::engine::device::cuda::Limits;
use crate::engine::device::{Backend, Device, Kernel};
use std::any::Any;
use std::sync::Arc;

/// What lowering needs to know of a device.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Cpu(Isa),
    Cuda(Limits),
}

impl Target {
    pub fn of(device: &Device) -> Self {
        match device.backend() {
            Backend::Cpu(cpu) => Self::Cpu(cpu.isa()),
            Backend::Cuda(cuda) => Self::Cuda(cuda.card.limits),
        }
    }
}

/// One call of a kernel.
pub struct Step {
    pub kernel: Arc<dyn Kernel>,
    pub layer: Arc<str>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The states among the inputs that it overwrites.
    pub updated: Vec<Tensor>,
}

impl Step {
    /// The kernel, if it is of this type.
    pub fn kernel_as<K: Kernel>(&self) -> Option<&K> {
        (&*self.kernel as &dyn Any).downcast_ref()
    }
}

/// The steps of a tape so far, and the tensors that they use.
pub struct Lowering {
    pub target: Target,
    /// Of the node that is being lowered.
    pub layer: Arc<str>,
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
}

impl Lowering {
    /// Adds a tensor that only steps see.
    pub fn temporary(&mut self, spec: Spec) -> Tensor {
        self.values.push(Value { spec, source: Source::Computed });
        Tensor::at(self.values.len() - 1)
    }

    /// The outputs of an earlier step that did the same work, unless one of its inputs has been updated since.
    pub fn earlier(&self, kernel: &impl Kernel, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
        let ids = |tensors: &[Tensor]| tensors.iter().map(|tensor| tensor.id).collect::<Vec<_>>();
        let work = format!("{kernel:?}");
        let inputs = ids(inputs);
        let mut current =
            self.steps.iter().rev().take_while(|step| step.updated.iter().all(|state| !inputs.contains(&state.id)));
        current
            .find(|step| ids(&step.inputs) == inputs && format!("{:?}", step.kernel) == work)
            .map(|step| step.outputs.clone())
    }

    /// A step whose outputs are new tensors, which it returns.
    pub fn push_temporaries(&mut self, kernel: impl Kernel, inputs: Vec<Tensor>, outputs: Vec<Spec>) -> Vec<Tensor> {
        let outputs: Vec<Tensor> = outputs.into_iter().map(|spec| self.temporary(spec)).collect();
        self.push(kernel, inputs, outputs.clone());
        outputs
    }

    pub fn push(&mut self, kernel: impl Kernel, inputs: Vec<Tensor>, outputs: Vec<Tensor>) {
        self.steps.push(Step {
            kernel: Arc::new(kernel),
            layer: self.layer.clone(),
            inputs,
            outputs,
            updated: Vec::new(),
        });
    }
}

/// Turns a recorded op into the kernels that a target runs.
pub trait Lower {
    fn lower(&self, node: &Node, lowering: &mut Lowering);
}

/// Most ops are their own kernel.
impl<K: Kernel + Clone> Lower for K {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        let inputs = node.inputs.clone();
        let outputs = node.outputs.clone();
        let updated = node.updated().collect();
        lowering.steps.push(Step {
            kernel: Arc::new(self.clone()),
            layer: node.layer.clone(),
            inputs,
            outputs,
            updated,
        });
    }
}
