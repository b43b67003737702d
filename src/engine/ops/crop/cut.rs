//! A box, as a row of the crop's table.

use super::{Chroma, Levels, Pixels, SampleType, YuvMatrix};

/// One box of a raw frame. One with no width gives a black chip.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cut {
    /// Its first pixel lies at this address of the device if `absolute`, and otherwise so far into the op's pool.
    pub address: u64,
    pub absolute: bool,
    pub stride: u32,
    pub width: u32,
    pub height: u32,
    /// 1, 3 or 4. A fourth channel is skipped.
    pub channels: u32,
    pub blue_first: bool,
    /// Its samples have 16 bits.
    pub deep: bool,
    /// With it, the one channel is the luma of NV12.
    pub chroma: Option<Chroma>,
    pub levels: Levels,
}

/// `Cut` of `kernels/crop.cu`. A level that is not set is NaN, and a box without chroma has an offset of 0.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Row {
    address: u64,
    chroma_offset: u64,
    absolute: u32,
    stride: u32,
    width: u32,
    height: u32,
    channels: u32,
    blue_first: u32,
    deep: u32,
    odd_x: u32,
    odd_y: u32,
    matrix: YuvMatrix,
    nodata: f32,
    low: f32,
    high: f32,
    padding: [u32; 3],
}

impl Cut {
    /// The length of a row of the table.
    pub const WORDS: usize = size_of::<Row>() / 4;

    pub fn to_words(self) -> [u32; Self::WORDS] {
        let chroma = self.chroma.unwrap_or(Chroma { offset: 0, odd_x: 0, odd_y: 0, matrix: YuvMatrix::default() });
        let [low, high] = self.levels.range.unwrap_or([f32::NAN; 2]);
        bytemuck::cast(Row {
            address: self.address,
            chroma_offset: chroma.offset as u64,
            absolute: self.absolute.into(),
            stride: self.stride,
            width: self.width,
            height: self.height,
            channels: self.channels,
            blue_first: self.blue_first.into(),
            deep: self.deep.into(),
            odd_x: chroma.odd_x as u32,
            odd_y: chroma.odd_y as u32,
            matrix: chroma.matrix,
            nodata: self.levels.nodata.unwrap_or(f32::NAN),
            low,
            high,
            padding: [0; 3],
        })
    }

    pub(super) fn from_words(words: [u32; Self::WORDS]) -> Self {
        let row: Row = bytemuck::cast(words);
        let chroma = Chroma {
            offset: row.chroma_offset as usize,
            odd_x: row.odd_x as usize,
            odd_y: row.odd_y as usize,
            matrix: row.matrix,
        };
        Self {
            address: row.address,
            absolute: row.absolute != 0,
            stride: row.stride,
            width: row.width,
            height: row.height,
            channels: row.channels,
            blue_first: row.blue_first != 0,
            deep: row.deep != 0,
            chroma: (chroma.offset > 0).then_some(chroma),
            levels: Levels {
                range: (!row.low.is_nan()).then_some([row.low, row.high]),
                nodata: (!row.nodata.is_nan()).then_some(row.nodata),
            },
        }
    }

    /// The bytes from its first to its last.
    pub(super) fn extent(&self) -> usize {
        let [width, height, stride] = [self.width, self.height, self.stride].map(|count| count as usize);
        match self.chroma {
            Some(chroma) => chroma.place(width - 1, height - 1, stride) + 2,
            None => height.saturating_sub(1) * stride + width * self.channels as usize * self.sample().size(),
        }
    }

    fn sample(&self) -> SampleType {
        if self.deep { SampleType::U16 } else { SampleType::U8 }
    }

    /// The channels that are red, green and blue.
    pub(super) fn colours(&self) -> [usize; 3] {
        match (self.channels, self.blue_first) {
            (1, _) => [0; 3],
            (_, true) => [2, 1, 0],
            (_, false) => [0, 1, 2],
        }
    }

    /// `bytes` starts at its first pixel.
    pub(super) fn pixels<'a>(&self, bytes: &'a [u8]) -> Pixels<'a> {
        Pixels {
            bytes,
            width: self.width as usize,
            height: self.height as usize,
            stride: self.stride as usize,
            sample: self.sample(),
            channels: self.channels as usize,
            colours: self.colours(),
            alpha: None,
            mask: None,
            chroma: self.chroma,
        }
    }
}
