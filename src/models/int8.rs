//! What makes a model an int8 one. Its backbone's blocks then compute in bytes; the stem and the head stay in floats.

use crate::engine::ops::conv::quantized::Quantization;
use crate::engine::{self, State, Tensor};
use std::collections::BTreeMap;

/// The value of one level of each layer's output, by the layer's name.
pub type ActivationScales = BTreeMap<String, f32>;

/// The scales of an int8 model's weights and activations.
pub struct Int8 {
    pub(super) activation_scales: ActivationScales,
    /// By layer, a scale for each filter. The model's weights are whole multiples of them.
    pub(super) weight_scales: BTreeMap<String, State>,
}

/// A tensor that an int8 model holds as bytes.
pub struct QuantizedLayerOutput {
    pub layer: String,
    pub tensor: Tensor,
    pub signed: bool,
}

impl Int8 {
    pub(super) fn quantization(&self, layer: &str, signed: bool) -> engine::Result<Quantization> {
        let scale = self.activation_scales.get(layer).copied().filter(|scale| scale.is_normal() && *scale > 0.0);
        let problem =
            || engine::Error::Usage { op: "int8", problem: format!("{layer} needs an activation scale above zero") };
        scale.map(|scale| Quantization { scale, signed }).ok_or_else(problem)
    }
}
