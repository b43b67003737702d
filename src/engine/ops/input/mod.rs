//! Where a step's inputs come from: random numbers made on the device, and images uploaded as bytes.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::error::require;
use crate::engine::tape::Op;
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The random numbers behind one augmented view: quarter turns, tilt, zoom, flip, gain, a gain for each colour, grey,
/// and warp.
pub const DRAWS: usize = 10;

/// How far the views of an image differ. All have a random flip and quarter turn, and gains of ±25% and ±7% by colour.
#[derive(Clone, Copy, Debug)]
pub struct Augmentation {
    /// The share of views that are tilted and zoomed. That blurs them, and the others stay as sharp as at inference.
    pub warp: f32,
    /// The most degrees either way.
    pub tilt: f32,
    /// The most change of scale either way, as a share.
    pub zoom: f32,
    /// The share of views that lose their colour.
    pub grey: f32,
}

/// The shares of red, green and blue in grey, from ITU-R BT.601.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// The contents of a key tensor, which is `u32[4]`.
pub fn random_key(seed: u64, step: u64) -> [u32; 4] {
    [seed as u32, (seed >> 32) as u32, step as u32, (step >> 32) as u32]
}

/// `(value / 255 − mean) / deviation` for each colour.
#[derive(Clone, Copy, Debug)]
pub struct Normalisation {
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

impl Normalisation {
    /// For each colour, the scale and the shift that do this to a byte.
    pub(super) fn scales_and_shifts(&self) -> [[f32; 2]; 3] {
        std::array::from_fn(|c| [1.0 / (255.0 * self.deviation[c]), -self.mean[c] / self.deviation[c]])
    }
}

impl Tape {
    /// Uniform on [0, 1), from a [`random_key`]. Calls with different `stream`s are independent.
    pub fn uniform(&mut self, key: Tensor, stream: u32, shape: &[usize]) -> Result<Tensor> {
        self.expect("uniform", key, &Spec::new(DType::U32, &[4]))?;
        Ok(self.push(Uniform { stream, length: shape.iter().product() }, &[key], [Spec::f32(shape)])[0])
    }

    /// Normalises square RGB images, `u8[N, S, S, 3]`.
    ///
    /// With draws, `[V, DRAWS]`, it makes V augmented views (bilinear, on black), of which view `v` shows image `v % N`.
    pub fn views(
        &mut self,
        pixels: Tensor,
        augmented: Option<(Augmentation, Tensor)>,
        normalisation: Normalisation,
        dtype: DType,
    ) -> Result<Tensor> {
        let [images, size, ..] = self.dims::<4>("views", pixels)?;
        self.expect("views", pixels, &Spec::new(DType::U8, &[images, size, size, 3]))?;
        require!(dtype.is_float(), "views", "{dtype} is not a floating-point type");
        let (augmentation, draws) = augmented.unzip();
        let views = draws.map_or(Ok(images), |draws| self.dims("views", draws).map(|[views, _]| views))?;
        draws.iter().try_for_each(|&draws| self.expect("views", draws, &Spec::f32(&[views, DRAWS])))?;
        let op = Views { dtype, images, views, size, augmentation, normalisation };
        Ok(self.push(op, &[&[pixels], draws.as_slice()].concat(), [Spec::new(dtype, &[views, size, size, 3])])[0])
    }
}

/// `(key) → values`
#[derive(Clone, Copy, Debug)]
pub struct Uniform {
    stream: u32,
    length: usize,
}

impl Uniform {
    fn stream(&self, key: [u32; 4]) -> crate::engine::random::Stream {
        let [seed, step] = [0, 2].map(|low| u64::from(key[low]) | u64::from(key[low + 1]) << 32);
        crate::engine::random::Stream::new(seed).branch(step).branch(self.stream.into())
    }
}

impl Op for Uniform {}

/// `(pixels, draws?) → views`
#[derive(Clone, Copy, Debug)]
pub struct Views {
    dtype: DType,
    images: usize,
    views: usize,
    size: usize,
    pub(super) augmentation: Option<Augmentation>,
    pub(super) normalisation: Normalisation,
}

impl Op for Views {}
