//! The C2Net head. Equation numbers are the paper's; `docs/model.md` says where we depart from it and why.
//!
//! FD-CAM makes M attention maps, and teaches them by a counterfactual and by decoupling the regions that they pool.
//! FAM gates features with those maps, refines them (FRM), and gathers each class around its proxies.

use super::LossGroup::{Classification, Counterfactual, Fam, Fdcam};
use super::{Architecture, Inferred, LossTerm, Losses, Objective};
use crate::engine::nn::{BatchNorm, Conv, Init, Linear, Mode, Parameters, Piece};
use crate::engine::ops::cosine::{Goal, Pairing};
use crate::engine::{Result, State, Tape, Tensor};

/// The head's layers, from the trunk to the logits.
pub struct C2NetHead {
    maps: usize,
    /// The attention's scores and the features, by one 1×1 convolution and one batch norm.
    project: Conv,
    project_norm: BatchNorm,
    strip: State,
    /// It has no bias, which would cancel in eq. 9.
    effect: Linear,
    frm: State,
    neck: BatchNorm,
    fc: Linear,
    proxies: State,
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
        let classes = architecture.classes.len();
        let m = architecture.heads;
        let n = architecture.proxies;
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
            maps: m,
            project: Conv::new(parameters, &[("attend", m), ("reduce", d)], channels, 1, 1)?,
            project_norm: BatchNorm::new(parameters, &[("attend_bn", m), ("reduce_bn", d)], 1.0)?,
            strip: parameters.declare_flat(strip.concat())?,
            effect: Linear::new(parameters, "effect", [channels, classes], false)?,
            frm: parameters.declare_flat(frm.concat())?,
            neck: BatchNorm::new(parameters, &[("neck", d)], 1.0)?,
            fc: Linear::new(parameters, "fc", [d, classes], true)?,
            proxies: parameters
                .declare(&[classes, n, d], vec![Piece::new("proxies".into(), &[classes, n, d], xavier)])?,
        })
    }

    fn projection(&self, tape: &mut Tape, trunk: Tensor, mode: Mode) -> Result<Tensor> {
        let projected = self.project.apply(tape, trunk)?;
        self.project_norm.apply(tape, projected, None, false, mode)
    }

    /// The attention maps, and the features that they will gate.
    fn attend(&self, tape: &mut Tape, trunk: Tensor, mode: Mode) -> Result<(Tensor, Tensor)> {
        let projected = self.projection(tape, trunk, mode)?;
        let weights = tape.state(&self.strip);
        let [scores, features] = tape.split(projected, self.maps)?;
        Ok((tape.layer("strip").strip_attention(scores, weights)?, features))
    }

    pub fn proxies(&self) -> &State {
        &self.proxies
    }

    /// Records the main branch, with frozen statistics.
    pub fn infer(&self, tape: &mut Tape, trunk: Tensor) -> Result<Inferred> {
        let projected = self.projection(tape, trunk, Mode::Inference)?;
        let strip = tape.state(&self.strip);
        let frm = tape.state(&self.frm);
        let [refined, attention] = tape.layer("strip+frm").refine(projected, self.maps, strip, frm)?;
        let embedding = self.neck.apply(tape, refined, None, false, Mode::Inference)?;
        Ok(Inferred { logits: self.fc.apply(tape, embedding)?, embedding, attention: Some(attention) })
    }

    /// `Y_A`, the first term of eq. 9.
    pub fn infer_by_attention(&self, tape: &mut Tape, trunk: Tensor) -> Result<Inferred> {
        let (attention, _) = self.attend(tape, trunk, Mode::Inference)?;
        let no_noise = tape.layer("regions").zeros_like(attention);
        let embedding = tape.region_pool(attention, trunk, no_noise)?.local;
        Ok(Inferred { logits: self.effect.apply(tape, embedding)?, embedding, attention: Some(attention) })
    }

    /// Records both branches in training, and the eight terms of the loss.
    pub fn losses(
        &self,
        tape: &mut Tape,
        trunk: Tensor,
        labels: Tensor,
        noise: Tensor,
        objective: Objective,
    ) -> Result<Losses> {
        let (attention, features) = self.attend(tape, trunk, Mode::Training)?;
        let frm = tape.state(&self.frm);
        let pooled = tape.layer("regions").region_pool(attention, trunk, noise)?;
        let refined = tape.layer("frm").frm(features, attention, frm)?;
        let feature = self.neck.apply(tape, refined, None, false, Mode::Training)?;
        let logits = self.fc.apply(tape, feature)?;
        let effect = self.effect.apply(tape, pooled.effect)?;
        let proxies = tape.state(&self.proxies);
        let [views, m, _] = tape.dims("c2net", pooled.regions)?;
        let [classes, n, _] = tape.dims("c2net", proxies)?;
        let each_pair = |size| Pairing::Within { size, group: 1 };
        let other_classes = Pairing::Within { size: classes * n, group: n };
        let together = Goal { apart: false, logarithmic: objective.log_agg };
        let apart = Goal { apart: true, logarithmic: objective.log_dec };
        let regions = pooled.regions;
        let local = pooled.local;
        let to_proxies = |tape: &mut Tape, labels| tape.proxy_loss(feature, proxies, labels, together);
        let term = LossTerm::record;
        let terms = vec![
            term(tape, "cls", Classification, &|tape| objective.cross_entropy(tape, logits, labels))?, // 25
            term(tape, "effect", Counterfactual, &|tape| objective.cross_entropy(tape, effect, labels))?, // 10
            term(tape, "region_dec", Fdcam, &|tape| tape.pair_loss(regions, each_pair(m), apart))?,    // 12
            term(tape, "region_agg", Fdcam, &|tape| tape.pair_loss(regions, Pairing::Halves, together))?, // 15
            term(tape, "local_dec", Fdcam, &|tape| tape.pair_loss(local, each_pair(views / 2), apart))?, // 16
            term(tape, "feature_agg", Fam, &|tape| objective.by_label(tape, labels, to_proxies))?,     // 19
            term(tape, "proxy_dec", Fam, &|tape| tape.pair_loss(proxies, other_classes, apart))?,      // 20
            term(tape, "proxy_agg", Fam, &|tape| tape.pair_loss(proxies, each_pair(n), together))?,    // 21
        ];
        Ok(Losses { terms, logits })
    }
}
