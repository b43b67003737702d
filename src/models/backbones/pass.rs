//! Records a backbone's layers in the form that is quickest for its mode.
//!
//! At inference a bias becomes a frozen norm, which every convolution kernel takes in. In training it goes to the op that follows.

use super::layers::{Conv, ConvNorm, LayerNorm};
use crate::engine::nn::{BatchNorm, Mode};
use crate::engine::ops::bias::Activation;
use crate::engine::ops::residual::BranchEnd;
use crate::engine::{Result, State, Tape, Tensor};

/// The random streams below it are the views' and the head's.
const FIRST_STREAM: u32 = 16;

/// Stochastic depth.
#[derive(Clone, Copy)]
pub struct Dropping {
    /// The step's random key.
    pub key: Tensor,
    /// How often the last block is left out. The first never is.
    pub rate: f32,
}

/// One pass through a backbone.
pub struct Pass<'a> {
    pub(super) tape: &'a mut Tape,
    mode: Mode,
    dropping: Option<Dropping>,
    next_stream: u32,
}

/// Where a residual branch ends.
#[derive(Clone, Copy)]
pub(super) struct Skip {
    /// What it is added to.
    pub tensor: Tensor,
    /// The block's place in the network, from 0 to 1.
    pub depth: f32,
}

impl<'a> Pass<'a> {
    pub fn inference(tape: &'a mut Tape) -> Self {
        Self { tape, mode: Mode::Inference, dropping: None, next_stream: FIRST_STREAM }
    }

    pub fn training(tape: &'a mut Tape, dropping: Option<Dropping>) -> Self {
        Self { tape, mode: Mode::Training, dropping, next_stream: FIRST_STREAM }
    }

    fn state(&mut self, state: Option<&State>) -> Option<Tensor> {
        state.map(|state| self.tape.state(state))
    }

    /// The convolution without its bias.
    fn products(&mut self, conv: &Conv, x: Tensor) -> Result<Tensor> {
        let filter = self.tape.layer(&conv.name).state(&conv.filter);
        match conv.shape.group {
            Some(_) => self.tape.grouped_conv(x, filter, conv.shape.stride, conv.shape.padding),
            None => self.tape.conv(x, filter, conv.shape.stride, conv.shape.padding),
        }
    }

    pub(super) fn conv(&mut self, conv: &Conv, x: Tensor) -> Result<Tensor> {
        self.activated_conv(conv, x, Activation::NONE)
    }

    pub(super) fn activated_conv(&mut self, conv: &Conv, x: Tensor, activation: Activation) -> Result<Tensor> {
        let mut y = self.products(conv, x)?;
        let bias = self.state(conv.bias.as_ref());
        match (self.mode, bias) {
            (Mode::Training, Some(bias)) => return self.tape.biased(y, bias, activation),
            (Mode::Training, None) => {}
            (Mode::Inference, _) => y = self.tape.shift_and_scale(y, bias, None, None)?,
        }
        if activation == Activation::NONE { Ok(y) } else { self.tape.activated(y, activation) }
    }

    fn shifted_layer_norm(&mut self, norm: &LayerNorm, x: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        let affine = self.tape.layer(&norm.name).state(&norm.affine);
        self.tape.layer_norm(x, bias, affine, norm.epsilon)
    }

    pub(super) fn layer_norm(&mut self, norm: &LayerNorm, x: Tensor) -> Result<Tensor> {
        self.shifted_layer_norm(norm, x, None)
    }

    pub(super) fn conv_and_layer_norm(&mut self, conv: &Conv, norm: &LayerNorm, x: Tensor) -> Result<Tensor> {
        let (y, bias) = match self.mode {
            Mode::Training => (self.products(conv, x)?, self.state(conv.bias.as_ref())),
            Mode::Inference => (self.conv(conv, x)?, None),
        };
        self.shifted_layer_norm(norm, y, bias)
    }

    /// A draw for each image and this block's rate, if it may be left out.
    fn draws(&mut self, skip: Skip) -> Result<Option<(Tensor, f32)>> {
        let Some(Dropping { key, rate }) = self.dropping.filter(|_| skip.depth > 0.0) else { return Ok(None) };
        self.next_stream += 1;
        let images = self.tape.spec(skip.tensor).shape[0];
        Ok(Some((self.tape.uniform(key, self.next_stream, &[images])?, rate * skip.depth)))
    }

    /// `skip + x`
    pub(super) fn add(&mut self, x: Tensor, skip: Skip) -> Result<Tensor> {
        match self.draws(skip)? {
            None => self.tape.add(x, skip.tensor),
            dropping => self.tape.add_branch(x, skip.tensor, BranchEnd { dropping, ..BranchEnd::default() }),
        }
    }

    /// `skip + scale · conv(x)`
    pub(super) fn add_conv(&mut self, conv: &Conv, x: Tensor, scale: Option<&State>, skip: Skip) -> Result<Tensor> {
        let y = self.products(conv, x)?;
        let [bias, scale] = [conv.bias.as_ref(), scale].map(|state| self.state(state));
        if self.mode == Mode::Inference {
            return self.tape.shift_and_scale(y, bias, scale, Some(skip.tensor));
        }
        let dropping = self.draws(skip)?;
        self.tape.add_branch(y, skip.tensor, BranchEnd { bias, scale, dropping })
    }

    pub(super) fn batch_norm(&mut self, norm: &BatchNorm, x: Tensor, relu: bool) -> Result<Tensor> {
        norm.apply(self.tape, x, None, relu, self.mode)
    }

    pub(super) fn conv_norm(&mut self, layer: &ConvNorm, x: Tensor, relu: bool) -> Result<Tensor> {
        let y = self.products(&layer.conv, x)?;
        self.batch_norm(&layer.norm, y, relu)
    }

    /// With ReLU and the 3×3 max pool after it.
    pub(super) fn pooled_conv_norm(&mut self, layer: &ConvNorm, x: Tensor) -> Result<Tensor> {
        let y = self.products(&layer.conv, x)?;
        layer.norm.apply_and_pool(self.tape, y, self.mode)
    }

    /// `skip + norm(conv(x))`, and then ReLU if asked.
    pub(super) fn add_conv_norm(&mut self, layer: &ConvNorm, x: Tensor, skip: Skip, relu: bool) -> Result<Tensor> {
        if self.dropping.is_none() {
            let y = self.products(&layer.conv, x)?;
            return layer.norm.apply(self.tape, y, Some(skip.tensor), relu, self.mode);
        }
        let branch = self.conv_norm(layer, x, false)?;
        let sum = self.add(branch, skip)?;
        if relu { self.tape.leaky_relu(sum, 0.0) } else { Ok(sum) }
    }
}
