use super::direct::{Direct, Epilogue};
use super::pack::{STRETCH, transpose};
use super::window::Window;
use crate::engine::device::cpu::math::{row, to_byte};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, chunks, parallel, tile};
use crate::engine::ops::conv::quantized::{Dequantize, PackQuantized, PackedQuantizedConv, Quantize, level};
use crate::engine::ops::norm::frozen_scale_and_shift;

const PIECE: usize = 1 << 14;

impl OnCpu for Quantize {
    fn run(&self, call: &mut Call<'_>) {
        let x = call.input::<f32>(0);
        let y = call.output::<u8>(0);
        parallel!(call, chunks(y, PIECE), |task, y, _| {
            let factor = self.quantization.scale.recip();
            let zero = self.quantization.zero();
            y.iter_mut().zip(&x[task * PIECE..]).for_each(|(y, x)| *y = to_byte(x * factor + zero));
        });
    }
}

impl OnCpu for Dequantize {
    fn run(&self, call: &mut Call<'_>) {
        let x = call.input::<u8>(0);
        let y = call.output::<f32>(0);
        parallel!(call, chunks(y, PIECE), |task, y, _| {
            let scale = self.quantization.scale;
            let zero = self.quantization.zero();
            y.iter_mut().zip(&x[task * PIECE..]).for_each(|(y, &x)| *y = (f32::from(x) - zero) * scale);
        });
    }
}

impl OnCpu for PackQuantized {
    fn run(&self, call: &mut Call<'_>) {
        let [filter, scales, affine, running] = std::array::from_fn(|index| call.input::<f32>(index));
        let columns = tile::columns(call.isa());
        let [multipliers, biases] = [1, 2].map(|index| call.output::<f32>(index));
        let Self { filters, length, quantization } = *self;
        let offset = quantization.offset();
        multipliers.fill(0.0);
        biases.fill(0.0);
        for k in 0..filters {
            let (gain, shift) = frozen_scale_and_shift(affine, running, k);
            multipliers[k] = quantization.input.scale * scales[k] * gain / quantization.output.scale;
            biases[k] = shift / quantization.output.scale + offset;
        }
        let panels = chunks(call.output::<f32>(0), length / 4 * columns);
        parallel!(call, panels, |task, panel, _| {
            let first = task * columns;
            for (stretch, lines) in panel.chunks_mut(STRETCH * columns).enumerate() {
                transpose(
                    lines,
                    columns,
                    filters - first,
                    #[inline(always)]
                    |k, words| {
                        let weights = &row(filter, first + k, length)[4 * stretch * STRETCH..];
                        let scale = scales[first + k];
                        bytemuck::cast_slice_mut::<f32, i8>(words)
                            .iter_mut()
                            .zip(weights)
                            .for_each(|(byte, &weight)| *byte = level(weight, scale));
                    },
                );
            }
        });
    }
}

impl OnCpu for PackedQuantizedConv {
    fn method(&self, isa: Isa) -> String {
        format!("{isa} direct")
    }

    fn scratch(&self, isa: Isa) -> Scratch {
        Direct::new(Window::new(self.0.geometry, false), isa).scratch()
    }

    fn run(&self, call: &mut Call<'_>) {
        let scale = Some(call.input(2));
        let bias = Some(call.input(3));
        let addend = self.0.quantization.residual.map(|_| call.input(4));
        let epilogue = Epilogue::<u8> {
            scale,
            bias,
            addend,
            addend_scale: self.0.quantization.residual_factor(),
            relu: false,
            activation: None,
        };
        Direct::new(Window::new(self.0.geometry, false), call.isa()).run(call, &epilogue);
    }
}
