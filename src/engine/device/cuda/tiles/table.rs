//! Which tiles are built in, and the layer that each was chosen for.
//!
//! The measured ones won on an H100 80GB HBM3, over C2Net on ResNet-50 at 224, in f16 and in int8. bf16 takes f16's.
//! `benches/results/kernels-h100/` has the time of every tile that was tried.

use super::{Element, Form, HopperTile, LatencyTile, StemTile, Tile};

/// A layer's shape, for one image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    /// The height and width of the result.
    pub side: usize,
    pub channels: usize,
    pub filters: usize,
    pub window: usize,
    pub stride: usize,
    /// Of a shortcut that has joined it, or 0.
    pub shortcut_channels: usize,
}

/// A tile, and the work that it is the choice for on sm_90.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    pub tile: Tile,
    pub layer: Layer,
    pub batch: usize,
}

/// The fields of a [`Layer`], in order.
type LayerRow = [usize; 6];
/// The fields of a [`LatencyTile`], in order.
type LatencyRow = [usize; 6];
/// `mt`, `columns` and `alternate`.
type HopperRow = [usize; 3];

/// The type and the batch of each of a row's Hopper tiles. `true` is int8.
const HOPPER_COLUMNS: [(bool, usize); 6] =
    [(false, 4), (false, 16), (false, 64), (false, 256), (true, 16), (true, 256)];

/// Each layer, its tile at batch 1, and its tiles for [`HOPPER_COLUMNS`].
#[rustfmt::skip]
const MEASURED: [(LayerRow, LatencyRow, [HopperRow; 6]); 24] = [
    ([56,   64,   64, 1, 1,    0], [2, 2, 2,  2, 1,  1], [[2,  64, 0], [2,  64, 1], [2,  64, 1], [4,  64, 1], [2,  64, 1], [4,  64, 1]]),
    ([56,   64,   64, 3, 1,    0], [2, 4, 1,  3, 3,  2], [[2,  64, 1], [2,  64, 1], [4,  64, 1], [4,  64, 1], [2,  64, 1], [2,  64, 0]]),
    ([56,   64,  256, 1, 1,   64], [1, 8, 2,  2, 1,  2], [[2, 128, 1], [2, 128, 1], [1, 128, 1], [1, 128, 1], [2, 128, 1], [2, 128, 1]]),
    ([56,  256,   64, 1, 1,    0], [2, 2, 4,  2, 1,  4], [[2,  64, 1], [2,  64, 1], [1,  64, 1], [1,  64, 0], [2,  64, 1], [2,  64, 1]]),
    ([56,   64,  256, 1, 1,    0], [1, 4, 4,  1, 1,  2], [[2,  64, 1], [1, 256, 0], [1, 128, 0], [1, 128, 0], [2, 128, 0], [2, 128, 0]]),
    ([56,  256,  128, 1, 1,    0], [2, 8, 1,  4, 1,  2], [[1, 128, 1], [1, 128, 0], [1, 128, 1], [1,  64, 1], [2,  64, 1], [1,  64, 0]]),
    ([28,  128,  128, 3, 2,    0], [2, 4, 1,  6, 3,  2], [[2,  64, 1], [1, 128, 0], [2, 128, 1], [1, 128, 0], [1, 128, 0], [2, 128, 1]]),
    ([28,  128,  512, 1, 1,  256], [4, 4, 1,  6, 1,  2], [[2,  64, 1], [1, 128, 0], [2, 128, 1], [2, 128, 1], [2, 128, 1], [2, 128, 1]]),
    ([28,  512,  128, 1, 1,    0], [1, 4, 2,  4, 1,  4], [[1,  64, 0], [1, 128, 1], [2,  64, 1], [4,  64, 1], [1, 128, 1], [2,  64, 0]]),
    ([28,  128,  128, 3, 1,    0], [2, 2, 1,  4, 9,  1], [[1, 128, 1], [1, 128, 0], [2, 128, 1], [2, 128, 1], [2, 128, 1], [2, 128, 1]]),
    ([28,  128,  512, 1, 1,    0], [1, 4, 2,  2, 1,  2], [[2,  64, 1], [1, 128, 0], [1, 256, 0], [1, 128, 0], [2, 128, 1], [2, 128, 1]]),
    ([28,  512,  256, 1, 1,    0], [2, 4, 1,  4, 1,  4], [[1,  64, 0], [1, 128, 1], [2, 128, 1], [2, 128, 1], [1, 128, 1], [2, 128, 1]]),
    ([14,  256,  256, 3, 2,    0], [2, 2, 1,  6, 3,  4], [[1, 128, 1], [1, 128, 1], [2, 128, 1], [2, 128, 1], [1, 128, 1], [2, 128, 1]]),
    ([14,  256, 1024, 1, 1,  512], [4, 2, 2,  3, 1,  8], [[1, 128, 1], [2, 128, 1], [2, 128, 1], [2, 128, 1], [2,  64, 1], [2, 128, 1]]),
    ([14, 1024,  256, 1, 1,    0], [1, 4, 1,  4, 1,  8], [[1,  64, 1], [1, 128, 1], [2, 128, 1], [2, 128, 1], [1, 128, 1], [2, 128, 1]]),
    ([14,  256,  256, 3, 1,    0], [2, 2, 1,  6, 3,  4], [[1,  64, 1], [1, 128, 1], [2, 128, 1], [2, 128, 1], [1, 128, 1], [2, 128, 1]]),
    ([14,  256, 1024, 1, 1,    0], [2, 4, 2,  4, 1,  2], [[2,  64, 1], [1, 128, 1], [1, 128, 0], [2, 128, 0], [1, 128, 1], [2, 128, 0]]),
    ([14, 1024,  512, 1, 1,    0], [2, 4, 2,  4, 1,  8], [[1, 128, 1], [1, 128, 0], [2, 128, 1], [2, 128, 1], [2, 128, 1], [2, 128, 1]]),
    ([ 7,  512,  512, 3, 2,    0], [2, 1, 1,  9, 1, 16], [[1,  64, 1], [1, 128, 1], [1, 128, 0], [2, 128, 1], [1,  64, 1], [2, 128, 1]]),
    ([ 7,  512, 2048, 1, 1, 1024], [2, 2, 2,  3, 1, 16], [[1,  64, 0], [2, 128, 1], [1, 256, 0], [2, 128, 0], [1, 128, 0], [2, 128, 0]]),
    ([ 7, 2048,  512, 1, 1,    0], [1, 4, 1,  8, 1,  8], [[1,  64, 1], [1, 128, 1], [1, 128, 0], [2, 128, 1], [1, 128, 1], [2, 128, 1]]),
    ([ 7,  512,  512, 3, 1,    0], [2, 1, 1,  8, 9,  2], [[1,  64, 1], [1, 128, 1], [2, 128, 1], [2, 128, 1], [1, 128, 1], [2, 128, 1]]),
    ([ 7,  512, 2048, 1, 1,    0], [2, 4, 1,  8, 1,  2], [[2,  64, 1], [2, 128, 1], [1, 256, 1], [2, 128, 1], [2,  64, 1], [2, 128, 1]]),
    ([ 7, 2048,  272, 1, 1,    0], [1, 2, 1, 16, 1,  4], [[1,  64, 1], [1,  64, 0], [2,  64, 1], [4,  64, 1], [1,  64, 1], [4,  64, 1]]),
];

/// The sums that only a basic block with its shortcut has. These tiles have not been timed.
const BASIC_BLOCKS: [(LayerRow, LatencyRow); 3] = [
    ([28, 128, 128, 3, 1, 64], [2, 2, 1, 19, 1, 2]),
    ([14, 256, 256, 3, 1, 128], [1, 2, 1, 19, 1, 4]),
    ([7, 512, 512, 3, 1, 256], [1, 1, 1, 19, 1, 8]),
];

/// The sums that only ConvNeXt and Swin have. These tiles have not been timed either.
const WIDTHS_OF_96: [(LayerRow, LatencyRow); 6] = [
    ([56, 96, 384, 1, 1, 0], [2, 4, 2, 1, 1, 3]),
    ([28, 192, 768, 1, 1, 0], [2, 4, 2, 2, 1, 3]),
    ([7, 3072, 768, 1, 1, 0], [1, 2, 1, 12, 1, 8]),
    ([28, 96, 192, 2, 2, 0], [2, 4, 1, 4, 1, 3]),
    ([14, 192, 384, 2, 2, 0], [2, 4, 1, 4, 1, 6]),
    ([7, 384, 768, 2, 2, 0], [1, 4, 1, 8, 1, 6]),
];
/// A layer of 96 channels at large batches. Only the narrowest Hopper tiles can do without ReLU.
const HOPPER_FOR_96: HopperRow = [2, 64, 1];

const STEM: LayerRow = [56, 3, 64, 7, 2, 0];
/// A batch, and the stem's `warps` and `blocks` there in 16 bits and in int8. int8's at 1 and 4 have not been timed.
const STEMS: [(usize, [usize; 2], [usize; 2]); 4] =
    [(1, [8, 1], [8, 1]), (4, [4, 2], [4, 2]), (16, [4, 3], [6, 2]), (256, [4, 3], [4, 3])];

/// The head's kernel takes trunks up to this side, which is an image of 256 pixels.
const LARGEST_TRUNK: usize = 8;

fn layer([side, channels, filters, window, stride, shortcut_channels]: LayerRow) -> Layer {
    Layer { side, channels, filters, window, stride, shortcut_channels }
}

/// In int8 a sum has half the bytes, so each warp takes half the chunks, or half the warps do it all. That is untimed.
fn latency([mt, nt, wn, wk, taps, chunks]: LatencyRow, element: Element) -> Form {
    let tile = LatencyTile { mt, nt, wn, wk, taps, chunks };
    Form::Latency(match element {
        Element::U8 if chunks > 1 => LatencyTile { chunks: chunks / 2, ..tile },
        Element::U8 => LatencyTile { wk: wk / 2, ..tile },
        _ => tile,
    })
}

fn hopper([mt, columns, alternate]: HopperRow, layer: Layer, element: Element) -> Form {
    let depth = if (layer.channels * element.size()).is_multiple_of(128) { 128 } else { 64 };
    Form::Hopper(HopperTile { mt, columns, alternate: alternate == 1, depth })
}

/// For each type, smaller batches come before larger ones of the same layer.
pub fn picks() -> Vec<Pick> {
    let mut picks = Vec::new();
    for element in [Element::F16, Element::Bf16, Element::U8] {
        let int8 = element == Element::U8;
        let mut add = |form, layer, batch| picks.push(Pick { tile: Tile { element, form }, layer, batch });
        for (batch, in_halves, in_bytes) in STEMS {
            let [warps, blocks] = if int8 { in_bytes } else { in_halves };
            add(Form::Stem(StemTile { down: 7, across: 8, warps, blocks }), layer(STEM), batch);
        }
        for (row, at_one, hoppers) in MEASURED {
            let layer = layer(row);
            // In int8 a shortcut stays apart, and the head's convolution is in f16.
            if !int8 || (layer.shortcut_channels == 0 && layer.filters.is_multiple_of(64)) {
                add(latency(at_one, element), layer, 1);
            }
            for ((of_int8, batch), tile) in HOPPER_COLUMNS.into_iter().zip(hoppers) {
                // int8 was not timed at batch 4, and borrows f16's tile there.
                if of_int8 == int8 || batch == 4 {
                    add(hopper(tile, layer, element), layer, batch);
                }
            }
        }
        if !int8 {
            for (row, at_one) in BASIC_BLOCKS.into_iter().chain(WIDTHS_OF_96) {
                add(latency(at_one, element), layer(row), 1);
            }
            let widest = layer(WIDTHS_OF_96[0].0);
            add(hopper(HOPPER_FOR_96, widest, element), widest, 16);
            for side in 1..=LARGEST_TRUNK {
                add(Form::Head { side }, layer([side, 272, 256, 1, 1, 0]), 1);
            }
        }
    }
    picks
}
