//! Convolution on the CPU. All three passes are matrix products through one micro-kernel, [`tile`].
//!
//! [`tile`]: crate::engine::device::cpu::tile

#![allow(clippy::redundant_closure, reason = "only a closure can be forced inline, into AVX2 code")]

mod direct;
mod filter_grad;
mod pack;
mod quantized;
mod slab;
mod transforms;
mod window;
mod winograd;
mod winograd_filter_grad;
mod winograd_passes;

pub(super) use winograd::tile_side;

use super::{FilterGrad, Geometry, JoinedConv, PackedConv, PackedInputGrad};
use crate::engine::DType;
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch};
use crate::engine::tensor::{Float, with_float};
use direct::{Direct, Epilogue};
use filter_grad::DirectFilterGrad;
use window::Window;
use winograd::Winograd;
use winograd_filter_grad::WinogradFilterGrad;

/// With fewer, the threads would often wait for the one that took a last task.
const TASKS_FOR_A_THREAD: usize = 4;

/// The values in one 32-bit word of the micro-kernel's depth.
#[inline(always)]
fn per_word(dtype: DType) -> usize {
    4 / dtype.size()
}

/// The most even block length, a multiple of `unit`, that cuts `total` into blocks of about `limit` or less.
fn even_blocks(total: usize, limit: usize, unit: usize) -> usize {
    total.div_ceil(total.div_ceil(limit)).next_multiple_of(unit)
}

fn scratch(geometry: Geometry, backward: bool, isa: Isa) -> Scratch {
    let window = Window::new(geometry, backward);
    Winograd::new(window, isa).map_or_else(|| Direct::new(window, isa).scratch(), |winograd| winograd.scratch())
}

fn method(geometry: &Geometry, isa: Isa) -> String {
    match tile_side(geometry, isa) {
        Some(side) => format!("{isa} Winograd F({side}, 3)"),
        None => format!("{isa} direct"),
    }
}

fn convolve<T: Float>(geometry: Geometry, backward: bool, call: &mut Call<'_>, epilogue: &Epilogue<'_, T>) {
    let window = Window::new(geometry, backward);
    match Winograd::new(window, call.isa()) {
        Some(winograd) => winograd.run(call, epilogue),
        None => Direct::new(window, call.isa()).run(call, epilogue),
    }
}

impl OnCpu for PackedConv {
    fn method(&self, isa: Isa) -> String {
        method(&self.0.geometry, isa)
    }

    fn scratch(&self, isa: Isa) -> Scratch {
        scratch(self.0.geometry, false, isa)
    }

    fn run(&self, call: &mut Call<'_>) {
        let geometry = self.0.geometry;
        let norm = self.0.norm;
        with_float!(geometry.dtype, T => {
            let bias = norm.map(|_| call.input(2));
            let addend = norm.filter(|norm| norm.residual).map(|_| call.input(3));
            let relu = norm.is_some_and(|norm| norm.relu);
            convolve::<T>(geometry, false, call, &Epilogue { bias, addend, relu, activation: self.2, ..Epilogue::NONE });
        });
    }
}

impl OnCpu for PackedInputGrad {
    fn method(&self, isa: Isa) -> String {
        method(&self.0.geometry, isa)
    }

    fn scratch(&self, isa: Isa) -> Scratch {
        scratch(self.0.geometry, true, isa)
    }

    fn run(&self, call: &mut Call<'_>) {
        let geometry = self.0.geometry;
        with_float!(geometry.dtype, T => {
            let addend = self.0.addend.then(|| call.input(2));
            convolve::<T>(geometry, true, call, &Epilogue { addend, ..Epilogue::NONE });
        });
    }
}

impl JoinedConv {
    fn direct(&self, isa: Isa) -> Direct {
        Direct::joined(Window::new(self.main, false), Some(Window::new(self.shortcut, false)), isa)
    }
}

impl OnCpu for JoinedConv {
    fn method(&self, isa: Isa) -> String {
        method(&self.main, isa)
    }

    fn scratch(&self, isa: Isa) -> Scratch {
        self.direct(isa).scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        let bias = Some(call.input(2));
        with_float!(self.main.dtype, T => {
            let epilogue = Epilogue::<T> { bias, relu: self.relu, ..Epilogue::NONE };
            self.direct(call.isa()).run(call, &epilogue);
        });
    }
}

impl OnCpu for FilterGrad {
    fn method(&self, isa: Isa) -> String {
        format!("{isa} {}", if WinogradFilterGrad::new(self.0, isa).is_some() { "Winograd F(4, 3)" } else { "direct" })
    }

    fn scratch(&self, isa: Isa) -> Scratch {
        match WinogradFilterGrad::new(self.0, isa) {
            Some(winograd) => winograd.scratch(),
            None => DirectFilterGrad::new(self.0).scratch(),
        }
    }

    fn run(&self, call: &mut Call<'_>) {
        with_float!(self.0.dtype, T => match WinogradFilterGrad::new(self.0, call.isa()) {
            Some(winograd) => winograd.run::<T>(call),
            None => DirectFilterGrad::new(self.0).run::<T>(call),
        });
    }
}
