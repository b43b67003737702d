//! From an array with any strides to a frame that the library takes.

use c2net::{Architecture, FrameLayout, PixelFormat, Region};
use memmap2::MmapMut;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

/// The samples of a frame, wherever they are.
#[derive(Clone, Copy)]
pub struct Samples {
    pub address: usize,
    /// The rows, the columns and the channels.
    shape: [usize; 3],
    /// They are in bytes, and may be negative.
    strides: [isize; 3],
    sample_bytes: usize,
    /// Its byte order is not the processor's.
    is_swapped: bool,
}

/// The argument `channels`.
#[derive(FromPyObject)]
pub enum Channels {
    Order(String),
    Chosen([usize; 3]),
}

pub fn wrong_type(found: impl std::fmt::Display) -> PyErr {
    PyTypeError::new_err(format!("a frame holds uint8 or uint16, and this one holds {found}"))
}

impl Samples {
    /// Without `strides`, the samples follow one another.
    pub fn new(address: usize, shape: &[usize], strides: Option<&[isize]>, sample_bytes: usize) -> PyResult<Self> {
        let (&[height, width] | &[height, width, _]) = shape else {
            return Err(PyValueError::new_err(format!("a frame is H×W or H×W×C, and this one's shape is {shape:?}")));
        };
        let channels = shape.get(2).copied().unwrap_or(1);
        let packed = [width * channels, channels, 1].map(|samples| (samples * sample_bytes) as isize);
        let strides =
            std::array::from_fn(|axis| strides.and_then(|strides| strides.get(axis).copied()).unwrap_or(packed[axis]));
        Ok(Self { address, shape: [height, width, channels], strides, sample_bytes, is_swapped: false })
    }

    pub fn of_array(array: &Bound<'_, PyUntypedArray>) -> PyResult<Self> {
        let dtype = array.dtype();
        if dtype.kind() != b'u' || dtype.itemsize() > 2 {
            return Err(wrong_type(dtype));
        }
        // SAFETY: the array is alive, and its header is only read.
        let address = unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data } as usize;
        let samples = Self::new(address, array.shape(), Some(array.strides()), dtype.itemsize())?;
        Ok(Self { is_swapped: dtype.is_native_byteorder() == Some(false), ..samples })
    }

    pub fn whole(&self) -> Region {
        Region { x: 0.0, y: 0.0, width: self.shape[1] as f64, height: self.shape[0] as f64 }
    }

    /// The channels that are red, green and blue. A frame like the model's training files has the bands that those had.
    pub fn colours(&self, asked: Option<Channels>, model: &Architecture) -> PyResult<[usize; 3]> {
        let channels = self.shape[2];
        let is_alike =
            model.imagery.iter().any(|kind| kind.bands == channels && kind.sample.size() == self.sample_bytes);
        let remembered = model.reading.bands.filter(|_| is_alike).map(|bands| bands.map(|band| usize::from(band) - 1));
        let is_colour = channels == 3 || (channels == 4 && self.sample_bytes == 1);
        let colours = match (asked, remembered) {
            (Some(Channels::Order(order)), _) if order != "rgb" && order != "bgr" => {
                return Err(PyValueError::new_err(format!(
                    "channels is {order:?}; expected \"rgb\", \"bgr\" or three indices"
                )));
            }
            _ if channels == 1 => Some([0; 3]),
            (Some(Channels::Chosen(chosen)), _) => Some(chosen),
            (Some(Channels::Order(order)), _) => {
                let colours = remembered.filter(|_| channels == 3).unwrap_or([0, 1, 2]);
                (channels <= 4)
                    .then(|| colours.map(|colour| if order == "bgr" { 2_usize.wrapping_sub(colour) } else { colour }))
            }
            (None, remembered) => remembered.or(is_colour.then_some([0, 1, 2])),
        };
        colours.filter(|colours| colours.iter().all(|&colour| colour < channels)).ok_or_else(|| {
            let remedy = "put the channels last, and say which are red, green and blue, such as channels=(2, 1, 0)";
            PyValueError::new_err(format!("the frame's shape is {:?}; {remedy}", self.shape))
        })
    }

    /// The address and the layout at which the library can read these `colours` where they lie, if it can.
    pub fn in_place(&self, colours: [usize; 3]) -> Option<(usize, FrameLayout)> {
        let [height, width, channels] = self.shape;
        let [row, pixel, channel] = self.strides;
        let size = self.sample_bytes as isize;
        let offsets = colours.map(|colour| colour as isize * channel);
        let first = offsets.into_iter().min()?;
        let owns_fourth_byte = (0..channels as isize).any(|other| other * channel == first + 3);
        let format = match (offsets.map(|offset| offset - first), size, pixel) {
            ([0, 0, 0], 1, 1) => PixelFormat::Grey8,
            ([0, 1, 2], 1, 3) => PixelFormat::Rgb8,
            ([2, 1, 0], 1, 3) => PixelFormat::Bgr8,
            ([0, 1, 2], 1, 4) if owns_fourth_byte => PixelFormat::Rgba8,
            ([2, 1, 0], 1, 4) if owns_fourth_byte => PixelFormat::Bgra8,
            ([0, 0, 0], 2, 2) => PixelFormat::Grey16,
            ([0, 2, 4], 2, 6) => PixelFormat::Rgb16,
            ([4, 2, 0], 2, 6) => PixelFormat::Bgr16,
            _ => return None,
        };
        let stride =
            usize::try_from(row).ok().filter(|&stride| stride >= format.row_bytes(width) && !self.is_swapped)?;
        Some((self.address.wrapping_add_signed(first), FrameLayout { format, width, height, stride }))
    }

    /// A packed frame that holds only the pixels under these boxes. The system never maps the rest of its memory.
    ///
    /// # Safety
    /// The samples are in the host's memory, and alive.
    pub unsafe fn gather(
        &self,
        colours: [usize; 3],
        boxes: &[Region],
        margin: f64,
    ) -> c2net::Result<(MmapMut, FrameLayout)> {
        let [height, width, _] = self.shape;
        let format = if self.sample_bytes == 1 { PixelFormat::Rgb8 } else { PixelFormat::Rgb16 };
        let layout = FrameLayout::packed(format, width, height);
        let too_large = |cause| c2net::Error::Setting(format!("the frame is too large ({cause})"));
        let mut frame = MmapMut::map_anon(layout.bytes()?).map_err(too_large)?;
        let [row_step, pixel_step, channel_step] = self.strides;
        let offsets = colours.map(|colour| colour as isize * channel_step);
        for window in boxes.iter().filter_map(|region| region.with_margin(margin, [width, height]).ok()) {
            for y in window.y..window.y + window.height {
                let line = &mut frame[y * layout.stride + window.x * format.pixel_bytes()..]
                    [..window.width * format.pixel_bytes()];
                let start = y as isize * row_step + window.x as isize * pixel_step;
                let source =
                    |x: usize, offset| self.address.wrapping_add_signed(start + x as isize * pixel_step + offset);
                if self.sample_bytes == 1 {
                    for (x, pixel) in line.as_chunks_mut().0.iter_mut().enumerate() {
                        // SAFETY: the sample is within the array's shape.
                        *pixel = offsets.map(|offset| unsafe { *(source(x, offset) as *const u8) });
                    }
                    continue;
                }
                for (x, pixel) in line.as_chunks_mut().0.as_chunks_mut().0.iter_mut().enumerate() {
                    // SAFETY: as above.
                    let samples = offsets.map(|offset| unsafe { (source(x, offset) as *const u16).read_unaligned() });
                    *pixel =
                        samples.map(|sample| if self.is_swapped { sample.swap_bytes() } else { sample }.to_ne_bytes());
                }
            }
        }
        Ok((frame, layout))
    }
}
