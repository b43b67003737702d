//! Scalar reverse-mode differentiation in f64, for references only.
//!
//! A fused op's reference states its formula once. The expected gradients follow from it here, and so share
//! nothing with the hand-derived kernels that they check.

use crate::engine::tape::{Values, table};
use std::cell::RefCell;
use std::ops::{Add, Mul};

/// A number that remembers how it was computed.
#[derive(Clone, Copy)]
pub struct Var {
    pub value: f64,
    index: u32,
}

/// `(result, argument, derivative)`, in the order of evaluation.
type Edge = (u32, u32, f64);

thread_local! {
    static GRAPH: RefCell<(u32, Vec<Edge>)> = const { RefCell::new((0, Vec::new())) };
}

impl Var {
    fn new(value: f64, derivatives: impl IntoIterator<Item = (Var, f64)>) -> Self {
        GRAPH.with_borrow_mut(|(count, edges)| {
            let index = *count;
            *count += 1;
            edges.extend(derivatives.into_iter().map(|(argument, derivative)| (index, argument.index, derivative)));
            Self { value, index }
        })
    }

    /// `scale * self + shift`
    pub fn affine(self, scale: f64, shift: f64) -> Self {
        Self::new(scale * self.value + shift, [(self, scale)])
    }

    pub fn exp(self) -> Self {
        Self::new(self.value.exp(), [(self, self.value.exp())])
    }

    pub fn ln(self) -> Self {
        Self::new(self.value.ln(), [(self, self.value.recip())])
    }

    pub fn powf(self, power: f64) -> Self {
        Self::new(self.value.powf(power), [(self, power * self.value.powf(power - 1.0))])
    }

    pub fn relu(self) -> Self {
        self.affine(if self.value > 0.0 { 1.0 } else { 0.0 }, 0.0)
    }

    pub fn sigmoid(self) -> Self {
        self.affine(-1.0, 0.0).exp().affine(1.0, 1.0).powf(-1.0)
    }
}

impl Add for Var {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.value + other.value, [(self, 1.0), (other, 1.0)])
    }
}

impl Mul for Var {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.value * other.value, [(self, other.value), (other, self.value)])
    }
}

/// Zero where there are no terms.
pub fn mean(terms: impl IntoIterator<Item = Var>) -> Var {
    let terms: Vec<Var> = terms.into_iter().collect();
    let share = 1.0 / terms.len().max(1) as f64;
    Var::new(share * terms.iter().map(|term| term.value).sum::<f64>(), terms.iter().map(|&term| (term, share)))
}

pub fn dot(pairs: impl IntoIterator<Item = (Var, Var)>) -> Var {
    let pairs: Vec<(Var, Var)> = pairs.into_iter().collect();
    let value = pairs.iter().map(|(a, b)| a.value * b.value).sum();
    Var::new(value, pairs.iter().flat_map(|&(a, b)| [(a, b.value), (b, a.value)]))
}

/// An op with one differentiable result, defined on scalars.
pub trait Formula {
    /// The length of each input.
    fn lengths(&self) -> Vec<usize>;

    fn evaluate(&self, inputs: &[Vec<Var>]) -> Vec<Var>;

    fn result(&self, inputs: &[Values]) -> Values {
        let result = self.evaluate(&leaves(inputs, self.lengths()));
        GRAPH.take();
        table(result.iter().map(|element| element.value).collect())
    }

    /// The gradient of each input, given that of the result.
    fn gradients(&self, inputs: &[Values], incoming: &Values) -> Vec<Values> {
        let leaves = leaves(inputs, self.lengths());
        let result = self.evaluate(&leaves);
        let (count, edges) = GRAPH.take();
        let mut gradients = vec![0.0; count as usize];
        for (position, element) in result.iter().enumerate() {
            gradients[element.index as usize] += incoming(position);
        }
        for (result, argument, derivative) in edges.into_iter().rev() {
            gradients[argument as usize] += derivative * gradients[result as usize];
        }
        leaves.iter().map(|input| table(input.iter().map(|leaf| gradients[leaf.index as usize]).collect())).collect()
    }
}

fn leaves(inputs: &[Values], lengths: Vec<usize>) -> Vec<Vec<Var>> {
    inputs.iter().zip(lengths).map(|(input, length)| (0..length).map(|i| Var::new(input(i), [])).collect()).collect()
}
