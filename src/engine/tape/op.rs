use super::{Backward, Lower, Tape, Tensor};
use crate::engine::random::Stream;
use crate::engine::{Error, HostTensor, Result, Spec};
use std::any::Any;
use std::fmt::Debug;
use std::rc::Rc;

/// Something that a tape can record. It holds its own shapes.
pub trait Op: Any + Debug + Send + Sync + Lower + Reference {
    /// Records the gradient of each input, in order. Inputs past the end of the list have none.
    fn gradient(&self, _tape: &mut Tape, _call: &Backward) -> Result<Vec<Option<Tensor>>> {
        Err(Error::Usage { op: "backward", problem: format!("{self:?} has no gradient") })
    }

    /// Whether the op overwrites this input, which is then a state.
    fn updates(&self, _input: usize) -> bool {
        false
    }
}

/// The elements of a tensor, by flat index. They are computed on demand, so a large result can be sampled.
pub type Values = Rc<dyn Fn(usize) -> f64>;

/// Values that are computed from their index.
pub fn formula(element: impl Fn(usize) -> f64 + 'static) -> Values {
    Rc::new(element)
}

/// Values that have been computed already.
pub fn table(elements: Vec<f64>) -> Values {
    formula(move |index| elements[index])
}

pub fn values_of(tensor: HostTensor) -> Values {
    formula(move |index| tensor.get(index))
}

/// The values that an input may hold.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    /// Anything; checks draw from (-scale, scale).
    Signed(f64),
    /// Above zero; checks draw from (0.05, 1).
    Positive,
    /// Whole numbers below the bound.
    Below(usize),
    /// Only what the forward op saved; checks run that op too.
    Saved,
}

impl Domain {
    /// Random contents for an input.
    pub fn draw(self, spec: &Spec, stream: Stream) -> HostTensor {
        HostTensor::from_fn(spec.clone(), |index| match self {
            Self::Signed(scale) => scale * f64::from(stream.symmetric(index)),
            Self::Below(bound) => (((stream.bits(index) >> 32) * bound as u64) >> 32) as f64,
            Self::Positive | Self::Saved => 0.05 + 0.95 * f64::from(stream.uniform(index)),
        })
    }
}

/// An op's definition in plain f64, which every device is checked against.
pub trait Reference {
    /// The outputs, and then the new contents of the inputs that the op updates.
    fn reference(&self, inputs: &[Values]) -> Vec<Values>;

    fn domain(&self, _input: usize) -> Domain {
        Domain::Signed(1.0)
    }

    /// How far a result in whole numbers may lie from its exact value. The default allows either side of a near tie.
    fn rounding(&self) -> f64 {
        0.501
    }
}
