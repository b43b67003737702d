//! Ops that treat each element alone.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

impl Tape {
    /// An f32 constant.
    pub fn fill(&mut self, value: f32, shape: &[usize]) -> Tensor {
        self.filled(value, Spec::f32(shape))
    }

    pub(crate) fn zeros_like(&mut self, tensor: Tensor) -> Tensor {
        self.filled(0.0, self.spec(tensor).clone())
    }

    pub(super) fn filled(&mut self, value: f32, spec: Spec) -> Tensor {
        self.push(Fill { dtype: spec.dtype, length: spec.elements(), value }, &[], [spec])[0]
    }

    /// `scale * x`, rounded to `dtype`.
    pub fn convert(&mut self, x: Tensor, scale: f32, dtype: DType) -> Result<Tensor> {
        let from = self.float_type("convert", x)?;
        let spec = Spec { dtype, ..self.spec(x).clone() };
        require!(dtype.is_float(), "convert", "{dtype} is not a floating-point type");
        require!(from == dtype || from.size() != dtype.size(), "convert", "{from} to {dtype} goes through f32");
        if from == dtype && scale == 1.0 {
            return Ok(x);
        }
        Ok(self.push(Convert { from, to: dtype, length: spec.elements(), scale }, &[x], [spec])[0])
    }

    pub fn cast(&mut self, x: Tensor, dtype: DType) -> Result<Tensor> {
        self.convert(x, 1.0, dtype)
    }

    /// `weights[0] * a + weights[1] * b`
    pub fn combine(&mut self, a: Tensor, b: Tensor, weights: [f32; 2]) -> Result<Tensor> {
        let dtype = self.float_type("combine", a)?;
        let spec = self.spec(a).clone();
        self.expect("combine", b, &spec)?;
        Ok(self.push(Combine { dtype, length: spec.elements(), weights }, &[a, b], [spec])[0])
    }

    pub fn add(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.combine(a, b, [1.0, 1.0])
    }

    /// `x` where it is positive and `slope * x` elsewhere. A slope of 0 is ReLU.
    pub fn leaky_relu(&mut self, x: Tensor, slope: f32) -> Result<Tensor> {
        self.rectify(x, x, slope)
    }

    fn rectify(&mut self, x: Tensor, gate: Tensor, slope: f32) -> Result<Tensor> {
        let dtype = self.float_type("leaky_relu", x)?;
        let spec = self.spec(x).clone();
        Ok(self.push(Rectify { dtype, length: spec.elements(), slope }, &[x, gate], [spec])[0])
    }
}

/// `() → y`, which is `value` everywhere.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    dtype: DType,
    length: usize,
    value: f32,
}

impl Op for Fill {}

/// `(x) → scale · x`, in another type.
#[derive(Clone, Copy, Debug)]
pub struct Convert {
    pub(super) from: DType,
    pub(super) to: DType,
    pub(super) length: usize,
    pub(super) scale: f32,
}

impl Convert {
    /// Whether it makes f32 of the same values.
    pub fn only_widens(&self) -> bool {
        self.to == DType::F32 && self.scale == 1.0
    }
}

impl Op for Convert {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        Ok(vec![Some(tape.convert(dy, self.scale, self.from)?)])
    }
}

/// `(a, b) → weights[0] · a + weights[1] · b`
#[derive(Clone, Copy, Debug)]
pub struct Combine {
    pub(super) dtype: DType,
    pub(super) length: usize,
    pub weights: [f32; 2],
}

impl Op for Combine {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        self.weights.iter().map(|&weight| tape.convert(dy, weight, self.dtype).map(Some)).collect()
    }
}

/// `(x, gate) → x` where the gate is positive and `slope * x` elsewhere, which is its own gradient.
#[derive(Clone, Copy, Debug)]
pub struct Rectify {
    dtype: DType,
    length: usize,
    slope: f32,
}

impl Op for Rectify {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let dy = call.incoming(tape, 0);
        Ok(vec![Some(tape.rectify(dy, call.inputs[1], self.slope)?)])
    }
}
