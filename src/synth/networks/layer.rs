//! A convolution, with the things that the GANs do to one.

use crate::engine::nn::{Init, Parameters, Piece};
use crate::engine::ops::bias::Activation;
use crate::engine::{Result, State, Tape, Tensor};

/// A layer that has not been declared yet.
#[derive(Clone, Copy)]
pub struct Plan {
    channels: [usize; 2],
    kernel: usize,
    stride: usize,
    transposed: bool,
    activation: Option<Activation>,
    spectral: bool,
    init: Init,
}

/// From and to so many `channels`, padded so that the size changes by the stride alone, but for an even kernel at stride 1.
pub fn conv(channels: [usize; 2], kernel: usize, stride: usize) -> Plan {
    Plan { channels, kernel, stride, transposed: false, activation: None, spectral: false, init: Init::Normal(0.02) }
}

impl Plan {
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// Adds a bias, and then `activation`.
    pub fn then(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Adds a bias, and no activation.
    pub fn biased(self) -> Self {
        self.then(Activation::Leaky(1.0))
    }

    pub fn spectral(self) -> Self {
        Self { spectral: true, ..self }
    }

    /// He's initialisation, for a layer that no norm follows.
    pub fn keeping_scale(self) -> Self {
        Self { init: Init::Normal((2.0 / (self.channels[0] * self.kernel.pow(2)) as f32).sqrt()), ..self }
    }

    /// So that an untrained generator changes nothing.
    pub fn silent(self) -> Self {
        Self { init: Init::Constant(0.0), ..self }
    }

    pub fn declare(self, parameters: &mut Parameters, name: impl Into<String>) -> Result<Layer> {
        let Self { channels: [inputs, outputs], kernel, .. } = self;
        let name = name.into();
        let [rows, columns] = if self.transposed { [inputs, outputs] } else { [outputs, inputs] };
        let piece = |part: &str, shape: &[usize], init| Piece::new(format!("{name}.{part}"), shape, init);
        let weight = piece("weight", &[rows, columns, kernel, kernel], self.init).stored_as(&[0, 2, 3, 1]);
        let filter = parameters.declare(&[rows, kernel, kernel, columns], vec![weight])?;
        let bias =
            self.activation.map(|_| parameters.declare_flat(vec![piece("bias", &[outputs], Init::Constant(0.0))]));
        let u =
            self.spectral.then(|| parameters.declare_statistics(&[rows], vec![piece("u", &[rows], Init::Normal(1.0))]));
        Ok(Layer { plan: self, filter, bias: bias.transpose()?, u: u.transpose()?, name })
    }
}

/// A convolution's weights. `u` is the vector of its spectral norm.
pub struct Layer {
    name: String,
    plan: Plan,
    filter: State,
    bias: Option<State>,
    u: Option<State>,
}

impl Layer {
    /// Its kernel, stride and padding.
    pub fn window(&self) -> [usize; 3] {
        [self.plan.kernel, self.plan.stride, (self.plan.kernel - 1) / 2]
    }

    pub fn has_bias(&self) -> bool {
        self.bias.is_some()
    }

    /// For a spectral layer each call is a step of the power method, so a training step makes one and keeps the result.
    pub fn filter(&self, tape: &mut Tape) -> Result<Tensor> {
        let filter = tape.state(&self.filter);
        let u = self.u.as_ref().map(|u| tape.state(u));
        u.map_or(Ok(filter), |u| tape.layer(&self.name).spectral_norm(filter, u))
    }

    pub fn apply(&self, tape: &mut Tape, x: Tensor) -> Result<Tensor> {
        let filter = self.filter(tape)?;
        self.apply_with(tape, filter, x, None)
    }

    /// `weights` is a map by which the result is multiplied ahead of the bias.
    pub fn apply_with(&self, tape: &mut Tape, filter: Tensor, x: Tensor, weights: Option<Tensor>) -> Result<Tensor> {
        let [_, stride, padding] = self.window();
        let tape = tape.layer(&self.name);
        let convolve = if self.plan.transposed { Tape::conv_transposed } else { Tape::conv };
        let y = convolve(tape, x, filter, stride, padding)?;
        let y = weights.map_or(Ok(y), |weights| tape.weigh(y, weights))?;
        let bias = self.bias.as_ref().map(|bias| tape.state(bias));
        bias.zip(self.plan.activation).map_or(Ok(y), |(bias, activation)| tape.biased(y, bias, activation))
    }

    /// Followed by an instance norm and a leaky ReLU of this `slope`.
    pub fn normalised(&self, tape: &mut Tape, x: Tensor, slope: f32) -> Result<Tensor> {
        let y = self.apply(tape, x)?;
        tape.instance_norm(y, slope)
    }
}

/// `1 − mask`
pub fn complement(tape: &mut Tape, mask: Tensor) -> Result<Tensor> {
    let ones = tape.fill(1.0, &tape.spec(mask).shape.clone());
    tape.combine(ones, mask, [1.0, -1.0])
}
