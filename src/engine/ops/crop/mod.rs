//! Boxes of raw frames to letterboxed RGB bytes, and those chips' flips and quarter turns. Every device gives the same
//! bytes, and files take the same steps.

mod cost;
mod cpu;
mod cuda;
mod cut;
mod pixels;
mod reference;
mod resize;
mod yuv;

pub(crate) use cut::Cut;
pub use pixels::{Levels, Pixels, SampleType, Toned};
pub use resize::{Resize, letterbox_sides};
pub use yuv::{Chroma, YuvMatrix};

use crate::engine::tape::Op;
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The longest side of a box, for which the CPU keeps working memory.
pub const MAX_SIDE: usize = 1 << 15;
/// A square has so many flips and quarter turns, counting itself.
pub const VIEWS: usize = 8;

/// The pixel of a square picture that appears at `pixel` in one of its [`VIEWS`]. View 0 is the picture itself.
#[inline(always)]
pub fn oriented(pixel: usize, side: usize, view: usize) -> usize {
    let mirror = |position: usize, bit: usize| if view & bit == 0 { position } else { side - 1 - position };
    let y = mirror(pixel / side, 1);
    let x = mirror(pixel % side, 2);
    if view & 4 == 0 { y * side + x } else { x * side + y }
}

impl Tape {
    /// Records the chips, `u8[N, size, size, 3]`, and for each a `u32` that is 1 if it holds any data.
    ///
    /// `table` is `u32[N, Cut::WORDS]`. Whoever writes it answers for its boxes lying in live memory or in `pool`. That
    /// is counted in `u32`, so that the largest box is within CUDA's limit on a tensor's elements.
    pub(crate) fn crop(&mut self, table: Tensor, pool: Tensor, size: usize) -> Result<[Tensor; 2]> {
        let [batch, _] = self.dims("crop", table)?;
        self.expect("crop", table, &Spec::new(DType::U32, &[batch, Cut::WORDS]))?;
        self.expect("crop", pool, &Spec::new(DType::U32, &[self.spec(pool).elements()]))?;
        let outputs = [Spec::new(DType::U8, &[batch, size, size, 3]), Spec::new(DType::U32, &[batch])];
        Ok(self.push(Crop { batch, size }, &[table, pool], outputs))
    }

    /// Records all the [`VIEWS`] of each of `chips`, `u8[N, S, S, 3]`. A chip's views follow one another.
    pub(crate) fn orient(&mut self, chips: Tensor) -> Result<Tensor> {
        let [batch, size, _, _] = self.dims("orient", chips)?;
        self.expect("orient", chips, &Spec::new(DType::U8, &[batch, size, size, 3]))?;
        let [views] =
            self.push(Orient { batch, size }, &[chips], [Spec::new(DType::U8, &[VIEWS * batch, size, size, 3])]);
        Ok(views)
    }
}

/// `(table, pool) → (chips, has data)`
#[derive(Clone, Copy, Debug)]
pub struct Crop {
    batch: usize,
    size: usize,
}

impl Op for Crop {}

/// `(chips) → views`
#[derive(Clone, Copy, Debug)]
pub struct Orient {
    batch: usize,
    size: usize,
}

impl Op for Orient {}
