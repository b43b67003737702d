use super::{Combine, Convert, Fill, Rectify};
use crate::engine::device::cpu::{Call, OnCpu, chunks, parallel};
use crate::engine::tensor::{Float, with_float};

const PIECE: usize = 1 << 14;

/// `output = function(first input, last input)`
fn map<From: Float, To: Float>(call: &mut Call<'_>, function: impl Fn(f32, f32) -> f32 + Sync) {
    let a = call.input::<From>(0);
    let b = call.input::<From>(call.inputs().count() - 1);
    let y = call.output::<To>(0);
    parallel!(call, chunks(y, PIECE), |task, y, _| {
        for ((y, a), b) in y.iter_mut().zip(&a[task * PIECE..]).zip(&b[task * PIECE..]) {
            *y = To::narrow(function(a.widen(), b.widen()));
        }
    });
}

impl OnCpu for Fill {
    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.dtype, T => call.output::<T>(0).fill(T::narrow(self.value)));
    }
}

impl OnCpu for Convert {
    fn run(&self, call: &mut Call<'_>) {
        let scale = self.scale;
        with_float!(self.from, From => with_float!(self.to, To => map::<From, To>(call, move |x, _| scale * x)));
    }
}

impl OnCpu for Combine {
    fn run(&self, call: &mut Call<'_>) {
        let weights = self.weights;
        with_float!(self.dtype, T => map::<T, T>(call, move |a, b| weights[0] * a + weights[1] * b));
    }
}

impl OnCpu for Rectify {
    fn run(&self, call: &mut Call<'_>) {
        let slope = self.slope;
        with_float!(self.dtype, T => map::<T, T>(call, move |x, gate| if gate > 0.0 { x } else { slope * x }));
    }
}
