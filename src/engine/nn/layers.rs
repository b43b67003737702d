use super::{Init, Mode, Parameters, Piece};
use crate::engine::{Result, State, Tape, Tensor};

/// A convolution without bias, padded so that stride 1 keeps the size.
pub struct Conv {
    filter: State,
    stride: usize,
    padding: usize,
}

impl Conv {
    pub fn new(
        parameters: &mut Parameters,
        name: &str,
        [inputs, outputs]: [usize; 2],
        kernel: usize,
        stride: usize,
    ) -> Result<Self> {
        let piece = Piece::new(
            format!("{name}.weight"),
            &[outputs, inputs, kernel, kernel],
            Init::fan_in(inputs * kernel * kernel),
        );
        let filter = parameters.declare(&[outputs, kernel, kernel, inputs], vec![piece.stored_as(&[0, 2, 3, 1])])?;
        Ok(Self { filter, stride, padding: kernel / 2 })
    }

    pub fn apply(&self, tape: &mut Tape, x: Tensor) -> Result<Tensor> {
        let filter = tape.state(&self.filter);
        tape.conv(x, filter, self.stride, self.padding)
    }
}

pub struct BatchNorm {
    affine: State,
    running: State,
}

impl BatchNorm {
    /// `scale` is the initial γ.
    pub fn new(parameters: &mut Parameters, name: &str, channels: usize, scale: f32) -> Result<Self> {
        let piece = |part: &str, value: f32| Piece::new(format!("{name}.{part}"), &[channels], Init::Constant(value));
        Ok(Self {
            affine: parameters.declare(&[2, channels], vec![piece("weight", scale), piece("bias", 0.0)])?,
            running: parameters
                .declare_statistics(&[2, channels], vec![piece("running_mean", 0.0), piece("running_var", 1.0)])?,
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
        tape.batch_norm(x, parameters, residual, relu, mode)
    }
}

pub struct Linear {
    weight: State,
    bias: Option<State>,
}

impl Linear {
    pub fn new(parameters: &mut Parameters, name: &str, [inputs, outputs]: [usize; 2], bias: bool) -> Result<Self> {
        let mut declare = |part: &str, shape: &[usize]| {
            parameters.declare(shape, vec![Piece::new(format!("{name}.{part}"), shape, Init::fan_in(inputs))])
        };
        Ok(Self {
            weight: declare("weight", &[outputs, inputs])?,
            bias: bias.then(|| declare("bias", &[outputs])).transpose()?,
        })
    }

    pub fn apply(&self, tape: &mut Tape, x: Tensor) -> Result<Tensor> {
        let (weight, bias) = (tape.state(&self.weight), self.bias.as_ref().map(|bias| tape.state(bias)));
        tape.linear(x, weight, bias)
    }
}
