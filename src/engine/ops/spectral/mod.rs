//! Spectral normalisation (Miyato et al. 2018): a weight over its largest singular value. All f32.
//!
//! The weight is a matrix `W` with a row for each output. Each run is one step of the power method from the state `u`:
//! `v = unit(Wᵀu)`, `σ = |Wv|` and `u = Wv/σ`. The gradient holds `u` and `v` still, as PyTorch's does.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{Result, Spec, Tape, Tensor};

/// The least length that a vector is divided by.
const SHORTEST: f32 = 1e-12;

impl Tape {
    pub fn spectral_norm(&mut self, weight: Tensor, u: Tensor) -> Result<Tensor> {
        let [rows] = self.f32_dims("spectral_norm", u)?;
        let spec = self.spec(weight).clone();
        self.expect("spectral_norm", weight, &Spec::f32(&[&[rows], spec.shape.get(1..).unwrap_or(&[])].concat()))?;
        let op = SpectralNorm { rows, columns: spec.elements() / rows };
        Ok(self.push(op, &[weight, u], [spec, Spec::f32(&[rows + op.columns + 1])])[0])
    }
}

/// `(weight, u) → (weight/σ, saved)`, where `saved` is the new `u`, then `v`, then σ.
#[derive(Clone, Copy, Debug)]
pub struct SpectralNorm {
    rows: usize,
    columns: usize,
}

impl Op for SpectralNorm {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let inputs = [call.incoming(tape, 0), call.outputs[0], call.outputs[1]];
        let spec = tape.spec(call.inputs[0]).clone();
        Ok(tape.push(SpectralNormGrad(*self), &inputs, [spec]).map(Some).into())
    }

    fn updates(&self, input: usize) -> bool {
        input == 1
    }
}

/// `(dy, y, saved) → (dy − ⟨dy, y⟩·u·vᵀ)/σ`
#[derive(Clone, Copy, Debug)]
pub struct SpectralNormGrad(SpectralNorm);

impl Op for SpectralNormGrad {}
