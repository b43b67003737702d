//! Antialiased bilinear scaling, in memory that the caller provides. The arithmetic is that of Pillow, which the
//! PyTorch reference uses. Pillow 13 takes the two axes of a tall picture in the other order, which can change a byte
//! by one.

use crate::engine::device::cpu::carve;
use crate::engine::device::cpu::math::row_mut;

const FRACTION_BITS: u32 = 22;

/// The width and height at which a picture fits a square of `size`.
pub fn letterbox_sides(sides: [usize; 2], size: usize) -> [usize; 2] {
    let longest = sides[0].max(sides[1]).max(1);
    sides.map(|side| ((2 * side * size + longest) / (2 * longest)).max(1))
}

/// For each target position along one axis, the first source position under it, and where its weights end.
pub(super) struct Axis<'a> {
    spans: &'a [[u32; 2]],
    weights: &'a [u32],
}

impl<'a> Axis<'a> {
    fn words(source: usize, target: usize) -> usize {
        2 * source + 5 * target
    }

    /// The first source position under a target position, and the fixed-point weights from there on.
    pub(super) fn weights(position: usize, source: usize, target: usize) -> (usize, impl Iterator<Item = u32>) {
        let scale = source as f64 / target as f64;
        let centre = (position as f64 + 0.5) * scale;
        let radius = scale.max(1.0);
        let covered = (centre - radius + 0.5) as usize..source.min((centre + radius + 0.5) as usize);
        let tent = move |source: usize| (1.0 - ((source as f64 - centre + 0.5) * radius.recip()).abs()).max(0.0);
        let total: f64 = covered.clone().map(tent).sum();
        (covered.start, covered.map(move |source| (tent(source) / total * f64::from(1 << FRACTION_BITS) + 0.5) as u32))
    }

    fn new(source: usize, target: usize, words: &'a mut [u32]) -> Self {
        let (spans, all) = words.split_at_mut(2 * target);
        let mut end = 0;
        let spans = spans.as_chunks_mut().0;
        for (position, span) in spans.iter_mut().enumerate() {
            let (first, weights) = Self::weights(position, source, target);
            for weight in weights {
                all[end] = weight;
                end += 1;
            }
            *span = [first as u32, end as u32];
        }
        Self { spans, weights: all }
    }

    #[inline(always)]
    fn at(&self, position: usize) -> (usize, &[u32]) {
        let [first, end] = self.spans[position];
        let start = position.checked_sub(1).map_or(0, |before| self.spans[before][1]);
        (first as usize, &self.weights[start as usize..end as usize])
    }
}

/// Widths and heights, none of them zero.
#[derive(Clone, Copy)]
pub struct Resize {
    pub source: [usize; 2],
    pub target: [usize; 2],
}

impl Resize {
    /// The two axes, a source line, that line narrowed, and the target's sums.
    fn scratch_lengths(&self) -> [usize; 5] {
        let Self { source, target: [width, height] } = *self;
        [
            Axis::words(source[0], width),
            Axis::words(source[1], height),
            (3 * source[0]).div_ceil(4),
            3 * width,
            3 * width * height,
        ]
    }

    /// It is enough for smaller sides too.
    pub fn scratch_words(&self) -> usize {
        self.scratch_lengths().iter().sum()
    }

    /// `read(y, line)` gives each RGB line of the source. The target's lines are written `stride` bytes apart.
    #[inline(always)]
    pub fn run(&self, read: impl Fn(usize, &mut [u8]), target: &mut [u8], stride: usize, scratch: &mut [u32]) {
        let [width, height] = self.target;
        let [across, down, line, narrowed, sums] = carve(scratch, self.scratch_lengths());
        let across = Axis::new(self.source[0], width, across);
        let down = Axis::new(self.source[1], height, down);
        let line = &mut bytemuck::cast_slice_mut(line)[..3 * self.source[0]];
        let mut unfinished = 0;
        sums.fill(0);
        for source_y in 0..self.source[1] {
            read(source_y, line);
            for (x, narrowed) in narrowed.as_chunks_mut::<3>().0.iter_mut().enumerate() {
                let (first, weights) = across.at(x);
                let mut sums = [0; 3];
                for (pixel, weight) in line.as_chunks::<3>().0[first..].iter().zip(weights) {
                    (0..3).for_each(|c| sums[c] += u32::from(pixel[c]) * weight);
                }
                *narrowed = sums.map(rounded);
            }
            let rows = unfinished..height;
            for y in rows {
                let (first, weights) = down.at(y);
                let Some(tap) = source_y.checked_sub(first) else { break };
                match weights.get(tap) {
                    Some(weight) => row_mut(sums, y, 3 * width)
                        .iter_mut()
                        .zip(&*narrowed)
                        .for_each(|(sum, value)| *sum += value * weight),
                    None => unfinished = y + 1,
                }
            }
        }
        for (line, sums) in target.chunks_mut(stride).zip(sums.chunks_exact(3 * width)) {
            line.iter_mut().zip(sums).for_each(|(byte, &sum)| *byte = rounded(sum) as u8);
        }
    }
}

#[inline(always)]
fn rounded(sum: u32) -> u32 {
    ((sum + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS).min(255)
}
