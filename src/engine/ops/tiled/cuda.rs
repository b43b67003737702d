//! Each kernel's launch. The structures here follow those of its `.cu` file, field for field.

use super::lower::{Config, Head, OwnConv, StemConv};
use super::pack::{PackHead, PackRows, PackStem};
use super::{ConvProblem, HeadProblem};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Null, Output, Struct, Weights};
use crate::engine::device::cuda::tiles::{Form, HopperTile, LatencyTile};
use crate::engine::device::cuda::{Boxes, Grid, OnCuda, Recipe, TensorMap, Variant};
use crate::engine::ops::conv::Geometry;
use crate::engine::ops::norm::EPSILON;

impl Config {
    fn launch(&self, recipe: &mut Recipe<'_>, grid: Grid, arguments: Vec<Arg>) {
        recipe.launch_tile(self.tile, grid, arguments, self.may_start_early);
    }

    /// A block for each tile, up to as many as the card holds at once.
    fn persistent(&self, tiles: usize, blocks_per_multiprocessor: usize) -> Grid {
        Grid::blocks(tiles.min(self.multiprocessors * blocks_per_multiprocessor).min(self.most_blocks))
    }
}

/// The places of an [`OwnConv`]'s first inputs.
const X: usize = 0;
const FILTERS: usize = 1;
const BIAS: usize = 2;
const SCALES: usize = 3;

impl ConvProblem {
    /// The place of the residual, or of the shortcut's input.
    fn other(&self) -> usize {
        if self.scales.is_some() { SCALES + 1 } else { SCALES }
    }

    /// The bias, the scales, the residual and the result. `read` says when the kernel reads the first two.
    fn epilogue_pointers(&self, read: fn(usize) -> Arg) -> [Arg; 4] {
        let residual = Input(self.other()).when(self.epilogue.residual);
        [read(BIAS), read(SCALES).when(self.scales.is_some()), residual, Output(0)]
    }

    /// The result's pixels, height, width and filters.
    fn result_sizes(&self) -> [Arg; 4] {
        let geometry = self.geometry;
        [geometry.out_pixels(), geometry.out_height(), geometry.out_width(), geometry.filters].map(Int)
    }

    /// Whether it rectifies, and the residual's factor.
    fn epilogue_settings(&self) -> [Arg; 2] {
        [Arg::flag(self.epilogue.relu), Float(self.scales.map_or(1.0, |scales| scales.residual_factor()))]
    }
}

fn window_sizes(geometry: Geometry) -> [Arg; 6] {
    let Geometry { height, width, channels, kernel, stride, padding, .. } = geometry;
    [height, width, channels, kernel, stride, padding].map(Int)
}

fn launch_latency(problem: &ConvProblem, tile: LatencyTile, config: &Config, recipe: &mut Recipe<'_>) {
    let source = |input, geometry| Struct([&[Input(input)], &window_sizes(geometry)[..]].concat());
    let main = source(X, problem.geometry);
    let shortcut = problem.shortcut.map_or(main.clone(), |shortcut| source(problem.other(), shortcut));
    let mut fields = vec![main, shortcut, Weights(FILTERS)];
    fields.extend(problem.epilogue_pointers(Weights));
    fields.extend(problem.result_sizes());
    fields.push(Int(problem.main_length()));
    fields.extend(problem.epilogue_settings());
    let across = problem.geometry.filters.div_ceil(tile.columns());
    let down = problem.geometry.out_pixels().div_ceil(tile.rows());
    config.launch(recipe, Grid::blocks(across).times(down), vec![Struct(fields)]);
}

fn launch_hopper(problem: &ConvProblem, tile: HopperTile, config: &Config, recipe: &mut Recipe<'_>) {
    let geometry = problem.geometry;
    let size = geometry.dtype.size();
    let pixels = |input, Geometry { batch, height, width, channels, stride, padding, .. }| TensorMap {
        input,
        row_bytes: channels * size,
        boxes: Boxes::Im2col { batch, height, width, stride, padding },
        rows: tile.rows(),
        depth: tile.depth,
    };
    let main = pixels(X, geometry);
    let shortcut = problem.shortcut.map_or(main, |shortcut| pixels(problem.other(), shortcut));
    let filters = TensorMap {
        input: FILTERS,
        row_bytes: problem.length() * size,
        boxes: Boxes::Matrix { height: problem.padded_filters() },
        rows: tile.columns,
        depth: tile.depth,
    };
    let steps = |channels: usize| Int(channels * size / tile.depth);
    // The bias and the scales are read after the wait, but by loads that it does not order.
    let mut fields = problem.epilogue_pointers(Weights).to_vec();
    fields.extend(problem.result_sizes());
    fields.extend([Int(geometry.kernel), Int(geometry.stride), steps(geometry.channels)]);
    fields.extend([Int(problem.shortcut.map_or(1, |shortcut| shortcut.stride)), steps(problem.shortcut_channels())]);
    fields.push(Arg::flag(config.backwards));
    fields.extend(problem.epilogue_settings());
    let mut arguments = [main, shortcut, filters].map(Arg::TensorMap).to_vec();
    arguments.push(Struct(fields));
    let tiles = geometry.out_pixels().div_ceil(tile.rows()) * geometry.filters.div_ceil(tile.columns);
    config.launch(recipe, config.persistent(tiles, 1), arguments);
}

fn launch_direct(problem: &ConvProblem, recipe: &mut Recipe<'_>) {
    let geometry = problem.geometry;
    let mut fields = vec![Input(X), Input(FILTERS)];
    fields.extend(problem.epilogue_pointers(Input));
    fields.extend(window_sizes(geometry));
    fields.extend(problem.result_sizes());
    fields.extend(problem.epilogue_settings());
    let grid = Grid::warps(geometry.out_pixels() * geometry.filters);
    recipe.launch("direct_conv::convolve", Variant::scalar(geometry.dtype), grid, [Struct(fields)]);
}

impl OnCuda for OwnConv {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        match self.config.as_ref().map(|config| (config.tile.form, config)) {
            Some((Form::Latency(tile), config)) => launch_latency(&self.problem, tile, config, recipe),
            Some((Form::Hopper(tile), config)) => launch_hopper(&self.problem, tile, config, recipe),
            Some((form, _)) => unreachable!("{form:?} does not fit a convolution"),
            None => launch_direct(&self.problem, recipe),
        }
        Ok(())
    }
}

impl OnCuda for StemConv {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let Self { problem, config } = self;
        let Form::Stem(tile) = config.tile.form else { unreachable!("{} does not fit the stem", config.tile) };
        let colours = problem.normalisation.scales_and_shifts();
        let mut fields = vec![Input(0), Weights(1), Weights(2), Output(0), Int(problem.batch), Int(problem.size)];
        fields.extend(colours.map(|[scale, _]| Float(scale)));
        fields.extend(colours.map(|[_, shift]| Float(shift)));
        fields.push(Float(problem.output.map_or(1.0, |scale| scale.step.recip())));
        let side = problem.pooled_side();
        let tiles = problem.batch * side.div_ceil(tile.down) * side.div_ceil(tile.across);
        config.launch(recipe, config.persistent(tiles, tile.blocks), vec![Struct(fields)]);
        Ok(())
    }
}

impl OnCuda for Head {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let mut fields = vec![Input(0), Weights(1), Input(2), Input(3)];
        fields.extend([Output(0), Output(1), Output(2), Int(self.problem.classes)]);
        self.config.launch(recipe, Grid::blocks(self.problem.batch), vec![Struct(fields)]);
        Ok(())
    }
}

/// A convolution's weights as `kernels/pack.cu` takes them, given the places of its filter and of its `affine`.
fn layer(filter: usize, affine: usize, length: usize) -> Arg {
    let pointers = [filter, affine, affine + 1].map(|input| Input(input).when(length > 0));
    Struct([&pointers[..], &[Int(length)]].concat())
}

impl OnCuda for PackRows {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let is_int8 = self.scales.is_some();
        let main = layer(0, if is_int8 { 2 } else { 1 }, self.main_length);
        let shortcut = layer(3, 4, self.shortcut_length);
        let quantization = Struct(match self.scales {
            Some(scales) => vec![Input(1), Float(scales.input.step), Float(scales.output.step), Float(scales.offset())],
            None => vec![Null, Float(1.0), Float(1.0), Float(0.0)],
        });
        let mut arguments = vec![main, shortcut, quantization, Output(0), Output(1), Output(2).when(is_int8)];
        arguments.extend([Int(self.filters), Int(self.rows), Float(EPSILON)]);
        recipe.launch("pack::rows", Variant::scalar(self.dtype), Grid::warps(self.rows), arguments);
        Ok(())
    }
}

impl OnCuda for PackStem {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [layer(0, 1, 7 * 7 * 3), Output(0), Output(1), Float(EPSILON)];
        recipe.launch(
            "pack::stem",
            Variant::scalar(self.dtype),
            Grid::threads(Self::SHAPE.iter().product()),
            arguments,
        );
        Ok(())
    }
}

impl OnCuda for PackHead {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [Input(0), Input(1), Input(2), Input(3), Output(0), Float(EPSILON)];
        let grid = Grid::threads(HeadProblem::MAPS * HeadProblem::FEATURES);
        recipe.launch("pack_head::gather", Variant::F32, grid, arguments);
        Ok(())
    }
}
