//! A model's tensors by name. Kernels want their own layouts, and several small tensors in one buffer; files hold
//! PyTorch's. A [`Piece`] says how one tensor of a file lies in a [`Parameter`].

use crate::engine::random::Stream;
use crate::engine::{Device, Result, Spec, State};

/// How a fresh tensor is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    Constant(f32),
    /// Uniform between minus and plus this bound.
    Uniform(f32),
    /// Normal around zero, with this deviation.
    Normal(f32),
}

impl Init {
    /// PyTorch's default for the weight and bias of a layer in which each output sees `inputs` values.
    pub fn fan_in(inputs: usize) -> Self {
        Self::Uniform((inputs as f32).sqrt().recip())
    }
}

/// One tensor of a file, as a part of a parameter.
#[derive(Clone, Debug)]
pub struct Piece {
    pub name: String,
    /// Its shape in a file.
    pub shape: Vec<usize>,
    /// The file's axes in the order in which the device holds them.
    order: Vec<usize>,
    pub init: Init,
}

impl Piece {
    pub fn new(name: String, shape: &[usize], init: Init) -> Self {
        Self { name, shape: shape.to_vec(), order: (0..shape.len()).collect(), init }
    }

    pub fn stored_as(self, order: &[usize]) -> Self {
        Self { order: order.to_vec(), ..self }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Calls `visit` with the file's index of each element, in the device's order.
    fn for_each_index(&self, mut visit: impl FnMut(usize)) {
        let mut axes = [(1, 0); 4];
        for (slot, &axis) in axes.iter_mut().rev().zip(self.order.iter().rev()) {
            *slot = (self.shape[axis], self.shape[axis + 1..].iter().product());
        }
        let offsets = |axis: usize| (0..axes[axis].0).map(move |index| index * axes[axis].1);
        for a in offsets(0) {
            for b in offsets(1) {
                for c in offsets(2) {
                    offsets(3).for_each(|d| visit(a + b + c + d));
                }
            }
        }
    }
}

/// One state on the device, made of one or more of a file's tensors.
#[derive(Clone)]
pub struct Parameter {
    pub state: State,
    pub pieces: Vec<Piece>,
    /// False for running statistics.
    pub trainable: bool,
}

impl Parameter {
    /// The name of its first piece.
    pub fn name(&self) -> &str {
        &self.pieces[0].name
    }

    /// Whether it is one convolution's filter, KCRS in files and KRSC on the device. A 1×1 filter may be a matrix in files.
    pub fn is_filter(&self) -> bool {
        let is_matrix = |piece: &Piece| piece.order == [0, 1] && self.state.spec().shape.len() == 4;
        matches!(&self.pieces[..], [piece] if piece.order == [0, 2, 3, 1] || is_matrix(piece))
    }

    /// Cuts values in the device's layout, such as the parameter's own or its gradient, into the tensors of a file.
    pub fn to_pieces(&self, values: &[f32]) -> Vec<(&Piece, Vec<f32>)> {
        let mut values = values.iter().copied();
        let cut = |piece| {
            let mut tensor = vec![0.0; Piece::elements(piece)];
            piece.for_each_index(|index| tensor[index] = values.next().unwrap_or(f32::NAN));
            (piece, tensor)
        };
        self.pieces.iter().map(cut).collect()
    }

    /// The inverse of [`Parameter::to_pieces`]. `tensor` gives all of a piece's elements, in the file's order.
    pub fn from_pieces<E>(
        &self,
        mut tensor: impl FnMut(&Piece) -> std::result::Result<Vec<f32>, E>,
    ) -> std::result::Result<Vec<f32>, E> {
        let mut values = Vec::with_capacity(self.state.spec().elements());
        for piece in &self.pieces {
            let tensor = tensor(piece)?;
            piece.for_each_index(|index| values.push(tensor[index]));
        }
        Ok(values)
    }

    /// A piece's values depend only on the seed and its name.
    pub fn initialise(&self, seed: u64) -> Result<()> {
        let mut values = Vec::with_capacity(self.state.spec().elements());
        for piece in &self.pieces {
            let stream = Stream::new(seed).named(&piece.name);
            values.extend((0..piece.elements()).map(|index| match piece.init {
                Init::Constant(value) => value,
                Init::Uniform(bound) => bound * stream.symmetric(index),
                Init::Normal(deviation) => deviation * stream.normal(index),
            }));
        }
        self.state.write(&values)
    }
}

/// Every parameter of a model, in the order of declaration. They are zeros until initialised or loaded.
#[derive(Clone)]
pub struct Parameters {
    device: Device,
    list: Vec<Parameter>,
}

impl Parameters {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), list: Vec::new() }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Declares a trainable f32 tensor of `shape` that holds `pieces`, one after another.
    pub fn declare(&mut self, shape: &[usize], pieces: Vec<Piece>) -> Result<State> {
        self.push(shape, pieces, true)
    }

    pub fn declare_statistics(&mut self, shape: &[usize], pieces: Vec<Piece>) -> Result<State> {
        self.push(shape, pieces, false)
    }

    /// Declares a flat tensor that holds `pieces`, for a fused op.
    pub fn declare_flat(&mut self, pieces: Vec<Piece>) -> Result<State> {
        self.declare(&[pieces.iter().map(Piece::elements).sum()], pieces)
    }

    fn push(&mut self, shape: &[usize], pieces: Vec<Piece>, trainable: bool) -> Result<State> {
        let state = State::zeros(&self.device, Spec::f32(shape))?;
        self.list.push(Parameter { state: state.clone(), pieces, trainable });
        Ok(state)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Parameter> {
        self.list.iter()
    }

    pub fn trainable(&self) -> impl Iterator<Item = &Parameter> {
        self.iter().filter(|parameter| parameter.trainable)
    }

    pub fn initialise(&self, seed: u64) -> Result<()> {
        self.iter().try_for_each(|parameter| parameter.initialise(seed))
    }
}
