//! Winograd's minimal filtering (Lavin and Gray 2016) along one axis, for eight channels at once.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

pub const GROUP: usize = 8;

/// Where each group of at least [`GROUP`] channels begins. The last overlaps the one before if it would otherwise be short.
#[inline(always)]
pub fn group_starts(channels: usize) -> impl Iterator<Item = usize> {
    (0..channels).step_by(GROUP).map(move |start| start.min(channels - GROUP))
}

/// The channels that are transformed together, which fill one vector.
#[derive(Clone, Copy, Default)]
pub struct Group(pub [f32; GROUP]);

impl Add for Group {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|c| self.0[c] + other.0[c]))
    }
}

impl Sub for Group {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(from_fn(|c| self.0[c] - other.0[c]))
    }
}

impl Mul<f32> for Group {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        Self(from_fn(|c| self.0[c] * factor))
    }
}

/// `M` outputs of a three-tap filter from `N = M + 2` products: `output(filter(g) ⊙ input(d))`.
pub trait Transforms<const M: usize, const N: usize> {
    fn input(d: [Group; N]) -> [Group; N];
    fn filter(g: [Group; 3]) -> [Group; N];
    fn output(m: [Group; N]) -> [Group; M];
}

pub struct Minimal;

impl Transforms<2, 4> for Minimal {
    #[inline(always)]
    fn input(d: [Group; 4]) -> [Group; 4] {
        [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
    }

    #[inline(always)]
    fn filter(g: [Group; 3]) -> [Group; 4] {
        [g[0], (g[0] + g[2] + g[1]) * 0.5, (g[0] + g[2] - g[1]) * 0.5, g[2]]
    }

    #[inline(always)]
    fn output(m: [Group; 4]) -> [Group; 2] {
        [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]
    }
}

// Interpolating at 0, ±A, ±B and infinity. These round several times less than the usual 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;
const SHARE_A: f32 = 0.5 / (AA * (AA - BB));
const SHARE_B: f32 = 0.5 / (BB * (BB - AA));

impl Transforms<4, 6> for Minimal {
    #[inline(always)]
    fn input(d: [Group; 6]) -> [Group; 6] {
        let even_a = d[4] - d[2] * BB;
        let odd_a = (d[3] - d[1] * BB) * A;
        let even_b = d[4] - d[2] * AA;
        let odd_b = (d[3] - d[1] * AA) * B;
        let first = d[0] * (AA * BB) - d[2] * (AA + BB) + d[4];
        let last = d[1] * (AA * BB) - d[3] * (AA + BB) + d[5];
        [first, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, last]
    }

    #[inline(always)]
    fn filter(g: [Group; 3]) -> [Group; 6] {
        let even_a = g[0] + g[2] * AA;
        let odd_a = g[1] * A;
        let even_b = g[0] + g[2] * BB;
        let odd_b = g[1] * B;
        [
            g[0] * (1.0 / (AA * BB)),
            (even_a + odd_a) * SHARE_A,
            (even_a - odd_a) * SHARE_A,
            (even_b + odd_b) * SHARE_B,
            (even_b - odd_b) * SHARE_B,
            g[2],
        ]
    }

    #[inline(always)]
    fn output(m: [Group; 6]) -> [Group; 4] {
        let even_a = m[1] + m[2];
        let odd_a = m[1] - m[2];
        let even_b = m[3] + m[4];
        let odd_b = m[3] - m[4];
        [
            m[0] + even_a + even_b,
            odd_a * A + odd_b * B,
            even_a * AA + even_b * BB,
            odd_a * (A * AA) + odd_b * (B * BB) + m[5],
        ]
    }
}

/// The transpose of F(4, 3)'s `output`, which carries a gradient from the outputs back to the products.
#[inline(always)]
pub fn output_gradient(dy: [Group; 4]) -> [Group; 6] {
    let even_a = dy[0] + dy[2] * AA;
    let odd_a = dy[1] * A + dy[3] * (A * AA);
    let even_b = dy[0] + dy[2] * BB;
    let odd_b = dy[1] * B + dy[3] * (B * BB);
    [dy[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, dy[3]]
}

/// The transpose of its `filter`, which carries a gradient from the transformed filter back to the taps.
#[inline(always)]
pub fn filter_gradient(du: [Group; 6]) -> [Group; 3] {
    let even_a = (du[1] + du[2]) * SHARE_A;
    let odd_a = (du[1] - du[2]) * SHARE_A;
    let even_b = (du[3] + du[4]) * SHARE_B;
    let odd_b = (du[3] - du[4]) * SHARE_B;
    [du[0] * (1.0 / (AA * BB)) + even_a + even_b, odd_a * A + odd_b * B, even_a * AA + even_b * BB + du[5]]
}

/// Applies `transform` along both axes of what `load(y, x)` gives, and hands each result to `store(y, x, …)`.
#[inline(always)]
pub fn both_axes<const FROM: usize, const TO: usize>(
    transform: impl Fn([Group; FROM]) -> [Group; TO],
    load: impl Fn(usize, usize) -> Group,
    mut store: impl FnMut(usize, usize, Group),
) {
    let mut line = [Group::default(); FROM];
    let mut halfway = [[Group::default(); TO]; FROM];
    for (y, halfway) in halfway.iter_mut().enumerate() {
        for (x, value) in line.iter_mut().enumerate() {
            *value = load(y, x);
        }
        *halfway = transform(line);
    }
    for x in 0..TO {
        for (value, halfway) in line.iter_mut().zip(&halfway) {
            *value = halfway[x];
        }
        for (y, &value) in transform(line).iter().enumerate() {
            store(y, x, value);
        }
    }
}
