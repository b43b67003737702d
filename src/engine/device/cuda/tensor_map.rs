//! Tensor maps, which tell Hopper's copy engine how a tensor lies and what one copy takes of it.

use super::check;
use super::sys::{self, CUtensorMapSwizzle};
use crate::engine::Result;

/// A dense input, seen as bytes. One copy brings `rows` rows of `depth` bytes, swizzled, with zeros for what lies outside.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap {
    pub input: usize,
    /// The length of the tensor's last axis.
    pub row_bytes: usize,
    pub boxes: BoxShape,
    pub rows: usize,
    /// 64 or 128.
    pub depth: usize,
}

/// Which rows one copy takes.
#[derive(Clone, Copy, Debug)]
pub enum BoxShape {
    /// Neighbouring ones, of a matrix with so many.
    Matrix { height: usize },
    /// The pixels of NHWC images that one tap meets in consecutive windows. The windows are `2 · padding + 1` wide.
    Im2col { batch: usize, height: usize, width: usize, stride: usize, padding: usize },
}

impl TensorMap {
    /// The context is current.
    pub(super) fn encode(&self, address: usize) -> Result<sys::CUtensorMap> {
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        let bytes = sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT8;
        let interleave = sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
        let swizzle = match self.depth {
            128 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            _ => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        };
        let promotion = sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
        let zeros = sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
        let start = address as *mut std::ffi::c_void;
        let row_bytes = self.row_bytes as u64;
        let status = match self.boxes {
            BoxShape::Matrix { height } => {
                let sides = [row_bytes, height as u64];
                let strides = [row_bytes];
                let taken = [self.depth as u32, self.rows as u32];
                let steps = [1, 1];
                // SAFETY: each array is as long as the rank asks, and the driver reads no tensor here.
                unsafe {
                    sys::cuTensorMapEncodeTiled(
                        &mut map,
                        bytes,
                        2,
                        start,
                        sides.as_ptr(),
                        strides.as_ptr(),
                        taken.as_ptr(),
                        steps.as_ptr(),
                        interleave,
                        swizzle,
                        promotion,
                        zeros,
                    )
                }
            }
            BoxShape::Im2col { batch, height, width, stride, padding } => {
                let sides = [row_bytes, width as u64, height as u64, batch as u64];
                let strides = [row_bytes, row_bytes * sides[1], row_bytes * sides[1] * sides[2]];
                // A window's corner runs from before the first pixel to as far before the last.
                let corner = [-(padding as i32); 2];
                let steps = [1, stride as u32, stride as u32, 1];
                // SAFETY: as above.
                unsafe {
                    sys::cuTensorMapEncodeIm2col(
                        &mut map,
                        bytes,
                        4,
                        start,
                        sides.as_ptr(),
                        strides.as_ptr(),
                        corner.as_ptr(),
                        corner.as_ptr(),
                        self.depth as u32,
                        self.rows as u32,
                        steps.as_ptr(),
                        interleave,
                        swizzle,
                        promotion,
                        zeros,
                    )
                }
            }
        };
        check("describing a tensor", status).map(|()| map)
    }
}
