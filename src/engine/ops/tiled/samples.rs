//! Small problems that reach every branch of a candidate. They are its rows in the case table, and what it must get
//! right on a card before it runs there.

use super::{Candidate, Choice, ConvProblem, HeadProblem, Problem, StemProblem, Tiled};
use crate::engine::DType;
use crate::engine::device::cuda::tiles::{Form, HopperTile, LatencyTile};
use crate::engine::ops::conv::Geometry;
use crate::engine::ops::conv::quantized::{ConvQuantization, Quantization};
use crate::engine::ops::input::Normalisation;
use crate::engine::ops::norm::Epilogue;

const WITH_RESIDUAL: Epilogue = Epilogue { residual: true, relu: true };

impl Candidate {
    /// `dtype` is that of a tile, or one that the candidate can take.
    pub fn samples(self, dtype: DType) -> Vec<Tiled> {
        let problems = match self {
            Self::Tile(tile) => match tile.form {
                Form::Stem(_) => stems(dtype),
                Form::Latency(tile) => for_latency(tile, dtype),
                Form::Hopper(tile) => for_hopper(tile, dtype),
                Form::Head { side } => vec![Problem::Head(HeadProblem { dtype, batch: 2, side, classes: 23 })],
            },
            Self::Cudnn(_) | Self::Plain => vec![
                conv(geometry(dtype, [2, 9, 7, 40], 24, 3, 2), WITH_RESIDUAL, 0),
                conv(geometry(dtype, [1, 3, 5, 16], 8, 1, 1), Epilogue { residual: false, relu: false }, 8),
            ],
        };
        let sample = |(index, problem)| Tiled {
            problem,
            choice: Some(Choice { candidate: self, backwards: index == 1, most_blocks: 2 }),
        };
        problems.into_iter().enumerate().map(sample).collect()
    }
}

fn geometry(
    dtype: DType,
    [batch, height, width, channels]: [usize; 4],
    filters: usize,
    kernel: usize,
    stride: usize,
) -> Geometry {
    Geometry { dtype, batch, height, width, channels, filters, kernel, stride, padding: kernel / 2 }
}

/// With `shortcut_channels`, and unless it is in int8, a shortcut of stride 2 joins it.
fn conv(main: Geometry, epilogue: Epilogue, shortcut_channels: usize) -> Problem {
    let is_int8 = main.dtype == DType::U8;
    let shortcut_input = [main.batch, 2 * main.out_height(), 2 * main.out_width() - 1, shortcut_channels];
    let shortcut =
        (shortcut_channels > 0 && !is_int8).then(|| geometry(main.dtype, shortcut_input, main.filters, 1, 2));
    // At these scales, random inputs fill the range of a byte.
    let quantization = is_int8.then(|| ConvQuantization {
        input: Quantization { scale: 0.003, signed: false },
        residual: epilogue.residual.then_some(Quantization { scale: 0.05, signed: true }),
        output: Quantization { scale: 0.004 * ((main.taps() * main.channels) as f32).sqrt(), signed: !epilogue.relu },
    });
    Problem::Conv(ConvProblem { geometry: main, epilogue, shortcut, quantization })
}

/// The first has partial tiles and padding. The second has a shortcut if one can join, no ReLU, and an odd filter count.
fn for_latency(tile: LatencyTile, dtype: DType) -> Vec<Problem> {
    let band = tile.band_bytes() / dtype.size();
    let with_bands = |bands: usize, [batch, height, width]: [usize; 3], filters, stride| {
        let kernel = if bands.is_multiple_of(9) { 3 } else { 1 };
        geometry(dtype, [batch, height, width, bands * band / (kernel * kernel)], filters, kernel, stride)
    };
    let bands = tile.wk * tile.taps;
    let joined = usize::from(tile.taps == 1 && tile.wk > 1 && dtype != DType::U8);
    let filters = (tile.columns() + 32).next_multiple_of(tile.columns());
    let bare = Epilogue { residual: false, relu: false };
    vec![
        conv(with_bands(bands, [3, 9, 10], filters, 2), WITH_RESIDUAL, 0),
        conv(with_bands(bands - joined, [1, 3, 2], tile.columns() - 3, 1), bare, joined * band),
    ]
}

/// The first has nine tiles, which run across images. The second has a shortcut, and what only a flexible tile takes.
fn for_hopper(tile: HopperTile, dtype: DType) -> Vec<Problem> {
    let channels = tile.depth / dtype.size();
    // Each image gives 5 × 7 pixels.
    let batch = 2 * tile.rows() / 35 + 1;
    let is_flexible = tile.columns == 64;
    let epilogue = Epilogue { residual: false, relu: !is_flexible && dtype != DType::U8 };
    let filters = if is_flexible { 80 } else { tile.columns };
    vec![
        conv(geometry(dtype, [batch, 9, 14, channels], 3 * tile.columns, 3, 2), WITH_RESIDUAL, 0),
        conv(geometry(dtype, [batch, 5, 7, 2 * channels], filters, 1, 1), epilogue, 2 * channels),
    ]
}

/// An odd size and an even one, both with partial tiles.
fn stems(dtype: DType) -> Vec<Problem> {
    let output = (dtype == DType::U8).then_some(Quantization { scale: 0.05, signed: false });
    let dtype = if output.is_some() { DType::F16 } else { dtype };
    let normalisation = Normalisation { mean: [0.5, 0.45, 0.4], deviation: [0.2, 0.25, 0.3] };
    [(2, 37), (1, 6)]
        .map(|(batch, size)| Problem::Stem(StemProblem { dtype, batch, size, normalisation, output }))
        .into()
}
