//! Random choices, one after another.

use crate::engine::random::Stream;

/// A stream, and how many values have been taken from it.
pub struct Draw {
    stream: Stream,
    drawn: usize,
}

impl Draw {
    pub fn new(stream: Stream) -> Self {
        Self { stream, drawn: 0 }
    }

    pub fn stream(&mut self) -> Stream {
        self.drawn += 1;
        self.stream.branch(self.drawn as u64)
    }

    /// Other choices, which leave the rest of these as they would have been.
    pub fn aside(&self, name: &str) -> Self {
        Self::new(self.stream.named(name))
    }

    pub fn normal(&mut self, deviation: f32) -> f32 {
        deviation * self.stream().normal(0)
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.stream().uniform(0)
    }

    pub fn chance(&mut self, probability: f32) -> bool {
        self.between(0.0, 1.0) < probability
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.stream().bits(0) % count as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
