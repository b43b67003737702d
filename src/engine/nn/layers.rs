use super::{Init, Mode, Parameters, Piece};
use crate::engine::ops::norm::EPSILON;
use crate::engine::{Result, State, Tape, Tensor};

/// A convolution without bias, padded so that stride 1 keeps the size.
pub struct Conv {
    name: String,
    filter: State,
    stride: usize,
    padding: usize,
}

/// Layers that run as one, each with its name and its output channels. Files hold them apart.
pub type Parts<'a> = &'a [(&'a str, usize)];

fn joined(parts: Parts<'_>) -> (String, usize) {
    (parts.iter().map(|part| part.0).collect::<Vec<_>>().join("+"), parts.iter().map(|part| part.1).sum())
}

impl Conv {
    pub fn new(
        parameters: &mut Parameters,
        parts: Parts<'_>,
        inputs: usize,
        kernel: usize,
        stride: usize,
    ) -> Result<Self> {
        let piece = |&(name, outputs): &(&str, usize)| {
            Piece::new(
                format!("{name}.weight"),
                &[outputs, inputs, kernel, kernel],
                Init::fan_in(inputs * kernel * kernel),
            )
            .stored_as(&[0, 2, 3, 1])
        };
        let (name, outputs) = joined(parts);
        let filter = parameters.declare(&[outputs, kernel, kernel, inputs], parts.iter().map(piece).collect())?;
        Ok(Self { name, filter, stride, padding: kernel / 2 })
    }

    pub fn apply(&self, tape: &mut Tape, x: Tensor) -> Result<Tensor> {
        let filter = tape.state(&self.filter);
        tape.layer(&self.name).conv(x, filter, self.stride, self.padding)
    }
}

/// A batch norm's scale and shift, and its running statistics.
pub struct BatchNorm {
    name: String,
    affine: State,
    running: State,
    pub epsilon: f32,
}

impl BatchNorm {
    /// `scale` is the initial γ.
    pub fn new(parameters: &mut Parameters, parts: Parts<'_>, scale: f32) -> Result<Self> {
        let pieces = |rows: [(&str, f32); 2]| {
            let row = |(row, value)| {
                parts.iter().map(move |&(name, channels)| {
                    Piece::new(format!("{name}.{row}"), &[channels], Init::Constant(value))
                })
            };
            rows.into_iter().flat_map(row).collect()
        };
        let (name, channels) = joined(parts);
        Ok(Self {
            name,
            epsilon: EPSILON,
            affine: parameters.declare(&[2, channels], pieces([("weight", scale), ("bias", 0.0)]))?,
            running: parameters
                .declare_statistics(&[2, channels], pieces([("running_mean", 0.0), ("running_var", 1.0)]))?,
        })
    }

    pub fn apply(
        &self,
        tape: &mut Tape,
        x: Tensor,
        residual: Option<Tensor>,
        relu: bool,
        mode: Mode,
    ) -> Result<Tensor> {
        let parameters = [tape.state(&self.affine), tape.state(&self.running)];
        tape.layer(&self.name).batch_norm_with(self.epsilon, x, parameters, residual, relu, mode)
    }

    /// With ReLU and the max pool after it, and the default epsilon.
    pub fn apply_and_pool(&self, tape: &mut Tape, x: Tensor, mode: Mode) -> Result<Tensor> {
        let parameters = [tape.state(&self.affine), tape.state(&self.running)];
        tape.layer(&self.name).batch_norm_and_pool(x, parameters, mode)
    }
}

/// A fully connected layer in f32.
pub struct Linear {
    name: String,
    weight: State,
    bias: Option<State>,
}

impl Linear {
    pub fn new(parameters: &mut Parameters, name: &str, [inputs, outputs]: [usize; 2], bias: bool) -> Result<Self> {
        let mut declare = |part: &str, shape: &[usize]| {
            parameters.declare(shape, vec![Piece::new(format!("{name}.{part}"), shape, Init::fan_in(inputs))])
        };
        Ok(Self {
            name: name.into(),
            weight: declare("weight", &[outputs, inputs])?,
            bias: bias.then(|| declare("bias", &[outputs])).transpose()?,
        })
    }

    pub fn apply(&self, tape: &mut Tape, x: Tensor) -> Result<Tensor> {
        let weight = tape.state(&self.weight);
        let bias = self.bias.as_ref().map(|bias| tape.state(bias));
        tape.layer(&self.name).linear(x, weight, bias)
    }
}
