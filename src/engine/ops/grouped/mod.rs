//! Convolution within groups of channels, with as many filters as channels. With groups of one it is depthwise.
//!
//! The filter is f32 `[C, R, R, group]`, and is not rounded. There are too few products in a sum for the matrix kernels, so these
//! run along the channels.

mod cost;
mod cpu;
mod cuda;
mod reference;

use super::bias::Activation;
use super::conv::Geometry;
use crate::engine::error::require;
use crate::engine::tape::{Backward, Lower, Lowering, Node, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The channels that the CPU takes at once. A packed filter has whole blocks of them.
const BLOCK: usize = 32;

/// A grouped convolution's shapes.
#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    pub geometry: Geometry,
    /// The channels in a group.
    pub group: usize,
}

impl Grouping {
    fn terms(&self) -> usize {
        self.geometry.taps() * self.group
    }

    fn filter_spec(&self) -> Spec {
        let Geometry { channels, kernel, .. } = self.geometry;
        Spec::f32(&[channels, kernel, kernel, self.group])
    }
}

impl Tape {
    /// A group has 1, 4, 8, 16 or 32 channels, and the stride is 1 or 2.
    pub fn grouped_conv(&mut self, x: Tensor, filter: Tensor, stride: usize, padding: usize) -> Result<Tensor> {
        const OP: &str = "grouped_conv";
        let dtype = self.float_type(OP, x)?;
        let [batch, height, width, channels] = self.dims(OP, x)?;
        let [_, kernel, _, group] = self.dims(OP, filter)?;
        let geometry = Geometry { dtype, batch, height, width, channels, filters: channels, kernel, stride, padding };
        let grouping = Grouping { geometry, group };
        self.expect(OP, filter, &grouping.filter_spec())?;
        let has_groups = [1, 4, 8, 16, 32].contains(&group) && channels % group == 0;
        require!(has_groups && geometry.fits() && stride <= 2 && padding < kernel, OP, "it cannot take {grouping:?}");
        let op = GroupedConv { grouping, norm: false, activation: Activation::NONE };
        Ok(self.push(op, &[x, filter], [geometry.output_spec()])[0])
    }

    /// The mean of each 2×2 square.
    pub fn halve(&mut self, x: Tensor) -> Result<Tensor> {
        let quarters = self.fill(0.25, &[self.spec(x).channels(), 2, 2, 1]);
        self.grouped_conv(x, quarters, 2, 0)
    }
}

/// `(x, filter) → y`. Once fused with a frozen batch norm it also takes `affine` and `running`, and may have an activation.
#[derive(Clone, Copy, Debug)]
pub struct GroupedConv {
    pub grouping: Grouping,
    pub norm: bool,
    pub activation: Activation,
}

impl Op for GroupedConv {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        require!(!self.norm, "backward", "a fused convolution has no gradient");
        let grouping = self.grouping;
        let dy = call.incoming(tape, 0);
        let dfilter = call.wanted[1]
            .then(|| tape.push(GroupedFilterGrad(grouping), &[dy, call.inputs[0]], [grouping.filter_spec()])[0]);
        let [dx] = tape.push(GroupedInputGrad(grouping), &[dy, call.inputs[1]], [grouping.geometry.input_spec()]);
        Ok(vec![Some(dx), dfilter])
    }
}

impl Lower for GroupedConv {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        PackedGrouped { grouping: self.grouping, backward: false, activation: self.activation }
            .lower_packed(node, lowering);
    }
}

/// `(dy, filter) → dx`
#[derive(Clone, Copy, Debug)]
pub struct GroupedInputGrad(Grouping);

impl Op for GroupedInputGrad {}

impl Lower for GroupedInputGrad {
    fn lower(&self, node: &Node, lowering: &mut Lowering) {
        PackedGrouped { grouping: self.0, backward: true, activation: Activation::NONE }.lower_packed(node, lowering);
    }
}

/// `(dy, x) → dfilter`
#[derive(Clone, Copy, Debug)]
pub struct GroupedFilterGrad(Grouping);

impl Op for GroupedFilterGrad {}

/// `(source, packed) → target`, in either direction.
#[derive(Debug)]
struct PackedGrouped {
    grouping: Grouping,
    backward: bool,
    activation: Activation,
}

impl PackedGrouped {
    fn lower_packed(self, node: &Node, lowering: &mut Lowering) {
        let Grouping { geometry, group } = self.grouping;
        let (x, weights) = node.inputs.split_at(1);
        let pack = PackGrouped {
            channels: geometry.channels,
            taps: geometry.taps(),
            group,
            fold: weights.len() > 1,
            backward: self.backward,
        };
        let spec = Spec::f32(&[geometry.channels.div_ceil(BLOCK), self.grouping.terms() + 1, BLOCK]);
        let packed = lowering.push_temporaries(pack, weights.to_vec(), vec![spec]);
        lowering.push(self, [x, &packed].concat(), node.outputs.clone());
    }
}

/// `(filter, affine?, running?) → packed`. For each block of channels it has a row for each tap and member of a group, and then a row of
/// biases. For the input's gradient the filter is turned half round, and transposed within its groups.
#[derive(Debug)]
struct PackGrouped {
    channels: usize,
    taps: usize,
    group: usize,
    fold: bool,
    backward: bool,
}

/// Either direction as a forward convolution. Under a tap, the target's position `t` meets the source's
/// `(t · stride + tap − padding) / spread`, where that is whole.
#[derive(Clone, Copy)]
struct Reach {
    dtype: DType,
    batch: usize,
    /// The height and the width.
    source: [usize; 2],
    target: [usize; 2],
    channels: usize,
    group: usize,
    kernel: usize,
    stride: usize,
    spread: usize,
    padding: usize,
}

impl Reach {
    fn new(Grouping { geometry, group }: Grouping, backward: bool) -> Self {
        let Geometry { dtype, batch, channels, kernel, stride, padding, .. } = geometry;
        let source = [geometry.height, geometry.width];
        let target = [geometry.out_height(), geometry.out_width()];
        let forward = Self { dtype, batch, source, target, channels, group, kernel, stride, spread: 1, padding };
        match backward {
            true => Self {
                source: target,
                target: source,
                stride: 1,
                spread: stride,
                padding: kernel - 1 - padding,
                ..forward
            },
            false => forward,
        }
    }
}
