//! Fused kernels beside the separate ones that they replace, at ResNet-50's sizes.

use super::{Case, Recording};
use crate::engine::DType::{self, F32};
use crate::engine::nn::{Mode, Rule};
use crate::engine::ops::optimizer::Slot;
use crate::engine::ops::{frm, strip};
use crate::engine::{Result, Tensor};

/// The same work as one fused kernel and as separate ones.
pub struct Fusion {
    pub name: &'static str,
    pub fused: Case,
    pub unfused: Case,
}

/// Records the work, fused or not.
type Either = fn(&mut Recording, DType, usize, bool) -> Result<Tensor>;

pub fn fusions(dtype: DType, batch: usize) -> Vec<Fusion> {
    let all: [(&str, Either); 4] = [
        ("conv + batch norm + residual + ReLU, inference", convolution),
        ("batch norm + residual + ReLU, forward and backward", batch_norm),
        ("split + strip attention + FRM, inference", head),
        ("AdamW over 100 tensors", update),
    ];
    let fusion = |(name, record): (&'static str, Either)| {
        let case = |fused| Case {
            samples: super::SAMPLES,
            ..Case::new(name.into(), move |r| record(r, dtype, batch, fused).map(|result| vec![result]))
        };
        Fusion { name, fused: case(true), unfused: case(false) }
    };
    all.map(fusion).into()
}

fn normalise(
    r: &mut Recording,
    x: Tensor,
    affine: Tensor,
    residual: Tensor,
    mode: Mode,
    fused: bool,
) -> Result<Tensor> {
    let parameters = [affine, r.state(&[2, 256])?];
    if fused {
        return r.tape.batch_norm(x, parameters, Some(residual), true, mode);
    }
    let normalised = r.tape.batch_norm(x, parameters, None, false, mode)?;
    let sum = r.tape.add(normalised, residual)?;
    r.tape.leaky_relu(sum, 0.0)
}

fn convolution(r: &mut Recording, dtype: DType, batch: usize, fused: bool) -> Result<Tensor> {
    let x = r.input(dtype, &[batch, 56, 56, 64]);
    let residual = r.input(dtype, &[batch, 56, 56, 256]);
    let filter = r.state(&[256, 1, 1, 64])?;
    let affine = r.state(&[2, 256])?;
    let y = r.tape.conv(x, filter, 1, 0)?;
    if !fused {
        // What the host may read cannot be fused away.
        r.tape.output(y);
    }
    normalise(r, y, affine, residual, Mode::Inference, fused)
}

fn batch_norm(r: &mut Recording, dtype: DType, batch: usize, fused: bool) -> Result<Tensor> {
    let [x, residual] = [(); 2].map(|()| r.variable(dtype, &[2 * batch, 56, 56, 256]));
    let affine = r.variable(F32, &[2, 256]);
    normalise(r, x, affine, residual, Mode::Training, fused)
}

fn head(r: &mut Recording, dtype: DType, batch: usize, fused: bool) -> Result<Tensor> {
    let projected = r.input(dtype, &[batch, 7, 7, 16 + 256]);
    let strip = r.state(&[strip::weight_lengths(16).iter().sum()])?;
    let frm = r.state(&[frm::weight_lengths(256, 16).iter().sum()])?;
    if fused {
        return Ok(r.tape.refine(projected, 16, strip, frm)?[0]);
    }
    let [scores, features] = r.tape.split(projected, 16)?;
    let attention = r.tape.strip_attention(scores, strip)?;
    r.tape.frm(features, attention, frm)
}

fn update(r: &mut Recording, _dtype: DType, _batch: usize, fused: bool) -> Result<Tensor> {
    let rule = Rule::AdamW { betas: [0.9, 0.999], epsilon: 1e-8, decay: 0.05 };
    let mut slots = Vec::new();
    for length in [512, 65_536].repeat(50) {
        let states = (0..3).map(|_| r.state(&[length])).collect::<Result<_>>()?;
        slots.push(Slot { gradient: r.input(F32, &[length]), states, rate_scale: 1.0, decay_scale: 1.0 });
    }
    let pace = r.input(F32, &[3]);
    let norm = r.input(F32, &[]);
    slots
        .chunks(if fused { slots.len() } else { 1 })
        .try_for_each(|slots| r.tape.update(rule, pace, norm, 10.0, slots))?;
    Ok(norm)
}
