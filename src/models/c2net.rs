//! The C2Net head. Equation numbers are the paper's; `docs/model.md` says where we depart from it and why.
//!
//! FD-CAM makes M attention maps, and teaches them by a counterfactual and by decoupling the regions that they pool.
//! FAM gates features with those maps, refines them (FRM), and gathers each class around its proxies.

use super::{Architecture, Losses};
use crate::engine::nn::{BatchNorm, Conv, Init, Linear, Mode, Parameters, Piece};
use crate::engine::ops::cosine::{Goal, Pairing};
use crate::engine::{DType, Result, State, Tape, Tensor};

pub struct C2NetHead {
    attend: Projection,
    strip: State,
    /// It has no bias, which would cancel in eq. 9.
    effect: Linear,
    reduce: Projection,
    frm: State,
    neck: BatchNorm,
    fc: Linear,
    proxies: State,
}

/// A 1×1 convolution and a batch norm in the trunk's precision, with an f32 result.
struct Projection(Conv, BatchNorm);

impl Projection {
    fn new(parameters: &mut Parameters, name: &str, channels: [usize; 2]) -> Result<Self> {
        Ok(Self(
            Conv::new(parameters, name, channels, 1, 1)?,
            BatchNorm::new(parameters, &format!("{name}_bn"), channels[1], 1.0)?,
        ))
    }

    fn apply(&self, tape: &mut Tape, trunk: Tensor, mode: Mode) -> Result<Tensor> {
        let projected = self.0.apply(tape, trunk)?;
        let normalised = self.1.apply(tape, projected, None, false, mode)?;
        tape.cast(normalised, DType::F32)
    }
}

/// The weight and bias of one of the small convolutions inside a fused op.
fn small_conv(name: &str, shape: &[usize], order: &[usize]) -> [Piece; 2] {
    let init = Init::fan_in(shape[1..].iter().product());
    [
        Piece::new(format!("{name}.weight"), shape, init).stored_as(order),
        Piece::new(format!("{name}.bias"), &shape[..1], init),
    ]
}

impl C2NetHead {
    pub fn new(parameters: &mut Parameters, channels: usize, architecture: &Architecture) -> Result<Self> {
        let (classes, m, n) = (architecture.classes.len(), architecture.heads, architecture.proxies);
        let d = m * architecture.width;
        let strip = [
            small_conv("strip.row", &[m, m, 3], &[0, 2, 1]),
            small_conv("strip.col", &[m, m, 3], &[0, 2, 1]),
            small_conv("strip.fuse", &[m, m, 1, 1], &[0, 1, 2, 3]),
        ];
        let frm = [
            small_conv("frm.row1", &[m, d, 3], &[0, 2, 1]),
            small_conv("frm.row2", &[d, m, 1], &[1, 2, 0]),
            small_conv("frm.col1", &[m, d, 3], &[0, 2, 1]),
            small_conv("frm.col2", &[d, m, 1], &[1, 2, 0]),
            small_conv("frm.chan1", &[m, 1, 3, 3], &[0, 1, 2, 3]),
            small_conv("frm.chan2", &[d, m, 1, 1], &[1, 2, 3, 0]),
        ];
        let xavier = Init::Uniform((6.0 / (classes * n + d) as f32).sqrt());
        Ok(Self {
            attend: Projection::new(parameters, "attend", [channels, m])?,
            strip: parameters.declare_flat(strip.concat())?,
            effect: Linear::new(parameters, "effect", [channels, classes], false)?,
            reduce: Projection::new(parameters, "reduce", [channels, d])?,
            frm: parameters.declare_flat(frm.concat())?,
            neck: BatchNorm::new(parameters, "neck", d, 1.0)?,
            fc: Linear::new(parameters, "fc", [d, classes], true)?,
            proxies: parameters
                .declare(&[classes, n, d], vec![Piece::new("proxies".into(), &[classes, n, d], xavier)])?,
        })
    }

    fn attention(&self, tape: &mut Tape, trunk: Tensor, mode: Mode) -> Result<Tensor> {
        let (scores, weights) = (self.attend.apply(tape, trunk, mode)?, tape.state(&self.strip));
        tape.strip_attention(scores, weights)
    }

    fn embed(&self, tape: &mut Tape, trunk: Tensor, attention: Tensor, mode: Mode) -> Result<Tensor> {
        let (features, weights) = (self.reduce.apply(tape, trunk, mode)?, tape.state(&self.frm));
        let refined = tape.frm(features, attention, weights)?;
        self.neck.apply(tape, refined, None, false, mode)
    }

    pub fn logits(&self, tape: &mut Tape, trunk: Tensor) -> Result<Tensor> {
        let attention = self.attention(tape, trunk, Mode::Inference)?;
        let feature = self.embed(tape, trunk, attention, Mode::Inference)?;
        self.fc.apply(tape, feature)
    }

    /// `Y_A`, the first term of eq. 9.
    pub fn attention_logits(&self, tape: &mut Tape, trunk: Tensor) -> Result<Tensor> {
        let attention = self.attention(tape, trunk, Mode::Inference)?;
        let no_noise = tape.zeros_like(attention);
        let local = tape.region_pool(attention, trunk, no_noise)?.local;
        self.effect.apply(tape, local)
    }

    pub fn losses(
        &self,
        tape: &mut Tape,
        trunk: Tensor,
        labels: Tensor,
        noise: Tensor,
        smoothing: f32,
    ) -> Result<Losses> {
        let attention = self.attention(tape, trunk, Mode::Training)?;
        let pooled = tape.region_pool(attention, trunk, noise)?;
        let feature = self.embed(tape, trunk, attention, Mode::Training)?;
        let (logits, effect) = (self.fc.apply(tape, feature)?, self.effect.apply(tape, pooled.effect)?);
        let proxies = tape.state(&self.proxies);
        let ([views, m, _], [classes, n, _]) = (tape.dims("c2net", pooled.regions)?, tape.dims("c2net", proxies)?);
        let each_pair = |size| Pairing::Within { size, group: 1 };
        let other_classes = Pairing::Within { size: classes * n, group: n };
        let terms = vec![
            ("cls", tape.cross_entropy(logits, labels, smoothing)?),    // 25
            ("effect", tape.cross_entropy(effect, labels, smoothing)?), // 10
            ("region_dec", tape.pair_loss(pooled.regions, each_pair(m), Goal::Apart)?), // 12
            ("region_agg", tape.pair_loss(pooled.regions, Pairing::Halves, Goal::Together)?), // 15
            ("local_dec", tape.pair_loss(pooled.local, each_pair(views / 2), Goal::Apart)?), // 16
            ("feature_agg", tape.proxy_loss(feature, proxies, labels)?), // 19
            ("proxy_dec", tape.pair_loss(proxies, other_classes, Goal::Apart)?), // 20
            ("proxy_agg", tape.pair_loss(proxies, each_pair(n), Goal::Together)?), // 21
        ];
        Ok(Losses { terms, logits })
    }
}
