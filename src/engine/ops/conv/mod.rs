//! Convolution (cross-correlation) of NHWC activations with an f32 KRSC filter, and its two gradients.
//!
//! The filter is packed for the device by a kernel of its own, so at inference that happens once.

mod cost;
mod cpu;
mod cuda;
pub mod quantized;
mod reference;
mod space_to_depth;

use super::bias::Activation;
use super::elementwise::{Combine, Convert};
use super::norm::Epilogue;
use crate::engine::device::cpu::tile;
use crate::engine::error::{Result, require};
use crate::engine::tape::{Backward, Lower, Lowering, Node, Op, Target};
use crate::engine::{DType, Spec, Tape, Tensor};
use space_to_depth::Folding;

/// The shapes of a convolution with a square filter. `height`, `width` and `channels` are its input's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub dtype: DType,
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub filters: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Geometry {
    fn of(tape: &Tape, x: Tensor, filter: Tensor, stride: usize, padding: usize) -> Result<Self> {
        let [batch, height, width, channels] = tape.dims("conv", x)?;
        let [filters, kernel, ..] = tape.dims::<4>("conv", filter)?;
        let geometry =
            Self { dtype: tape.spec(x).dtype, batch, height, width, channels, filters, kernel, stride, padding };
        tape.expect("conv", filter, &geometry.filter_spec())?;
        require!(geometry.fits(), "conv", "the filter does not fit: {geometry:?}");
        Ok(geometry)
    }

    pub(super) fn fits(&self) -> bool {
        self.stride > 0 && self.height.min(self.width) + 2 * self.padding >= self.kernel
    }

    pub fn out_height(&self) -> usize {
        (self.height + 2 * self.padding - self.kernel) / self.stride + 1
    }

    pub fn out_width(&self) -> usize {
        (self.width + 2 * self.padding - self.kernel) / self.stride + 1
    }

    pub fn out_pixels(&self) -> usize {
        self.batch * self.out_height() * self.out_width()
    }

    pub fn taps(&self) -> usize {
        self.kernel * self.kernel
    }

    pub(super) fn input_spec(&self) -> Spec {
        Spec::new(self.dtype, &[self.batch, self.height, self.width, self.channels])
    }

    pub(super) fn filter_spec(&self) -> Spec {
        Spec::f32(&[self.filters, self.kernel, self.kernel, self.channels])
    }

    /// The filter in the activations' type.
    fn rounded_filter_spec(&self) -> Spec {
        Spec { dtype: self.dtype, ..self.filter_spec() }
    }

    pub(super) fn output_spec(&self) -> Spec {
        Spec::new(self.dtype, &[self.batch, self.out_height(), self.out_width(), self.filters])
    }
}

impl Tape {
    /// Convolves `x` `[N, H, W, C]` with `filter` `[K, R, R, C]`. The filter is rounded to `x`'s type; sums are f32.
    pub fn conv(&mut self, x: Tensor, filter: Tensor, stride: usize, padding: usize) -> Result<Tensor> {
        self.float_type("conv", x)?;
        let geometry = Geometry::of(self, x, filter, stride, padding)?;
        let [y] = self.push(Conv { geometry, norm: None }, &[x, filter], [geometry.output_spec()]);
        Ok(y)
    }

    /// The transposed convolution of `x` `[N, H, W, K]` with `filter` `[K, R, R, C]`, which is `stride` times as large.
    /// It is the gradient of the input of the convolution that would undo it.
    pub fn conv_transposed(&mut self, x: Tensor, filter: Tensor, stride: usize, padding: usize) -> Result<Tensor> {
        let [batch, height, width, _] = self.dims("conv_transposed", x)?;
        let [filters, kernel, _, channels] = self.dims("conv_transposed", filter)?;
        let dtype = self.float_type("conv_transposed", x)?;
        let height = stride * height;
        let width = stride * width;
        let geometry = Geometry { dtype, batch, height, width, channels, filters, kernel, stride, padding };
        require!(geometry.fits(), "conv_transposed", "the filter does not fit: {geometry:?}");
        self.expect("conv_transposed", filter, &geometry.filter_spec())?;
        self.expect("conv_transposed", x, &geometry.output_spec())?;
        Ok(self.push(ConvInputGrad { geometry, addend: false }, &[x, filter], [geometry.input_spec()])[0])
    }
}

/// `(x, filter) → y`. Once fused with a frozen batch norm it also takes that op's inputs.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub geometry: Geometry,
    pub norm: Option<Epilogue>,
}

impl Op for Conv {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        require!(self.norm.is_none(), "backward", "a fused convolution has no gradient");
        let geometry = self.geometry;
        let dy = call.incoming(tape, 0);
        let dfilter = call.wanted[1]
            .then(|| tape.push(ConvFilterGrad(geometry), &[dy, call.inputs[0]], [geometry.filter_spec()])[0]);
        let input_grad = ConvInputGrad { geometry, addend: false };
        let dx = call.wanted[0].then(|| tape.push(input_grad, &[dy, call.inputs[1]], [geometry.input_spec()])[0]);
        Ok(vec![dx, dfilter])
    }
}

impl Lower for Conv {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        match Folding::of(self.geometry, lowering.target).filter(|_| self.norm.is_none()) {
            Some(folding) => folding.lower_conv(node, lowering),
            None => self.lower_with(Finishing::Fused, node, lowering),
        }
    }
}

/// Who adds the bias and the residual to cuDNN's convolution, and rectifies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finishing {
    /// cuDNN itself, if it has a fit engine for that.
    Fused,
    /// A kernel of ours.
    Apart,
}

impl Conv {
    pub(super) fn lower_with(&self, finishing: Finishing, node: &Node, lowering: &mut Lowering) {
        PackedConv(*self, finishing, None).lower_packed(node, lowering);
    }
}

/// A fused convolution and the activation after it, which the CPU applies while the result is in its cache.
#[derive(Clone, Copy, Debug)]
pub struct ActivatedConv(pub Conv, pub Activation);

impl Op for ActivatedConv {}

impl Lower for ActivatedConv {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        PackedConv(self.0, Finishing::Fused, Some(self.1)).lower_packed(node, lowering);
    }
}

impl PackedConv {
    fn lower_packed(self, node: &Node, lowering: &mut Lowering) {
        let (sources, residual) = node.inputs[1..].split_at(if self.0.norm.is_some() { 3 } else { 1 });
        let packed = PackFilter::record(lowering, self.0.geometry, sources, false);
        let inputs = [&node.inputs[..1], &packed, residual].concat();
        lowering.push(self, inputs, node.outputs.clone());
    }
}

/// `(dy, filter, addend?) → dx + addend`
#[derive(Clone, Copy, Debug)]
pub struct ConvInputGrad {
    pub geometry: Geometry,
    pub addend: bool,
}

impl Op for ConvInputGrad {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        require!(!self.addend, "backward", "a fused convolution has no gradient");
        let geometry = self.geometry;
        let dy = call.incoming(tape, 0);
        let dfilter = call.wanted[1]
            .then(|| tape.push(ConvFilterGrad(geometry), &[call.inputs[0], dy], [geometry.filter_spec()])[0]);
        Ok(vec![Some(tape.conv(dy, call.inputs[1], geometry.stride, geometry.padding)?), dfilter])
    }
}

impl Lower for ConvInputGrad {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        let packed = PackFilter::record(lowering, self.geometry, &node.inputs[1..2], true);
        let inputs = [&node.inputs[..1], &packed, &node.inputs[2..]].concat();
        lowering.push(PackedInputGrad(*self), inputs, node.outputs.clone());
    }
}

/// `(dy, x) → dfilter`, in f32.
#[derive(Clone, Copy, Debug)]
pub struct ConvFilterGrad(Geometry);

impl Op for ConvFilterGrad {}

impl Lower for ConvFilterGrad {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        let geometry = self.0;
        if let Some(folding) = Folding::of(geometry, lowering.target) {
            return folding.lower_filter_grad(node, lowering);
        }
        if geometry.dtype == DType::F32 || matches!(lowering.target, Target::Cpu(_)) {
            return lowering.push(FilterGrad(geometry), node.inputs.clone(), node.outputs.clone());
        }
        let rounded =
            lowering.push_temporaries(FilterGrad(geometry), node.inputs.clone(), vec![geometry.rounded_filter_spec()]);
        let length = geometry.filter_spec().elements();
        lowering.push(
            Convert { from: geometry.dtype, to: DType::F32, length, scale: 1.0 },
            rounded,
            node.outputs.clone(),
        );
    }
}

/// `(dy, x) → dfilter`. The CPU writes it in f32, and cuDNN's precompiled engines in the activations' type.
#[derive(Debug)]
struct FilterGrad(Geometry);

/// `(x, packed filter, bias, the shortcut's x, its packed filter) → y`, for 1×1 convolutions on the CPU.
#[derive(Debug)]
struct JoinedConv {
    main: Geometry,
    shortcut: Geometry,
    relu: bool,
}

impl Conv {
    /// Whether the CPU can take a 1×1 `shortcut` as more of this convolution's sum.
    pub(super) fn can_join_on_cpu(&self, shortcut: &Geometry) -> bool {
        let is_wide = |geometry: &Geometry| geometry.channels.is_multiple_of(16);
        self.geometry.kernel == 1 && is_wide(&self.geometry) && is_wide(shortcut)
    }

    /// The node's inputs are `(x, filter, affine, running)`, and the same of the shortcut.
    pub(super) fn lower_joined(main: Geometry, shortcut: Geometry, relu: bool, node: &Node, lowering: &mut Lowering) {
        let (own, other) = node.inputs.split_at(4);
        let packed = PackFilter::record(lowering, main, &own[1..], false);
        let other_packed = PackFilter::record(lowering, shortcut, &other[1..], false);
        let spec = lowering.values[packed[1].id].spec.clone();
        let sum = Combine { dtype: DType::F32, length: spec.elements(), weights: [1.0, 1.0] };
        let bias = lowering.push_temporaries(sum, vec![packed[1], other_packed[1]], vec![spec])[0];
        let inputs = vec![own[0], packed[0], bias, other[0], other_packed[0]];
        lowering.push(JoinedConv { main, shortcut, relu }, inputs, node.outputs.clone());
    }
}

/// `(x, packed filter, bias?, residual?) → y`. Only the CPU takes an activation.
#[derive(Debug)]
struct PackedConv(Conv, Finishing, Option<Activation>);

/// `(dy, packed filter, addend?) → dx`
#[derive(Debug)]
struct PackedInputGrad(ConvInputGrad);

/// `(filter) → packed`, or with a batch norm to fold in, `(filter, affine, running) → (packed, bias)`.
///
/// For cuDNN the packed filter is KRSC in the activations' type. For the CPU it is the micro-kernel's panels.
#[derive(Debug)]
pub struct PackFilter {
    dtype: DType,
    filters: usize,
    taps: usize,
    channels: usize,
    fold: bool,
    /// Panels run over channels instead of filters, as the input's gradient needs.
    transposed: bool,
    /// See [`cpu::tile_side`].
    winograd_side: Option<usize>,
}

impl PackFilter {
    fn record(lowering: &mut Lowering, geometry: Geometry, sources: &[Tensor], for_gradient: bool) -> Vec<Tensor> {
        let Geometry { dtype, filters, channels, .. } = geometry;
        let fold = sources.len() > 1;
        let isa = if let Target::Cpu(isa) = lowering.target { Some(isa) } else { None };
        let transposed = for_gradient && isa.is_some();
        let winograd_side = isa.and_then(|isa| cpu::tile_side(&geometry, isa));
        let pack = Self { dtype, filters, taps: geometry.taps(), channels, fold, transposed, winograd_side };
        if let Some(outputs) = lowering.earlier(&pack, sources) {
            return outputs;
        }
        let (packed, bias) = match isa.map(tile::columns) {
            None if dtype == DType::F32 && !fold => return sources.to_vec(),
            None => (geometry.rounded_filter_spec(), Spec::new(dtype, &[filters])),
            Some(columns) => (Spec::f32(&pack.panel_shape(columns)), Spec::f32(&[filters.next_multiple_of(columns)])),
        };
        let mut outputs = vec![lowering.temporary(packed)];
        outputs.extend(fold.then(|| lowering.temporary(bias)));
        lowering.push(pack, sources.to_vec(), outputs.clone());
        outputs
    }
}
