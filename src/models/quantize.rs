//! Turning a classifier into an int8 one, from calibration or from a file.

use super::backbones::Pass;
use super::int8::{Blocks, Int8, STEM};
use super::tensor_rows::SCALE_SUFFIX;
use super::{ActivationScales, Classifier, QuantizedLayerOutput, TensorFile};
use crate::engine::ops::conv::quantized::{finest_scale, level};
use crate::engine::{self, Spec, State, Tape, Tensor};
use crate::{Error, Result};
use std::collections::BTreeMap;

impl Classifier {
    pub fn is_int8(&self) -> bool {
        self.int8.is_some()
    }

    /// Records the backbone in floats, and finds its blocks.
    pub(super) fn blocks(&self, tape: &mut Tape, views: Tensor) -> Result<Blocks> {
        let first = tape.nodes().len();
        self.backbone.trunk(&mut Pass::inference(tape), views)?;
        let backbone = self.architecture.backbone;
        Blocks::of(tape, first).ok_or_else(|| {
            Error::Setting(format!("{backbone} has no int8 form; only the ResNets and wide_resnet50_2 have one"))
        })
    }

    /// The same on a tape of its own.
    fn blocks_alone(&self) -> Result<(Tape, Blocks)> {
        let mut tape = Tape::new();
        let size = self.architecture.size;
        let views = tape.input(Spec::f32(&[1, size, size, 3]));
        let blocks = self.blocks(&mut tape, views)?;
        Ok((tape, blocks))
    }

    /// Fails for a backbone that cannot run in bytes.
    pub fn require_int8_form(&self) -> Result<()> {
        self.blocks_alone().map(drop)
    }

    /// Records the backbone in f32, for finding its [`ActivationScales`].
    pub fn activations(&self, tape: &mut Tape, views: Tensor) -> Result<Vec<QuantizedLayerOutput>> {
        Ok(self.blocks(tape, views)?.activations())
    }

    /// Rounds the weights of the backbone's blocks, in place.
    pub fn quantized(self, activation_scales: ActivationScales) -> Result<Self> {
        let round = |_: &str, filter: &State| {
            let mut weights = filter.to_vec::<f32>()?;
            let round_one = |weights: &mut [f32]| {
                let scale = finest_scale(weights);
                weights.iter_mut().for_each(|weight| *weight = scale * f32::from(level(*weight, scale)));
                scale
            };
            let scales = weights.chunks_exact_mut(filter.spec().shape[1..].iter().product()).map(round_one).collect();
            filter.write(&weights)?;
            Ok(scales)
        };
        self.with_scales(activation_scales, round, |cause| Error::Setting(cause.to_string()))
    }

    pub(super) fn with_scales_of(self, file: &TensorFile, activation_scales: ActivationScales) -> Result<Self> {
        let read = |layer: &str, filter: &State| {
            file.tensor(&format!("{layer}.weight{SCALE_SUFFIX}"), &filter.spec().shape[..1])
        };
        self.with_scales(activation_scales, read, |cause| file.error(cause))
    }

    fn with_scales(
        self,
        activation_scales: ActivationScales,
        scales_of: impl Fn(&str, &State) -> Result<Vec<f32>>,
        invalid: impl Fn(engine::Error) -> Error,
    ) -> Result<Self> {
        let mut int8 = Int8 { activation_scales, weight_scales: BTreeMap::new() };
        int8.quantization(STEM, false).map_err(&invalid)?;
        let (tape, blocks) = self.blocks_alone()?;
        for (layer, filter) in blocks.filters(&tape) {
            int8.quantization(layer, false).map_err(&invalid)?;
            let scales = scales_of(layer, filter)?;
            let state = State::zeros(self.device(), Spec::f32(&[scales.len()]))?;
            state.write(&scales)?;
            int8.weight_scales.insert(layer.into(), state);
        }
        Ok(Self { int8: Some(int8), ..self })
    }
}
