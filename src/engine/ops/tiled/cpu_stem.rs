//! ResNet's stem on the CPU, from bytes to the pooled map, so that neither the normalised image nor the full map reaches memory.
//!
//! A task is a band of pooled rows. It converts the image's rows into a strip with zeros around it, where each row of the filter is
//! one segment for the micro-kernel. It then convolves row by row into a ring of three, and pools from that.
//!
//! An int8 model's stem multiplies pairs of i16. Its sums are exact, so every processor gives the same bytes.

use super::{Problem, StemProblem};
use crate::engine::device::Cost;
use crate::engine::device::cpu::math::{row, row_mut};
use crate::engine::device::cpu::tile::{self, Finish, MicroKernels, ROWS, Segment, Tile};
use crate::engine::device::cpu::{Call, Isa, OnCpu, Scratch, Shared, carve, parallel, tasks};
use crate::engine::device::cuda::{LaunchPlan, OnCuda};
use crate::engine::ops::conv::quantized::Quantization;
use crate::engine::ops::input::Normalisation;
use crate::engine::ops::norm::frozen_scale_and_shift;
use crate::engine::tape::{Lowering, Node};
use crate::engine::tensor::{Element, Float, bf16};
use crate::engine::{DType, Result, Spec};
use bytemuck::Pod;
use std::ptr::null;

const FILTERS: usize = 64;
const KERNEL: usize = 7;
const PADDING: usize = 3;
/// The values under one row of the filter.
const LINE: usize = 3 * KERNEL;
/// The most pooled rows in a task. Neighbouring bands both compute the row between them.
const MOST_BAND_ROWS: usize = 14;
/// In i16, a pixel is so many times its distance from the mean, and a filter's largest weight is so large. No sum can then overflow.
const PIXEL_LEVELS: f32 = 16.0;
const LARGEST_WEIGHT: f32 = 3500.0;

/// The words under one row of the filter. Pairs end with a weight of zero.
fn line_words(dtype: DType) -> usize {
    if dtype == DType::F32 { LINE } else { LINE.div_ceil(2) }
}

pub fn lower(problem: StemProblem, isa: Isa, node: &Node, lowering: &mut Lowering) {
    let StemProblem { normalisation, output, .. } = problem;
    let dtype = problem.result_type();
    let pack = PackStemPanels { dtype, normalisation, output, columns: tile::columns(isa) };
    let specs = [KERNEL * line_words(dtype) * FILTERS, FILTERS, FILTERS].map(|words| Spec::f32(&[words]));
    let packed = lowering.push_temporaries(pack, node.inputs[1..].to_vec(), specs.into());
    lowering.push(StemAndPool(problem), [&node.inputs[..1], &packed].concat(), node.outputs.clone());
}

/// `(filter, affine, running) → (panels, multipliers, biases)`. Only int8 uses the multipliers.
#[derive(Debug)]
struct PackStemPanels {
    /// Of the stem's result.
    dtype: DType,
    normalisation: Normalisation,
    output: Option<Quantization>,
    columns: usize,
}

impl PackStemPanels {
    fn put<W: Pod>(&self, panels: &mut [f32], filter: usize, weights: impl Iterator<Item = W>) {
        let per_word = 4 / size_of::<W>();
        let line_words = line_words(self.dtype);
        let panel = row_mut(panels, filter / self.columns, KERNEL * line_words * self.columns);
        let panel: &mut [W] = bytemuck::cast_slice_mut(panel);
        for (index, weight) in weights.enumerate() {
            let word = index / LINE * line_words + index % LINE / per_word;
            panel[(word * self.columns + filter % self.columns) * per_word + index % LINE % per_word] = weight;
        }
    }
}

impl OnCpu for PackStemPanels {
    fn run(&self, call: &mut Call<'_>) {
        let [filters, affine, running] = std::array::from_fn(|index| call.input::<f32>(index));
        let [panels, multipliers, biases] = std::array::from_fn(|index| call.output::<f32>(index));
        panels.fill(0.0);
        multipliers.fill(1.0);
        for (k, weights) in filters.chunks_exact(KERNEL * LINE).enumerate() {
            let (scale, shift) = frozen_scale_and_shift(affine, running, k);
            biases[k] = shift;
            let weights = weights.iter().map(|weight| weight * scale);
            match self.output {
                None if self.dtype == DType::F32 => self.put(panels, k, weights),
                None => self.put(panels, k, weights.map(bf16::narrow)),
                Some(output) => {
                    let deviations = self.normalisation.deviation.iter().cycle();
                    let weights =
                        weights.zip(deviations).map(|(weight, deviation)| weight / (255.0 * PIXEL_LEVELS * deviation));
                    let level = weights.clone().map(f32::abs).fold(f32::MIN_POSITIVE, f32::max) / LARGEST_WEIGHT;
                    self.put(panels, k, weights.map(|weight| (weight / level).round() as i16));
                    multipliers[k] = level / output.scale;
                    biases[k] = shift / output.scale;
                }
            }
        }
    }
}

/// `(pixels, panels, multipliers, biases) → y`
#[derive(Debug)]
struct StemAndPool(StemProblem);

/// A type of result. Rectified values are in the order of their bits, with NaN above all, so the pool compares whole numbers.
trait Rectified: Element {
    type Bits: Pod + Ord + Send;
    /// What the strip holds.
    type Sample: Pod;

    /// Without the sign, which a zero or NaN may have.
    fn magnitude(bits: Self::Bits) -> Self::Bits;
    fn sample(normalisation: &Normalisation, colour: [f32; 3]) -> [Self::Sample; 3];
}

macro_rules! rectified_floats {
    ($($float:ty: $bits:ty),*) => {$(
        impl Rectified for $float {
            type Bits = $bits;
            type Sample = Self;

            #[inline(always)]
            fn magnitude(bits: $bits) -> $bits {
                bits & (<$bits>::MAX >> 1)
            }

            #[inline(always)]
            fn sample(normalisation: &Normalisation, colour: [f32; 3]) -> [Self; 3] {
                normalisation.apply(colour)
            }
        }
    )*};
}

rectified_floats!(f32: u32, bf16: u16);

impl Rectified for u8 {
    type Bits = u8;
    type Sample = i16;

    #[inline(always)]
    fn magnitude(bits: u8) -> u8 {
        bits
    }

    #[inline(always)]
    fn sample(normalisation: &Normalisation, colour: [f32; 3]) -> [i16; 3] {
        // Adding this leaves the nearest whole number in the low bits, and vectorises.
        std::array::from_fn(|c| {
            ((colour[c] - 255.0 * normalisation.mean[c]) * PIXEL_LEVELS + 12_582_912.0).to_bits() as i16
        })
    }
}

impl StemAndPool {
    fn map_side(&self) -> usize {
        self.0.size.div_ceil(2)
    }

    /// The values in a row of the strip. The last patch's zero weight reaches one past the padding.
    fn strip_row(&self) -> usize {
        (3 * (self.0.size + 2 * PADDING) + 1).next_multiple_of(16)
    }

    /// The strip, and the ring with one more row for the maximum down it.
    fn scratch_lengths(&self) -> [usize; 2] {
        [(4 * MOST_BAND_ROWS + KERNEL) * self.strip_row(), 4 * self.map_side() * FILTERS]
    }

    /// Writes these rows of the padded image.
    #[inline(always)]
    fn fill_strip<R: Rectified>(&self, image: &[u8], rows: std::ops::Range<usize>, strip: &mut [R::Sample]) {
        let StemProblem { size, normalisation, .. } = self.0;
        for (padded_y, line) in rows.zip(strip.chunks_exact_mut(self.strip_row())) {
            line.fill(bytemuck::Zeroable::zeroed());
            let y = padded_y.wrapping_sub(PADDING);
            if y < size {
                let samples = line[3 * PADDING..].as_chunks_mut::<3>().0;
                for (sample, pixel) in samples.iter_mut().zip(row(image, y, 3 * size).as_chunks::<3>().0) {
                    *sample = R::sample(&normalisation, pixel.map(f32::from));
                }
            }
        }
    }

    fn compute<R: Rectified>(&self, call: &mut Call<'_>, kernels: MicroKernels) {
        let StemProblem { batch, size, .. } = self.0;
        let pixels = call.input::<u8>(0);
        let [panels, multipliers, biases] = [1, 2, 3].map(|index| call.input::<f32>(index));
        let pooled = Shared::new(bytemuck::cast_slice_mut::<R, R::Bits>(call.output(0)));
        let columns = tile::columns(call.isa());
        let line_words = line_words(R::DTYPE);
        let side = self.map_side();
        let pooled_side = self.0.pooled_side();
        let band_rows = pooled_side.div_ceil((2 * call.threads()).div_ceil(batch)).min(MOST_BAND_ROWS);
        let bands = pooled_side.div_ceil(band_rows);

        // `strip` starts at the first of the seven rows that this row of the map reads.
        let convolve_row = |strip: &[R::Sample], line: &mut [R::Bits]| {
            for range in tile::cut(side) {
                let xs: [usize; ROWS] = std::array::from_fn(|row| (range.start + row).min(range.end - 1));
                let segments: [Segment; KERNEL] = std::array::from_fn(|r| {
                    let samples = row(strip, r, self.strip_row()).as_ptr();
                    Segment::new(xs.map(|x| samples.wrapping_add(6 * x).cast()), r * line_words, line_words)
                });
                let offsets = &xs.map(|x| x * FILTERS * size_of::<R>());
                for first in (0..FILTERS).step_by(columns) {
                    let panel = panels[first * KERNEL * line_words..].as_ptr();
                    let target = line[first..].as_mut_ptr().cast();
                    let bias = biases[first..].as_ptr();
                    let scale = multipliers[first..].as_ptr();
                    let finish =
                        Finish { dtype: R::DTYPE, target, addend: null(), bias, scale, addend_scale: 0.0, relu: true };
                    let tile = Tile { segments: &segments, panels: [panel; 2], offsets, finish, upcoming: [panel; 2] };
                    // SAFETY: the patches lie in the strip's rows, the pixels in the line, and the filters fill whole panels.
                    unsafe { kernels.for_rows(range.len())(&tile) };
                }
            }
        };

        parallel!(call, tasks(batch * bands), |task, (), scratch| {
            let image = task / bands;
            let first_row = task % bands * band_rows;
            let rows = first_row..pooled_side.min(first_row + band_rows);
            // Padding repeats the middle row or column.
            let around = |out: usize| [(2 * out).saturating_sub(1), 2 * out, (2 * out + 1).min(side - 1)];
            let top = around(rows.start)[0];
            let bottom = around(rows.end - 1)[2];
            let [strip, ring] = carve(scratch, self.scratch_lengths());
            let strip: &mut [R::Sample] = bytemuck::cast_slice_mut(strip);
            let length = side * FILTERS;
            let [ring, maxima] = carve(bytemuck::cast_slice_mut::<f32, R::Bits>(ring), [3 * length, length]);
            self.fill_strip::<R>(row(pixels, image, 3 * size * size), 2 * top..2 * bottom + KERNEL, strip);

            let mut next_y = top;
            for out_y in rows {
                while next_y <= around(out_y)[2] {
                    convolve_row(&strip[2 * (next_y - top) * self.strip_row()..], row_mut(ring, next_y % 3, length));
                    next_y += 1;
                }
                write_largest::<R>(around(out_y).map(|y| row(ring, y % 3, length)), maxima);
                // SAFETY: no other task has this row of this image.
                let line = unsafe {
                    pooled.slice((image * pooled_side + out_y) * pooled_side * FILTERS, pooled_side * FILTERS)
                };
                for (out_x, pixel) in line.chunks_exact_mut(FILTERS).enumerate() {
                    write_largest::<R>(around(out_x).map(|x| row(maxima, x, FILTERS)), pixel);
                }
            }
        });
    }
}

#[inline(always)]
fn write_largest<R: Rectified>([a, b, c]: [&[R::Bits]; 3], largest: &mut [R::Bits]) {
    for (((largest, &a), &b), &c) in largest.iter_mut().zip(a).zip(b).zip(c) {
        *largest = R::magnitude(a).max(R::magnitude(b)).max(R::magnitude(c));
    }
}

impl OnCpu for StemAndPool {
    fn method(&self, isa: Isa) -> String {
        format!("{isa} direct{}", if self.0.output.is_some() { " in i16" } else { "" })
    }

    fn scratch(&self, _isa: Isa) -> Scratch {
        Scratch { shared: 0, per_thread: self.scratch_lengths().iter().sum() }
    }

    fn run(&self, call: &mut Call<'_>) {
        let isa = call.isa();
        match self.0.result_type() {
            DType::U8 => self.compute::<u8>(call, MicroKernels::of_shorts(isa)),
            DType::Bf16 => self.compute::<bf16>(call, MicroKernels::new(isa, DType::Bf16)),
            _ => self.compute::<f32>(call, MicroKernels::new(isa, DType::F32)),
        }
    }
}

impl Cost for StemAndPool {
    fn detail(&self) -> String {
        "7×7/2 +relu +pool".into()
    }

    fn flops(&self) -> usize {
        Problem::Stem(self.0).flops()
    }

    fn arithmetic(&self) -> DType {
        self.0.result_type()
    }
}

impl Cost for PackStemPanels {
    fn flops(&self) -> usize {
        FILTERS * KERNEL * LINE
    }
}

macro_rules! only_on_the_cpu {
    ($($kernel:ty),*) => {$(
        impl OnCuda for $kernel {
            fn launches(&self, _plan: &mut LaunchPlan<'_>) -> Result<()> {
                unreachable!("a card has a stem of its own")
            }
        }
    )*};
}

only_on_the_cpu!(PackStemPanels, StemAndPool);
