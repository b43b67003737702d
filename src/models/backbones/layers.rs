//! The layers that backbones are made of, declared under their names in files.

use crate::engine::nn::{BatchNorm, Init, Parameters, Piece};
use crate::engine::{Result, State};
use std::fmt::Display;

/// A convolution's form.
#[derive(Clone, Copy)]
pub struct Shape {
    pub inputs: usize,
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    /// The channels in a group, where it has groups.
    pub group: Option<usize>,
}

impl Shape {
    /// It is padded so that stride 1 keeps the size.
    pub fn new(inputs: usize, outputs: usize, kernel: usize) -> Self {
        Self { inputs, outputs, kernel, stride: 1, padding: kernel / 2, group: None }
    }

    pub fn depthwise(channels: usize, kernel: usize) -> Self {
        Self { group: Some(1), ..Self::new(channels, channels, kernel) }
    }

    /// It makes one pixel of each square of this side.
    pub fn patches(inputs: usize, outputs: usize, side: usize) -> Self {
        Self { stride: side, padding: 0, ..Self::new(inputs, outputs, side) }
    }

    pub fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }
}

pub struct Conv {
    pub name: String,
    pub filter: State,
    pub bias: Option<State>,
    pub shape: Shape,
}

/// A convolution and the batch norm that follows it.
pub struct ConvNorm {
    pub conv: Conv,
    pub norm: BatchNorm,
}

pub struct LayerNorm {
    pub name: String,
    pub affine: State,
    pub epsilon: f32,
}

/// Declares weights under one prefix.
pub struct Scope<'a> {
    parameters: &'a mut Parameters,
    prefix: String,
}

impl<'a> Scope<'a> {
    /// `prefix` ends with a dot.
    pub fn new(parameters: &'a mut Parameters, prefix: &str) -> Self {
        Self { parameters, prefix: prefix.into() }
    }

    pub(super) fn at(&mut self, name: impl Display) -> Scope<'_> {
        Scope { prefix: format!("{}{name}.", self.prefix), parameters: self.parameters }
    }

    pub(super) fn name(&self, name: impl Display) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(super) fn tensor(&mut self, name: impl Display, shape: &[usize], init: Init) -> Result<State> {
        self.declare(shape, Piece::new(self.name(name), shape, init))
    }

    /// A tensor that has another `shape` on the device than its `piece` has in files.
    pub(super) fn declare(&mut self, shape: &[usize], piece: Piece) -> Result<State> {
        self.parameters.declare(shape, vec![piece])
    }

    pub(super) fn conv(&mut self, name: impl Display, shape: Shape) -> Result<Conv> {
        let Shape { outputs, kernel, .. } = shape;
        let inputs = shape.group.unwrap_or(shape.inputs);
        let name = self.name(name);
        let piece = Piece::new(
            format!("{name}.weight"),
            &[outputs, inputs, kernel, kernel],
            Init::fan_in(inputs * kernel * kernel),
        );
        let filter = self.declare(&[outputs, kernel, kernel, inputs], piece.stored_as(&[0, 2, 3, 1]))?;
        Ok(Conv { name, filter, bias: None, shape })
    }

    /// A fully connected layer over each pixel's channels, which is a 1×1 convolution with a matrix in files.
    pub(super) fn linear(&mut self, name: impl Display, inputs: usize, outputs: usize) -> Result<Conv> {
        let name = self.name(name);
        let filter = self.declare(
            &[outputs, 1, 1, inputs],
            Piece::new(format!("{name}.weight"), &[outputs, inputs], Init::Normal(0.02)),
        )?;
        Ok(Conv { name, filter, bias: None, shape: Shape::new(inputs, outputs, 1) })
    }

    fn with_bias(&mut self, conv: Conv) -> Result<Conv> {
        let outputs = [conv.shape.outputs];
        let bias = self.declare(&outputs, Piece::new(format!("{}.bias", conv.name), &outputs, Init::Constant(0.0)))?;
        Ok(Conv { bias: Some(bias), ..conv })
    }

    pub(super) fn biased_conv(&mut self, name: impl Display, shape: Shape) -> Result<Conv> {
        self.conv(name, shape).and_then(|conv| self.with_bias(conv))
    }

    pub(super) fn biased_linear(&mut self, name: impl Display, inputs: usize, outputs: usize) -> Result<Conv> {
        self.linear(name, inputs, outputs).and_then(|linear| self.with_bias(linear))
    }

    /// `scale` is the initial γ. Zero at the end of a branch makes an untrained block the identity.
    pub(super) fn batch_norm(&mut self, name: impl Display, channels: usize, scale: f32) -> Result<BatchNorm> {
        let name = self.name(name);
        BatchNorm::new(self.parameters, &[(&name, channels)], scale)
    }

    pub(super) fn conv_norm(&mut self, [conv, norm]: [impl Display; 2], shape: Shape, scale: f32) -> Result<ConvNorm> {
        Ok(ConvNorm { conv: self.conv(conv, shape)?, norm: self.batch_norm(norm, shape.outputs, scale)? })
    }

    pub(super) fn layer_norm(&mut self, name: impl Display, channels: usize, epsilon: f32) -> Result<LayerNorm> {
        let name = self.name(name);
        let pieces = [("weight", 1.0), ("bias", 0.0)]
            .map(|(row, value)| Piece::new(format!("{name}.{row}"), &[channels], Init::Constant(value)));
        Ok(LayerNorm { affine: self.parameters.declare(&[2, channels], pieces.into())?, name, epsilon })
    }
}
