//! Antialiased bilinear scaling, in memory that the caller provides. The arithmetic is that of Pillow, which the
//! PyTorch reference uses. Pillow 13 takes the two axes of a tall picture in the other order, which can change a byte
//! by one.
//!
//! Both passes are weighted sums of runs of bytes, which vectorise on every processor. For the pass across, a band of
//! lines is first transposed, so that a column's bytes lie side by side.

use crate::engine::device::cpu::carve;
use crate::engine::device::cpu::math::{row, row_mut};

const FRACTION_BITS: u32 = 22;
/// The lines that are narrowed at once.
const BAND: usize = 16;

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
    /// The narrowed lines that are kept: as many as lie under one target line, and the band that is being made.
    fn kept_lines(&self) -> usize {
        let under_a_line = 2 * self.source[1].div_ceil(self.target[1]) + 1;
        under_a_line.next_multiple_of(BAND) + BAND
    }

    /// The words of the two axes, of two bands, and of the kept lines.
    fn scratch_lengths(&self) -> [usize; 5] {
        let Self { source, target } = *self;
        let band = 3 * source[0].max(target[0]) * BAND / 4;
        let kept = 3 * target[0] * self.kept_lines() / 4;
        [Axis::words(source[0], target[0]), Axis::words(source[1], target[1]), band, band, kept]
    }

    /// The working memory that [`Resize::run`] needs.
    pub fn scratch_words(&self) -> usize {
        self.scratch_lengths().iter().sum()
    }

    /// Enough working memory to fit any picture with sides up to `longest` into a square of `size`.
    pub fn letterbox_scratch_words(longest: usize, size: usize) -> usize {
        // A height that is rounded down to one line has shrunk by up to half as much again as the width.
        Self { source: [longest, 2 * longest], target: [size; 2] }.scratch_words()
    }

    /// `read(y, line)` gives each RGB line of the source. The target's lines are written `stride` bytes apart.
    #[inline(always)]
    pub fn run(&self, read: impl Fn(usize, &mut [u8]), target: &mut [u8], stride: usize, scratch: &mut [u32]) {
        let [source_width, source_height] = self.source;
        let [width, height] = self.target;
        let [across, down, band, spare, kept] = carve(scratch, self.scratch_lengths());
        let [band, spare, kept] = [band, spare, kept].map(bytemuck::cast_slice_mut::<u32, u8>);
        let across = Axis::new(source_width, width, across);
        let down = Axis::new(source_height, height, down);
        let kept_lines = self.kept_lines();
        let mut narrowed = 0;
        for y in 0..height {
            let (first, weights) = down.at(y);
            while narrowed < first + weights.len() {
                let lines = row_mut(kept, narrowed % kept_lines / BAND, 3 * width * BAND);
                let source = if width == source_width { &mut *lines } else { &mut band[..3 * source_width * BAND] };
                for (line, source_y) in source.chunks_exact_mut(3 * source_width).zip(narrowed..source_height) {
                    read(source_y, line);
                }
                if width != source_width {
                    narrow(&across, &mut band[..3 * source_width * BAND], spare, lines);
                }
                narrowed += BAND;
            }
            blend_lines(kept, first % kept_lines, weights, &mut target[y * stride..][..3 * width]);
        }
    }
}

/// Scales a `band` of lines across, into `lines`. It overwrites the band and `spare`.
#[inline(always)]
fn narrow(across: &Axis<'_>, band: &mut [u8], spare: &mut [u8], lines: &mut [u8]) {
    // A perfect shuffle doubles each byte's place, so four of them turn 16 lines into columns, and their inverses back.
    for _ in 0..BAND.ilog2() / 2 {
        shuffle(band, &mut spare[..band.len()]);
        shuffle(&spare[..band.len()], band);
    }
    let columns = band.as_chunks::<{ 3 * BAND }>().0;
    for (x, column) in lines.as_chunks_mut::<{ 3 * BAND }>().0.iter_mut().enumerate() {
        let (first, weights) = across.at(x);
        let mut sums = WeightedSum::new();
        for (column, &weight) in columns[first..].iter().zip(weights) {
            sums.add(column, weight);
        }
        sums.round_into(column);
    }
    for _ in 0..BAND.ilog2() / 2 {
        unshuffle(lines, &mut spare[..lines.len()]);
        unshuffle(&spare[..lines.len()], lines);
    }
}

/// Interleaves the two halves of `source`.
#[inline(always)]
fn shuffle(source: &[u8], target: &mut [u8]) {
    let (first, second) = source.split_at(source.len() / 2);
    for ((pair, &first), &second) in bytemuck::cast_slice_mut::<u8, u16>(target).iter_mut().zip(first).zip(second) {
        *pair = u16::from_ne_bytes([first, second]);
    }
}

/// Undoes [`shuffle`].
#[inline(always)]
fn unshuffle(source: &[u8], target: &mut [u8]) {
    let (first, second) = target.split_at_mut(source.len() / 2);
    for ((pair, first), second) in bytemuck::cast_slice::<u8, u16>(source).iter().zip(first).zip(second) {
        [*first, *second] = pair.to_ne_bytes();
    }
}

/// Mixes the lines of the ring `kept`, from `first` on, into one `line`.
#[inline(always)]
fn blend_lines(kept: &[u8], first: usize, weights: &[u32], line: &mut [u8]) {
    const RUN: usize = 32;
    let length = line.len();
    if length < RUN {
        return (0..length).for_each(|start| blend_run::<1>(kept, first, weights, start, line));
    }
    // The last run overlaps the one before it, which costs less than a loop over single bytes.
    for run in 0..length.div_ceil(RUN) {
        blend_run::<RUN>(kept, first, weights, (run * RUN).min(length - RUN), line);
    }
}

#[inline(always)]
fn blend_run<const N: usize>(kept: &[u8], first: usize, weights: &[u32], start: usize, line: &mut [u8]) {
    let mut sums = WeightedSum::<N>::new();
    let mut index = first;
    for &weight in weights {
        sums.add(&row(kept, index, line.len())[start..].as_chunks().0[0], weight);
        index = if (index + 1) * line.len() == kept.len() { 0 } else { index + 1 };
    }
    sums.round_into(&mut line[start..].as_chunks_mut().0[0]);
}

/// Fixed-point sums of `N` neighbouring bytes.
struct WeightedSum<const N: usize>([u32; N]);

impl<const N: usize> WeightedSum<N> {
    #[inline(always)]
    fn new() -> Self {
        Self([1 << (FRACTION_BITS - 1); N])
    }

    #[inline(always)]
    fn add(&mut self, bytes: &[u8; N], weight: u32) {
        for (sum, &byte) in self.0.iter_mut().zip(bytes) {
            *sum += u32::from(byte) * weight;
        }
    }

    #[inline(always)]
    fn round_into(&self, bytes: &mut [u8; N]) {
        for (byte, sum) in bytes.iter_mut().zip(&self.0) {
            *byte = (sum >> FRACTION_BITS).min(255) as u8;
        }
    }
}
