use super::quantized::{Dequantize, PackQuantized, PackedQuantizedConv, Quantize};
use super::{FilterGrad, Finishing, Geometry, JoinedConv, PackFilter, PackedConv, PackedInputGrad};
use crate::engine::Spec;
use crate::engine::device::cuda::cudnn::{Convolution, Pass};
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::norm::EPSILON;
use crate::engine::{DType, Result};

impl Geometry {
    fn for_cudnn(&self, pass: Pass) -> Convolution {
        let [input, filter, output] = [self.input_spec(), self.filter_spec(), self.output_spec()]
            .map(|spec| std::array::from_fn(|axis| spec.shape[axis]));
        Convolution { pass, dtype: self.dtype, input, filter, output, stride: self.stride, padding: self.padding }
    }
}

/// Adds to the op's output, which has this `spec`, in place.
fn epilogue(plan: &mut LaunchPlan<'_>, spec: &Spec, bias: Arg, addend: Arg, rectify: bool) {
    let [y] = outputs();
    let variant = Variant::widest(spec.dtype, spec.channels());
    let arguments = arguments! { y, bias, addend, length: spec.elements(), channels: spec.channels(), rectify };
    plan.launch("conv::epilogue", variant, Grid::threads(spec.elements() / variant.pack), arguments);
}

impl OnCuda for PackedConv {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, filter, bias, residual] = inputs();
        let [y] = outputs();
        let Self(conv, finishing, _) = *self;
        let plain = conv.geometry.for_cudnn(Pass::Forward);
        let tensors = [x, filter, y, bias.clone(), residual.clone()];
        let Some(norm) = conv.norm else { return plan.convolve(plain, &tensors[..plain.roles().len()]) };
        let fused = conv.geometry.for_cudnn(Pass::Fused { residual: norm.residual, relu: norm.relu });
        if finishing == Finishing::Apart || !plan.try_convolve(fused, &tensors[..fused.roles().len()])? {
            plan.convolve(plain, &tensors[..plain.roles().len()])?;
            epilogue(plan, &conv.geometry.output_spec(), bias, residual.when(norm.residual), norm.relu);
        }
        Ok(())
    }
}

impl OnCuda for PackedInputGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, filter, addend] = inputs();
        let [dx] = outputs();
        plan.convolve(self.0.geometry.for_cudnn(Pass::InputGradient), &[dx, filter, dy])?;
        if self.0.addend {
            epilogue(plan, &self.0.geometry.input_spec(), Arg::Null, addend, false);
        }
        Ok(())
    }
}

impl OnCuda for FilterGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x] = inputs();
        let [dfilter] = outputs();
        plan.convolve(self.0.for_cudnn(Pass::FilterGradient), &[x, dfilter, dy])
    }
}

impl OnCuda for PackFilter {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [filter, affine, running] = inputs();
        let [packed, bias] = outputs();
        let [affine, running, bias] = [affine, running, bias].map(|tensor| tensor.when(self.fold));
        let filters = self.filters;
        let filter_length = self.taps * self.channels;
        let variant = Variant::widest(self.dtype, filter_length);
        let arguments = arguments! { filter, affine, running, packed, bias, filters, filter_length, epsilon: EPSILON };
        plan.launch("conv::pack_filter", variant, Grid::threads(filters * filter_length / variant.pack), arguments);
        Ok(())
    }
}

/// Converts between bytes and `dtype`. A thread takes 16 bytes if the length allows, and otherwise one.
fn convert(plan: &mut LaunchPlan<'_>, name: &'static str, dtype: DType, length: usize, quantization: Arguments) {
    let [x] = inputs();
    let [y] = outputs();
    let is_wide = length.is_multiple_of(16);
    let variant = if is_wide { Variant::widest(dtype, length) } else { Variant::scalar(dtype) };
    let grid = Grid::threads(if is_wide { length / 16 } else { length });
    plan.launch(name, variant, grid, arguments! { x, y, length }.and(quantization));
}

impl OnCuda for Quantize {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let quantization =
            arguments! { inverse_scale: self.quantization.scale.recip(), zero: self.quantization.zero() };
        convert(plan, "quantize::to_bytes", self.dtype, self.length, quantization);
        Ok(())
    }
}

impl OnCuda for Dequantize {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let quantization = arguments! { scale: self.quantization.scale, zero: self.quantization.zero() };
        convert(plan, "quantize::from_bytes", self.dtype, self.length, quantization);
        Ok(())
    }
}

macro_rules! only_on_the_cpu {
    ($($kernel:ty),*) => {$(
        impl OnCuda for $kernel {
            fn launches(&self, _plan: &mut LaunchPlan<'_>) -> Result<()> {
                unreachable!("on CUDA this convolution becomes a tiled op")
            }
        }
    )*};
}

only_on_the_cpu!(JoinedConv, PackQuantized, PackedQuantizedConv);
