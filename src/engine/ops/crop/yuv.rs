//! The colours of NV12 video: a plane of luma, and a pair of chroma bytes for each 2×2 pixels.

/// The weights are in so many bits of fixed point. With OpenCV's weights they give its bytes.
const FRACTION_BITS: u32 = 20;

const fn fixed(weight: f64) -> i32 {
    (weight * (1 << FRACTION_BITS) as f64) as i32
}

/// How studio-range YUV, whose luma runs from 16 to 235, becomes RGB. It is `YuvMatrix` of `kernels/crop.cu`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
pub struct YuvMatrix {
    luma: i32,
    red_from_v: i32,
    green_from_u: i32,
    green_from_v: i32,
    blue_from_u: i32,
}

impl YuvMatrix {
    /// The colours of standard-definition video, and of OpenCV's conversions.
    pub const BT601: Self = Self::of(1.596, [-0.391, -0.813], 2.018);
    /// The colours of high-definition video.
    pub const BT709: Self = Self::of(1.793, [-0.213, -0.533], 2.112);

    const fn of(red_from_v: f64, [green_from_u, green_from_v]: [f64; 2], blue_from_u: f64) -> Self {
        Self {
            luma: fixed(1.164),
            red_from_v: fixed(red_from_v),
            green_from_u: fixed(green_from_u),
            green_from_v: fixed(green_from_v),
            blue_from_u: fixed(blue_from_u),
        }
    }

    /// Converts one pixel.
    #[inline(always)]
    pub fn rgb(&self, luma: u8, [u, v]: [u8; 2]) -> [u8; 3] {
        let grey = i32::from(luma.saturating_sub(16)) * self.luma + (1 << (FRACTION_BITS - 1));
        let u = i32::from(u) - 128;
        let v = i32::from(v) - 128;
        let byte = |colour: i32| ((grey + colour) >> FRACTION_BITS).clamp(0, 255) as u8;
        [byte(self.red_from_v * v), byte(self.green_from_u * u + self.green_from_v * v), byte(self.blue_from_u * u)]
    }
}

/// Where the chroma of a box lies. Its rows have the stride of the luma's.
#[derive(Clone, Copy, Debug)]
pub struct Chroma {
    /// The bytes from the box's first pixel to the pair that colours it.
    pub offset: usize,
    /// Each is 1 if the box starts on the second column, or the second row, of a 2×2 cell.
    pub odd_x: usize,
    pub odd_y: usize,
    pub matrix: YuvMatrix,
}

impl Chroma {
    /// The bytes from the box's first pixel to the pair that colours the pixel at `x` and `y`.
    #[inline(always)]
    pub fn place(&self, x: usize, y: usize, stride: usize) -> usize {
        self.offset + (y + self.odd_y) / 2 * stride + (x + self.odd_x) / 2 * 2
    }
}
