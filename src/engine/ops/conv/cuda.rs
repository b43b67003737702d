use super::quantized::{Dequantize, PackQuantized, PackedQuantizedConv, Quantize};
use super::{ConvFilterGrad, Finishing, Geometry, PackFilter, PackedConv, PackedInputGrad};
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Null, Output};
use crate::engine::device::cuda::cudnn::{Convolution, Pass};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};
use crate::engine::ops::elementwise::Convert;
use crate::engine::ops::norm::EPSILON;
use crate::engine::{DType, Result, Spec};

impl Geometry {
    fn for_cudnn(&self, pass: Pass) -> Convolution {
        let [input, filter, output] = [self.input_spec(), self.filter_spec(), self.output_spec()]
            .map(|spec| std::array::from_fn(|axis| spec.shape[axis]));
        Convolution { pass, dtype: self.dtype, input, filter, output, stride: self.stride, padding: self.padding }
    }
}

/// Adds to the op's output, which has this `spec`, in place.
fn epilogue(recipe: &mut Recipe<'_>, spec: &Spec, bias: Arg, addend: Arg, relu: bool) {
    let variant = Variant::widest(spec.dtype, spec.channels());
    let arguments = [Output(0), bias, addend, Int(spec.elements()), Int(spec.channels()), Arg::flag(relu)];
    recipe.launch("conv::epilogue", variant, Grid::threads(spec.elements() / variant.pack), arguments);
}

impl OnCuda for PackedConv {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let geometry = self.0.geometry;
        let tensors = [Input(0), Input(1), Output(0), Input(2), Input(3)];
        let Some(norm) = self.0.norm else { return recipe.convolve(geometry.for_cudnn(Pass::Forward), &tensors[..3]) };
        let fused = geometry.for_cudnn(Pass::Fused { residual: norm.residual, relu: norm.relu });
        if self.1 == Finishing::Apart || !recipe.try_convolve(fused, &tensors[..fused.roles().len()])? {
            recipe.convolve(geometry.for_cudnn(Pass::Forward), &tensors[..3])?;
            epilogue(recipe, &geometry.output_spec(), Input(2), Input(3).when(norm.residual), norm.relu);
        }
        Ok(())
    }
}

impl OnCuda for PackedInputGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        recipe.convolve(self.0.geometry.for_cudnn(Pass::InputGradient), &[Output(0), Input(1), Input(0)])?;
        if self.0.addend {
            epilogue(recipe, &self.0.geometry.input_spec(), Null, Input(2), false);
        }
        Ok(())
    }
}

impl OnCuda for ConvFilterGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let convolution = self.0.for_cudnn(Pass::FilterGradient);
        let length = self.0.filter_spec().elements();
        if self.0.dtype == DType::F32 {
            return recipe.convolve(convolution, &[Input(1), Output(0), Input(0)]);
        }
        // The precompiled engines write the gradient in the activations' type.
        let rounded = recipe.scratch(length * self.0.dtype.size());
        recipe.convolve(convolution, &[Input(1), rounded.clone(), Input(0)])?;
        Convert { from: self.0.dtype, to: DType::F32, length, scale: 1.0 }.launch(recipe, rounded, Output(0));
        Ok(())
    }
}

impl OnCuda for PackFilter {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let length = self.taps * self.channels;
        let fold = self.fold;
        let variant = Variant::widest(self.dtype, length);
        let tensors = [Input(0), Input(1).when(fold), Input(2).when(fold), Output(0), Output(1).when(fold)];
        let arguments = tensors.into_iter().chain([Int(self.filters), Int(length), Float(EPSILON)]);
        recipe.launch("conv::pack_filter", variant, Grid::threads(self.filters * length / variant.pack), arguments);
        Ok(())
    }
}

/// Converts between bytes and `dtype`. The factor and the zero are in the direction of the kernel.
fn convert(recipe: &mut Recipe<'_>, name: &'static str, dtype: DType, length: usize, [factor, zero]: [f32; 2]) {
    let is_wide = length.is_multiple_of(16);
    let variant = if is_wide { Variant::widest(dtype, length) } else { Variant::scalar(dtype) };
    let grid = Grid::threads(if is_wide { length / 16 } else { length });
    recipe.launch(name, variant, grid, [Input(0), Output(0), Int(length), Float(factor), Float(zero)]);
}

impl OnCuda for Quantize {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        convert(recipe, "quantize::to_bytes", self.dtype, self.length, [self.scale.step.recip(), self.scale.zero()]);
        Ok(())
    }
}

impl OnCuda for Dequantize {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        convert(recipe, "quantize::from_bytes", self.dtype, self.length, [self.scale.step, self.scale.zero()]);
        Ok(())
    }
}

macro_rules! only_on_the_cpu {
    ($($kernel:ty),*) => {$(
        impl OnCuda for $kernel {
            fn launches(&self, _recipe: &mut Recipe<'_>) -> Result<()> {
                unreachable!("on CUDA an int8 convolution becomes a tiled op")
            }
        }
    )*};
}

only_on_the_cpu!(PackQuantized, PackedQuantizedConv);
