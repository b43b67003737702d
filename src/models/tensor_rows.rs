//! One tensor of a file, read from the disk some rows at a time.

use super::container::Container;
use crate::engine::device::Deferred;
use crate::engine::ops::conv::quantized::is_exact;
use crate::{Result, engine};
use half::{bf16, f16};
use safetensors::tensor::Dtype;
use std::sync::Arc;

/// Ends the name of the scales of an I8 tensor, one for each row.
pub const SCALE_SUFFIX: &str = "_step";

/// Where a tensor lies in its file, and how its values are stored.
pub struct TensorRows {
    file: Arc<Container>,
    name: String,
    dtype: Dtype,
    /// Among the file's data.
    start: usize,
    rows: usize,
    row_length: usize,
    /// Of a filter, whose rows are `[channel][tap]` in the file and `[tap][channel]` on a device.
    taps: usize,
    scales: Vec<f32>,
}

impl TensorRows {
    /// It must have this shape.
    pub fn new(file: &Arc<Container>, name: &str, shape: &[usize]) -> Result<Self> {
        let info = file.metadata.info(name).ok_or_else(|| file.error(format!("lacks the tensor {name}")))?;
        if info.shape != shape {
            return Err(file.error(format!("the tensor {name} has shape {:?}, and {shape:?} is needed", info.shape)));
        }
        let scales = match info.dtype {
            Dtype::F32 | Dtype::F16 | Dtype::BF16 => Vec::new(),
            Dtype::I8 if shape.len() == 4 => {
                Self::new(file, &format!("{name}{SCALE_SUFFIX}"), &shape[..1])?.read_all()?
            }
            other => return Err(file.error(format!("the tensor {name} holds {other:?}; F32, F16 and BF16 are read"))),
        };
        if !scales.iter().all(|scale| scale.is_normal() && *scale > 0.0) {
            return Err(file.error(format!("the tensor {name}{SCALE_SUFFIX} must be above zero")));
        }
        let row_length = shape.iter().skip(1).product();
        let taps = shape.iter().skip(2).product();
        Ok(Self {
            file: file.clone(),
            name: name.into(),
            dtype: info.dtype,
            start: info.data_offsets.0,
            rows: shape.first().copied().unwrap_or(1),
            row_length,
            taps,
            scales,
        })
    }

    /// Reads the whole tensor, in the file's order.
    pub fn read_all(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.rows * self.row_length];
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Reads rows in the file's order, and requires them to be finite.
    fn read(&self, first_row: usize, values: &mut [f32]) -> Result<()> {
        match self.dtype {
            Dtype::F32 => self.read_raw(first_row, values)?,
            Dtype::F16 => self.widen(first_row, values, f16::to_f32)?,
            Dtype::BF16 => self.widen(first_row, values, bf16::to_f32)?,
            _ => {
                self.widen::<i8>(first_row, values, f32::from)?;
                self.scale(first_row, values);
            }
        }
        self.require_finite(values)
    }

    fn read_raw<T: bytemuck::Pod>(&self, first_row: usize, values: &mut [T]) -> Result<()> {
        self.file.read_data(self.start + first_row * self.row_length * size_of::<T>(), bytemuck::cast_slice_mut(values))
    }

    fn widen<T: bytemuck::Pod>(&self, first_row: usize, values: &mut [f32], widen: impl Fn(T) -> f32) -> Result<()> {
        let mut raw = bytemuck::zeroed_vec(values.len());
        self.read_raw(first_row, &mut raw)?;
        values.iter_mut().zip(raw).for_each(|(value, raw)| *value = widen(raw));
        Ok(())
    }

    fn scale(&self, first_row: usize, values: &mut [f32]) {
        for (row, scale) in values.chunks_exact_mut(self.row_length).zip(&self.scales[first_row..]) {
            row.iter_mut().for_each(|level| *level *= scale);
        }
    }

    fn require_finite(&self, values: &[f32]) -> Result<()> {
        let error = || self.file.error(format!("the tensor {} holds a non-finite value", self.name));
        all_finite(values).then_some(()).ok_or_else(error)
    }

    /// Rows of a filter, in a device's order.
    fn read_filters(&self, first_row: usize, values: &mut [f32]) -> Result<()> {
        if self.dtype != Dtype::I8 {
            self.read(first_row, values)?;
            self.put_taps_first(values);
            return Ok(());
        }
        let mut levels = vec![0_i8; values.len()];
        self.read_raw(first_row, &mut levels)?;
        self.put_taps_first(&mut levels);
        if !is_exact(&levels) {
            return Err(self
                .file
                .error(format!("the tensor {} could saturate; make int8 models with `c2net quantize`", self.name)));
        }
        values.iter_mut().zip(levels).for_each(|(value, level)| *value = level.into());
        self.scale(first_row, values);
        self.require_finite(values)
    }

    fn put_taps_first<T: Copy>(&self, values: &mut [T]) {
        let mut copy = Vec::new();
        for row in values.chunks_exact_mut(self.row_length).filter(|_| self.taps > 1) {
            copy.clear();
            copy.extend_from_slice(row);
            for (tap, channels) in row.chunks_exact_mut(self.row_length / self.taps).enumerate() {
                channels.iter_mut().zip(copy.chunks_exact(self.taps)).for_each(|(value, taps)| *value = taps[tap]);
            }
        }
    }
}

impl Deferred for TensorRows {
    fn fill(&self, first_row: usize, values: &mut [f32]) -> engine::Result<()> {
        self.read_filters(first_row, values).map_err(|cause| engine::Error::Source(cause.to_string()))
    }
}

/// It has no early exit, so that it vectorises.
pub(super) fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}
