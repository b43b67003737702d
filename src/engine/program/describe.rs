//! What each step of a program is, for profiles.

use crate::engine::device::KernelInfo;
use crate::engine::tape::{Step, Value};
use crate::engine::{DType, Spec, Tensor};

/// A step's layer, op, kernels and work.
#[derive(Clone, Debug, serde::Serialize)]
pub struct StepInfo {
    pub layer: String,
    pub op: String,
    /// The filter, the stride and what has been fused in, where the op has them.
    pub detail: String,
    /// The shapes of the first input and the first output.
    pub shape: String,
    pub kernels: Vec<KernelInfo>,
    pub flops: usize,
    /// Each operand once, and what the op must read or write again.
    pub bytes: usize,
    /// The type whose compute ceiling applies.
    #[serde(skip)]
    pub arithmetic: DType,
}

impl StepInfo {
    pub(super) fn of(step: &Step, values: &[Value], kernels: Vec<KernelInfo>) -> Self {
        let spec = |tensor: &Tensor| &values[tensor.id].spec;
        let first =
            |tensors: &[Tensor]| tensors.first().map(|tensor| format!("{:?}", spec(tensor))).unwrap_or_default();
        let operands = step.inputs.iter().chain(&step.outputs).chain(&step.updated).map(spec);
        Self {
            layer: step.layer.to_string(),
            op: format!("{:?}", step.kernel).chars().take_while(char::is_ascii_alphanumeric).collect(),
            detail: step.kernel.detail(),
            shape: format!("{} → {}", first(&step.inputs), first(&step.outputs))
                .replace(", ", "×")
                .trim_matches([' ', '→'])
                .into(),
            kernels,
            flops: step.kernel.flops(),
            bytes: operands.map(Spec::bytes).sum::<usize>() + step.kernel.reread_bytes(),
            arithmetic: step.kernel.arithmetic(),
        }
    }
}
