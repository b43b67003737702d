//! The ways to run a problem, and which of them is likeliest to be the fastest.

use super::{ConvProblem, Problem};
use crate::engine::DType;
use crate::engine::device::cuda::tiles::{Element, Form, HopperTile, LatencyTile, Pick, Tile, picks};
use crate::engine::device::cuda::{Convolutions, Limits};
use crate::engine::ops::conv::{Finishing, Geometry};
use std::sync::LazyLock;

static PICKS: LazyLock<Vec<Pick>> = LazyLock::new(picks);

/// A latency tile reads its filters again for every few pixels. On this many times the work that it was chosen for, it
/// is unlikely to beat cuDNN.
const LATENCY_REACH: usize = 8;

/// One way to run a problem on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidate {
    Tile(Tile),
    /// The problem's ordinary ops, with cuDNN's convolutions.
    Cudnn(Finishing),
    /// The ordinary ops, with `kernels/direct_conv.cu`. It takes any problem.
    Plain,
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tile(tile) => write!(f, "{tile}"),
            Self::Cudnn(Finishing::Fused) => f.write_str("cuDNN, fused"),
            Self::Cudnn(Finishing::Apart) => f.write_str("cuDNN with our epilogue"),
            Self::Plain => f.write_str("plain kernels"),
        }
    }
}

impl Element {
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::Bf16 => DType::Bf16,
            Self::U8 => DType::U8,
        }
    }
}

impl ConvProblem {
    /// Whether the channels of the input and of the shortcut's are whole multiples of so many bytes.
    fn channels_divide_into(&self, bytes: usize) -> bool {
        let size = self.geometry.dtype.size();
        [self.geometry.channels, self.shortcut_channels()]
            .iter()
            .all(|channels| (channels * size).is_multiple_of(bytes))
    }

    fn fits_latency(&self, tile: LatencyTile) -> bool {
        self.length() * self.geometry.dtype.size() == tile.sum_bytes()
            && self.channels_divide_into(tile.band_bytes())
            && self.geometry.taps().is_multiple_of(tile.taps)
            && (self.shortcut.is_none() || tile.taps == 1)
            && self.padded_filters().is_multiple_of(tile.columns())
            && (!self.epilogue.residual || self.geometry.filters.is_multiple_of(4))
    }

    fn fits_hopper(&self, tile: HopperTile) -> bool {
        let Geometry { dtype, filters, kernel, stride, padding, .. } = self.geometry;
        // See FLEXIBLE in the kernel. In int8 the saturation is the ReLU.
        let is_flexible = tile.columns == 64;
        let is_ragged_but_fit = is_flexible && !self.epilogue.residual && (filters * dtype.size()).is_multiple_of(16);
        // These are the limits of an im2col copy.
        let can_be_copied = kernel == 2 * padding + 1
            && padding < 128
            && stride <= 8
            && self.shortcut.is_none_or(|shortcut| shortcut.stride <= 8);
        self.channels_divide_into(tile.depth)
            && can_be_copied
            && (filters.is_multiple_of(tile.columns) || is_ragged_but_fit)
            && (self.epilogue.relu || is_flexible || dtype == DType::U8)
    }
}

impl Pick {
    fn outputs(&self) -> usize {
        self.batch * self.layer.side.pow(2) * self.layer.filters
    }
}

impl Problem {
    pub fn fits(&self, tile: Tile) -> bool {
        let has_its_shape = match (self, tile.form) {
            (Self::Conv(conv), Form::Latency(tile)) => conv.fits_latency(tile),
            (Self::Conv(conv), Form::Hopper(tile)) => conv.fits_hopper(tile),
            (Self::Stem(_), Form::Stem(_)) => true,
            (Self::Head(head), Form::Head { side }) => head.side == side,
            _ => false,
        };
        has_its_shape && tile.element.dtype() == self.dtype()
    }

    fn outputs(&self) -> usize {
        match self {
            Self::Conv(conv) => conv.geometry.out_pixels() * conv.geometry.filters,
            Self::Stem(stem) => stem.batch * stem.pooled_side().pow(2) * stem.geometry().filters,
            Self::Head(head) => head.batch,
        }
    }

    /// How unlike the work that a tile was chosen for this is. It is 0 for that very work, and a doubling of the
    /// amount adds 100.
    fn distance(&self, pick: &Pick) -> u32 {
        let apart = |a: usize, b: usize| (100.0 * (a as f64 / b as f64).log2().abs()).round() as u32;
        let amount = apart(self.outputs(), pick.outputs());
        let Self::Conv(conv) = self else { return amount };
        let layer = pick.layer;
        let length = layer.window.pow(2) * layer.channels + layer.shortcut_channels;
        let shape = apart(conv.geometry.filters, layer.filters) + apart(conv.length(), length);
        let differs = conv.geometry.stride != layer.stride || conv.shortcut_channels() != layer.shortcut_channels;
        // A stage of half the depth does half the work between two barriers.
        let is_too_shallow = matches!(pick.tile.form, Form::Hopper(tile) if conv.channels_divide_into(2 * tile.depth) && tile.depth < 128);
        amount + 2 * shape + u32::from(differs) + 400 * u32::from(is_too_shallow)
    }

    /// The picks whose tiles can run this on such a card, nearest first.
    pub(super) fn picks(&self, limits: Limits) -> Vec<&'static Pick> {
        let mut picks: Vec<&Pick> =
            PICKS.iter().filter(|pick| self.fits(pick.tile) && limits.can_run(pick.tile)).collect();
        picks.sort_by_cached_key(|pick| self.distance(pick));
        picks
    }

    /// Likeliest first. On an H100, a layer that was measured there gets the tile that won.
    pub fn candidates(&self, limits: Limits, convolutions: Convolutions) -> Vec<Candidate> {
        let is_head = matches!(self, Self::Head(_));
        let is_int8_conv = matches!(self, Self::Conv(conv) if conv.quantization.is_some());
        let mut cudnn = Vec::new();
        if convolutions != Convolutions::Own && !is_head && !is_int8_conv {
            cudnn.extend([Finishing::Fused, Finishing::Apart].map(Candidate::Cudnn));
        }
        if convolutions == Convolutions::Cudnn && !is_head {
            return cudnn;
        }
        let overreaches = |pick: &&Pick| {
            matches!(pick.tile.form, Form::Latency(_)) && self.outputs() > LATENCY_REACH * pick.outputs()
        };
        let (unlikely, likely): (Vec<&Pick>, Vec<&Pick>) = self.picks(limits).into_iter().partition(overreaches);
        let tiles = |picks: Vec<&'static Pick>| picks.into_iter().map(|pick| Candidate::Tile(pick.tile));
        let mut candidates = Vec::new();
        for candidate in tiles(likely).chain(cudnn).chain(tiles(unlikely)).chain([Candidate::Plain]) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        candidates
    }
}
