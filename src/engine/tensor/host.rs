use super::{DType, Float, Spec, bf16};
use half::f16;

/// A tensor of any element type in host memory.
#[derive(Clone, Debug, PartialEq)]
pub struct HostTensor {
    spec: Spec,
    /// Words keep every element type aligned.
    words: Vec<u32>,
}

impl HostTensor {
    pub fn zeros(spec: Spec) -> Self {
        Self { words: vec![0; spec.bytes().div_ceil(4)], spec }
    }

    /// Each element is `value(index)`, rounded to the element type.
    pub fn from_fn(spec: Spec, value: impl Fn(usize) -> f64) -> Self {
        let mut tensor = Self::zeros(spec);
        match tensor.spec.dtype {
            DType::F32 => tensor.fill(|i| value(i) as f32),
            DType::Bf16 => tensor.fill(|i| bf16::narrow(value(i) as f32)),
            DType::F16 => tensor.fill(|i| f16::from_f64(value(i))),
            DType::U8 => tensor.fill(|i| value(i) as u8),
            DType::U32 => tensor.fill(|i| value(i) as u32),
        }
        tensor
    }

    fn fill<T: bytemuck::Pod>(&mut self, value: impl Fn(usize) -> T) {
        let elements: &mut [T] = bytemuck::cast_slice_mut(self.bytes_mut());
        elements.iter_mut().enumerate().for_each(|(i, element)| *element = value(i));
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn get(&self, index: usize) -> f64 {
        match self.spec.dtype {
            DType::F32 => f32::from_bits(self.words[index]).into(),
            DType::Bf16 => bytemuck::cast_slice::<u32, bf16>(&self.words)[index].widen().into(),
            DType::F16 => bytemuck::cast_slice::<u32, f16>(&self.words)[index].into(),
            DType::U8 => bytemuck::cast_slice::<u32, u8>(&self.words)[index].into(),
            DType::U32 => self.words[index].into(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.spec.bytes()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.spec.bytes()]
    }
}
