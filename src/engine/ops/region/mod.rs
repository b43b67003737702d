//! Pools the trunk under each attention map, and under a random counterfactual of the maps, in one pass.
//!
//! - `regions[n, m] = mean over positions of attention[n, p, m] · trunk[n, p]`
//! - `local[n]` is the mean of the regions.
//! - `effect[n] = local[n] − local[n] under the fake maps`, where a fake map is `2 · noise` times the real map's
//!   mean. No gradient flows through that mean.

mod cost;
mod cpu;
mod cuda;
mod reference;

use crate::engine::tape::{Backward, Op};
use crate::engine::{DType, Result, Spec, Tape, Tensor};

/// The results of region pooling, which are all f32.
pub struct Regions {
    /// `[N, M, C]`
    pub regions: Tensor,
    /// `[N, C]`
    pub local: Tensor,
    /// `[N, C]`
    pub effect: Tensor,
}

impl Tape {
    /// `attention` and `noise` are `f32[N, H, W, M]`, and `trunk` is `[N, H, W, C]`.
    pub fn region_pool(&mut self, attention: Tensor, trunk: Tensor, noise: Tensor) -> Result<Regions> {
        let [batch, height, width, maps] = self.f32_dims("region_pool", attention)?;
        let dtype = self.float_type("region_pool", trunk)?;
        let channels = self.spec(trunk).channels();
        self.expect("region_pool", trunk, &Spec::new(dtype, &[batch, height, width, channels]))?;
        self.expect("region_pool", noise, self.spec(attention))?;
        let op = RegionPool { dtype, batch, positions: height * width, maps, channels };
        let specs = [&[batch, maps, channels][..], &[batch, channels], &[batch, channels], &[batch, height, width]];
        let [regions, local, effect, _] = self.push(op, &[attention, trunk, noise], specs.map(Spec::f32));
        Ok(Regions { regions, local, effect })
    }
}

/// `(attention, trunk, noise) → (regions, local, effect, fake)`, where `fake` is the mean of the fake maps.
#[derive(Clone, Copy, Debug)]
pub struct RegionPool {
    dtype: DType,
    batch: usize,
    positions: usize,
    maps: usize,
    channels: usize,
}

impl Op for RegionPool {
    fn gradient(&self, tape: &mut Tape, call: &Backward) -> Result<Vec<Option<Tensor>>> {
        let [dregions, dlocal, deffect] = [0, 1, 2].map(|output| call.incoming(tape, output));
        let inputs = [call.inputs[0], call.inputs[1], call.outputs[3], dregions, dlocal, deffect];
        let specs = [0, 1].map(|index| tape.spec(inputs[index]).clone());
        Ok(tape.push(RegionPoolGrad(*self), &inputs, specs).map(Some).into())
    }
}

/// `(attention, trunk, fake, dregions, dlocal, deffect) → (dattention, dtrunk)`
#[derive(Clone, Copy, Debug)]
pub struct RegionPoolGrad(RegionPool);

impl Op for RegionPoolGrad {}
