//! Each kernel's launch.

use super::lower::{Config, Head, OwnConv, StemConv};
use super::pack::{PackHead, PackRows, PackStem};
use super::{ConvProblem, HeadProblem};
use crate::engine::Result;
use crate::engine::device::cuda::tiles::{Form, HopperTile, LatencyTile};
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::device::cuda::{BoxShape, TensorMap};
use crate::engine::ops::conv::Geometry;
use crate::engine::ops::norm::EPSILON;

impl Config {
    fn launch(&self, plan: &mut LaunchPlan<'_>, grid: Grid, arguments: Arguments) {
        plan.launch_tile(self.tile, grid, arguments, self.may_start_early);
    }

    /// Gives a block to each tile, up to as many as the card holds at once.
    fn persistent(&self, tiles: usize, blocks_per_multiprocessor: usize) -> Grid {
        Grid::blocks(tiles.min(self.multiprocessors * blocks_per_multiprocessor).min(self.most_blocks))
    }
}

/// The places of an [`OwnConv`]'s first inputs.
const X: usize = 0;
const FILTERS: usize = 1;
const BIAS: usize = 2;
const MULTIPLIERS: usize = 3;

impl ConvProblem {
    /// The place of the residual, or of the shortcut's input.
    fn other(&self) -> usize {
        if self.quantization.is_some() { MULTIPLIERS + 1 } else { MULTIPLIERS }
    }

    /// The fields that describe the result. `read` says when the kernel reads the bias and the multipliers.
    fn result_fields(&self, read: fn(usize) -> Arg) -> Arguments {
        let [output] = outputs();
        let geometry = self.geometry;
        arguments! {
            bias: read(BIAS),
            scale: read(MULTIPLIERS).when(self.quantization.is_some()),
            residual: Arg::Input(self.other()).when(self.epilogue.residual),
            output,
            pixels: geometry.out_pixels(),
            height: geometry.out_height(),
            width: geometry.out_width(),
            filter_count: geometry.filters,
            rectify: self.epilogue.relu,
            residual_scale: self.quantization.map_or(1.0, |quantization| quantization.residual_factor()),
        }
    }
}

fn launch_latency(problem: &ConvProblem, tile: LatencyTile, config: &Config, plan: &mut LaunchPlan<'_>) {
    let source = |input, Geometry { height, width, channels, kernel, stride, padding, .. }| {
        arguments! { data: Arg::Input(input), height, width, channels, taps_across: kernel, stride, padding }
    };
    let main = source(X, problem.geometry);
    let shortcut = problem.shortcut.map_or(main.clone(), |shortcut| source(problem.other(), shortcut));
    let c = arguments! { main, shortcut, filters: Arg::Weights(FILTERS), main_length: problem.main_length() }
        .and(problem.result_fields(Arg::Weights));
    let across = problem.geometry.filters.div_ceil(tile.columns());
    let down = problem.geometry.out_pixels().div_ceil(tile.rows());
    config.launch(plan, Grid::blocks(across).times(down), arguments! { c });
}

fn launch_hopper(problem: &ConvProblem, tile: HopperTile, config: &Config, plan: &mut LaunchPlan<'_>) {
    let geometry = problem.geometry;
    let size = geometry.dtype.size();
    let pixels = |input, Geometry { batch, height, width, channels, stride, padding, .. }| TensorMap {
        input,
        row_bytes: channels * size,
        boxes: BoxShape::Im2col { batch, height, width, stride, padding },
        rows: tile.rows(),
        depth: tile.depth,
    };
    let main = pixels(X, geometry);
    let shortcut = problem.shortcut.map_or(main, |shortcut| pixels(problem.other(), shortcut));
    let filters = TensorMap {
        input: FILTERS,
        row_bytes: problem.length() * size,
        boxes: BoxShape::Matrix { height: problem.padded_filters() },
        rows: tile.columns,
        depth: tile.depth,
    };
    let sum = arguments! {
        window: geometry.kernel,
        stride: geometry.stride,
        depth_steps: geometry.channels * size / tile.depth,
        shortcut_stride: problem.shortcut.map_or(1, |shortcut| shortcut.stride),
        shortcut_steps: problem.shortcut_channels() * size / tile.depth,
        backwards: config.backwards,
    };
    // The bias and the multipliers are read after the wait, but by loads that it does not order.
    let c = sum.and(problem.result_fields(Arg::Weights));
    let tiles = geometry.out_pixels().div_ceil(tile.rows()) * geometry.filters.div_ceil(tile.columns);
    config.launch(plan, config.persistent(tiles, 1), arguments! { main, shortcut, filters, c });
}

fn launch_direct(problem: &ConvProblem, plan: &mut LaunchPlan<'_>) {
    let [input, filters] = inputs();
    let geometry @ Geometry { height, width, channels, kernel, stride, padding, .. } = problem.geometry;
    let c =
        arguments! { input, filters, in_height: height, in_width: width, channels, window: kernel, stride, padding }
            .and(problem.result_fields(Arg::Input));
    let grid = Grid::warps(geometry.out_pixels() * geometry.filters);
    plan.launch("direct_conv::convolve", Variant::scalar(geometry.dtype), grid, arguments! { c });
}

impl OnCuda for OwnConv {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        match self.config.as_ref().map(|config| (config.tile.form, config)) {
            Some((Form::Latency(tile), config)) => launch_latency(&self.problem, tile, config, plan),
            Some((Form::Hopper(tile), config)) => launch_hopper(&self.problem, tile, config, plan),
            Some((form, _)) => unreachable!("{form:?} does not fit a convolution"),
            None => launch_direct(&self.problem, plan),
        }
        Ok(())
    }
}

impl OnCuda for StemConv {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [images] = inputs();
        let [output] = outputs();
        let Self { problem, config } = self;
        let Form::Stem(tile) = config.tile.form else { unreachable!("{} does not fit the stem", config.tile) };
        let colours = problem.normalisation.scales_and_shifts();
        let s = arguments! {
            images,
            filters: Arg::Weights(FILTERS),
            bias: Arg::Weights(BIAS),
            output,
            count: problem.batch,
            side: problem.size,
            scales: colours.map(|[scale, _]| scale),
            shifts: colours.map(|[_, shift]| shift),
            levels: problem.output.map_or(1.0, |output| output.scale.recip()),
        };
        let side = problem.pooled_side();
        let tiles = problem.batch * side.div_ceil(tile.down) * side.div_ceil(tile.across);
        config.launch(plan, config.persistent(tiles, tile.blocks), arguments! { s });
        Ok(())
    }
}

impl OnCuda for Head {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [projected, _weights, classifier, classifier_bias] = inputs();
        let [logits, embedding, attention] = outputs();
        let weights = Arg::Weights(1);
        let classes = self.problem.classes;
        let h = arguments! { projected, weights, classifier, classifier_bias, logits, embedding, attention, classes };
        self.config.launch(plan, Grid::blocks(self.problem.batch), arguments! { h });
        Ok(())
    }
}

/// A `Layer` of `kernels/pack.cu`. One of no length is absent.
fn layer(tensors: [Arg; 3], length: usize) -> Arguments {
    let [filter, affine, running] = tensors.map(|tensor| tensor.when(length > 0));
    arguments! { filter, affine, running, length }
}

impl OnCuda for PackRows {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [packed, bias, multipliers] = outputs();
        let layers = if let Some(quantization) = self.quantization {
            let [filter, filter_scales, affine, running] = inputs();
            let int8 = arguments! {
                filter_scales,
                input_scale: quantization.input.scale,
                output_scale: quantization.output.scale,
                offset: quantization.offset(),
            };
            let main = layer([filter, affine, running], self.main_length);
            arguments! { main, shortcut: layer(inputs(), 0), int8, multipliers }
        } else {
            let [filter, affine, running, shortcut @ ..] = inputs::<6>();
            arguments! {
                main: layer([filter, affine, running], self.main_length),
                shortcut: layer(shortcut, self.shortcut_length),
                int8: arguments! { filter_scales: Arg::Null, input_scale: 1.0, output_scale: 1.0, offset: 0.0 },
                multipliers: Arg::Null,
            }
        };
        let result = arguments! { packed, bias, filters: self.filters, row_count: self.rows, epsilon: EPSILON };
        plan.launch("pack::rows", Variant::scalar(self.dtype), Grid::warps(self.rows), layers.and(result));
        Ok(())
    }
}

impl OnCuda for PackStem {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [packed, bias] = outputs();
        let arguments = arguments! { layer: layer(inputs(), 7 * 7 * 3), packed, bias, epsilon: EPSILON };
        plan.launch("pack::stem", Variant::scalar(self.dtype), Grid::threads(Self::SHAPE.iter().product()), arguments);
        Ok(())
    }
}

impl OnCuda for PackHead {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [strip, frm, affine, running] = inputs();
        let [w] = outputs();
        let grid = Grid::threads(HeadProblem::MAPS * HeadProblem::FEATURES);
        let arguments = arguments! { strip, frm, affine, running, w, epsilon: EPSILON };
        plan.launch("pack_head::gather", Variant::F32, grid, arguments);
        Ok(())
    }
}
