//! The activations, on the CPU and in f64. `kernels/activation.cuh` has them for CUDA.

use crate::engine::device::cpu::math::{exp, normal_tail, quick_sigmoid, relu, sigmoid};
use crate::engine::tensor::Float;
use std::f64::consts::{FRAC_1_SQRT_2, TAU};

/// A function of each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// The slope below zero, from 0 for ReLU to 1 for none.
    Leaky(f32),
    Sigmoid,
    /// `x · Φ(x)`, with the normal distribution itself, as in PyTorch.
    Gelu,
    /// `x · sigmoid(x)`
    Silu,
}

/// Evaluates the body with the activation as a constant, so that its loop has no branch and vectorises.
macro_rules! specialised {
    ($activation:expr, |$constant:ident| $body:expr) => {
        specialised!($activation, $constant, $body, Sigmoid Gelu Silu)
    };
    ($activation:expr, $constant:ident, $body:expr, $($plain:ident)*) => {
        match $activation {
            Activation::Leaky(slope) => {
                let $constant = Activation::Leaky(slope);
                $body
            }
            $(Activation::$plain => {
                let $constant = Activation::$plain;
                $body
            })*
        }
    };
}
pub(super) use specialised;

impl Activation {
    pub const NONE: Self = Self::Leaky(1.0);
    pub const RELU: Self = Self::Leaky(0.0);

    /// Whether its derivative needs the input. The others' follow from the output, which the next layer keeps anyway.
    pub fn keeps_input(self) -> bool {
        matches!(self, Self::Gelu | Self::Silu)
    }

    #[inline(always)]
    pub(super) fn of(self, x: f32) -> f32 {
        match self {
            Self::Leaky(slope) => x * if x > 0.0 { 1.0 } else { slope },
            Self::Sigmoid => sigmoid(x),
            Self::Gelu => {
                let distance = x.abs().clamp(0.0, 8.0);
                relu(x) - distance * normal_tail(distance)
            }
            Self::Silu => x * quick_sigmoid(x),
        }
    }

    /// `kept` is the input or the output, as [`Activation::keeps_input`] says.
    #[inline(always)]
    pub(super) fn derivative(self, kept: f32) -> f32 {
        match self {
            Self::Leaky(_) if kept > 0.0 => 1.0,
            Self::Leaky(slope) => slope,
            Self::Sigmoid => kept * (1.0 - kept),
            Self::Gelu => {
                let below = 0.5 + (0.5 - normal_tail(kept.abs().clamp(0.0, 8.0))).copysign(kept);
                below + kept * exp(-0.5 * kept * kept) * 0.398_942_3
            }
            Self::Silu => {
                let gate = quick_sigmoid(kept);
                gate * (1.0 + kept * (1.0 - gate))
            }
        }
    }

    #[inline(always)]
    pub(in crate::engine::ops) fn apply_in_place<T: Float>(self, values: &mut [T]) {
        specialised!(self, |activation| for value in values {
            *value = T::narrow(activation.of(value.widen()));
        });
    }

    pub(in crate::engine::ops) fn exactly(self, x: f64) -> f64 {
        match self {
            Self::Leaky(slope) => x.max(f64::from(slope) * x),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::Silu => x / (1.0 + (-x).exp()),
        }
    }

    pub(super) fn exact_derivative(self, kept: f64) -> f64 {
        let gate = Self::Sigmoid.exactly(kept);
        match self {
            Self::Leaky(_) if kept > 0.0 => 1.0,
            Self::Leaky(slope) => slope.into(),
            Self::Sigmoid => kept * (1.0 - kept),
            Self::Gelu => 0.5 * libm::erfc(-kept * FRAC_1_SQRT_2) + kept * (-0.5 * kept * kept).exp() / TAU.sqrt(),
            Self::Silu => gate * (1.0 + kept * (1.0 - gate)),
        }
    }

    /// Such as ` +gelu`, for profiles.
    pub(in crate::engine::ops) fn text(self) -> &'static str {
        match self {
            Self::NONE => "",
            Self::Leaky(_) => " +relu",
            Self::Sigmoid => " +sigmoid",
            Self::Gelu => " +gelu",
            Self::Silu => " +silu",
        }
    }
}
