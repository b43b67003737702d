//! Counter-based random numbers: a value depends only on its key and index, on every device.
//!
//! `kernels/input.cu` holds the same function.

/// The finaliser of SplitMix64.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// An endless table of random values.
#[derive(Clone, Copy, Debug)]
pub struct Stream(u64);

impl Stream {
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    /// An independent stream for each `branch`.
    pub fn branch(self, branch: u64) -> Self {
        Self(mix(self.0 ^ branch))
    }

    /// An independent stream for each `name`.
    pub fn named(self, name: &str) -> Self {
        name.bytes().fold(self, |stream, byte| stream.branch(byte.into()))
    }

    /// The 64 random bits at this index of the stream.
    pub fn bits(self, index: usize) -> u64 {
        mix(self.0.wrapping_add(index as u64))
    }

    /// Uniform on [0, 1), in steps of 2⁻²⁴.
    pub fn uniform(self, index: usize) -> f32 {
        (self.bits(index) >> 40) as f32 / (1 << 24) as f32
    }

    /// Uniform on [-1, 1).
    pub fn symmetric(self, index: usize) -> f32 {
        2.0 * self.uniform(index) - 1.0
    }

    /// Standard normal, by the Box–Muller transform.
    pub fn normal(self, index: usize) -> f32 {
        (-2.0 * (1.0 - self.uniform(2 * index)).ln()).sqrt()
            * (std::f32::consts::TAU * self.uniform(2 * index + 1)).cos()
    }

    pub fn shuffle<T>(self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, (self.bits(last) % (last as u64 + 1)) as usize);
        }
    }
}
