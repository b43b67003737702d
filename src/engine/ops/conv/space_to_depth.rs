//! A stem for cuDNN in bf16. Tensor cores take channels in eights, and an image has three.
//!
//! Each 2×2 square of pixels is folded into one pixel of 16 channels, and so is each square of the filter's taps. A 7×7 filter of
//! stride 2 then becomes a 4×4 one of stride 1. That has 256 products in a sum, where padding to eight channels would give 392.

use super::{Conv, FilterGrad, Finishing, Geometry, PackedConv};
use crate::engine::device::Cost;
use crate::engine::device::cpu::{Call, OnCpu};
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::tape::{Lowering, Node, Target};
use crate::engine::{DType, Result, Spec, Tensor};

/// Four pixels with room for four channels each, as in `kernels/space_to_depth.cu`.
const FOLDED_CHANNELS: usize = 16;

/// A convolution that is run folded.
pub struct Folding {
    image: Maps,
    filter: Maps,
    folded: Geometry,
}

/// A stack of images or of filters, before and after folding.
#[derive(Clone, Copy, Debug)]
struct Maps {
    count: usize,
    height: usize,
    width: usize,
    channels: usize,
    /// The zeros that folding puts above and to the left. Those below and to the right follow from the sizes.
    padding: usize,
    folded_height: usize,
    folded_width: usize,
}

impl Folding {
    pub fn of(geometry: Geometry, target: Target) -> Option<Self> {
        let Geometry { dtype, batch, height, width, channels, filters, kernel, stride, padding } = geometry;
        if !matches!(target, Target::Cuda(_)) || dtype != DType::Bf16 || 4 * channels > FOLDED_CHANNELS || stride != 2 {
            return None;
        }
        let taps = kernel.div_ceil(2);
        let folded_height = geometry.out_height() + taps - 1;
        let folded_width = geometry.out_width() + taps - 1;
        Some(Self {
            image: Maps { count: batch, height, width, channels, padding, folded_height, folded_width },
            filter: Maps {
                count: filters,
                height: kernel,
                width: kernel,
                channels,
                padding: 0,
                folded_height: taps,
                folded_width: taps,
            },
            folded: Geometry {
                height: folded_height,
                width: folded_width,
                channels: FOLDED_CHANNELS,
                kernel: taps,
                stride: 1,
                padding: 0,
                ..geometry
            },
        })
    }

    /// The node is a [`Conv`] with nothing fused.
    pub fn lower_conv(&self, node: &Node, lowering: &mut Lowering) {
        let inputs = vec![self.image.fold(node.inputs[0], lowering), self.filter.fold(node.inputs[1], lowering)];
        lowering.push(
            PackedConv(Conv { geometry: self.folded, norm: None }, Finishing::Fused, None),
            inputs,
            node.outputs.clone(),
        );
    }

    pub fn lower_filter_grad(&self, node: &Node, lowering: &mut Lowering) {
        let inputs = vec![node.inputs[0], self.image.fold(node.inputs[1], lowering)];
        let folded = lowering.push_temporaries(FilterGrad(self.folded), inputs, vec![self.filter.folded_spec()]);
        lowering.push(Unfold(self.filter), folded, node.outputs.clone());
    }
}

impl Maps {
    fn folded_spec(&self) -> Spec {
        Spec::new(DType::Bf16, &[self.count, self.folded_height, self.folded_width, FOLDED_CHANNELS])
    }

    fn fold(self, source: Tensor, lowering: &mut Lowering) -> Tensor {
        let fold = Fold { maps: self, from_f32: lowering.values[source.id].spec.dtype == DType::F32 };
        let earlier = lowering.earlier(&fold, &[source]);
        earlier.unwrap_or_else(|| lowering.push_temporaries(fold, vec![source], vec![self.folded_spec()]))[0]
    }

    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, threads: usize, own: Arguments) {
        let Self { count, height, width, channels, padding, folded_height, folded_width } = *self;
        let maps = arguments! { count, height, width, channels, padding, folded_height, folded_width };
        plan.launch(name, Variant::scalar(DType::Bf16), Grid::threads(threads), own.and(arguments! { maps }));
    }
}

/// `(maps) → folded`, which is in bf16.
#[derive(Debug)]
struct Fold {
    maps: Maps,
    from_f32: bool,
}

/// `(folded) → maps`, which are in f32.
#[derive(Debug)]
struct Unfold(Maps);

impl OnCuda for Fold {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [source] = inputs();
        let [folded] = outputs();
        let pixels = self.maps.folded_spec().elements() / FOLDED_CHANNELS;
        self.maps.launch(plan, "space_to_depth::fold", pixels, arguments! { source, folded, from_f32: self.from_f32 });
        Ok(())
    }
}

impl OnCuda for Unfold {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [folded] = inputs();
        let [target] = outputs();
        let Maps { count, height, width, channels, .. } = self.0;
        self.0.launch(plan, "space_to_depth::unfold", count * height * width * channels, arguments! { folded, target });
        Ok(())
    }
}

macro_rules! copies_on_cuda {
    ($($kernel:ty),*) => {$(
        impl OnCpu for $kernel {
            fn run(&self, _call: &mut Call<'_>) {
                unreachable!("only a convolution for cuDNN is folded")
            }
        }

        impl Cost for $kernel {
            fn flops(&self) -> usize {
                0
            }
        }
    )*};
}

copies_on_cuda!(Fold, Unfold);
