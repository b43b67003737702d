//! The classifier: a backbone under the C2Net head or a linear one, and the files that hold it.

mod architecture;
mod backbones;
mod c2net;
mod container;
#[cfg(feature = "download")]
mod download;
mod extend;
mod file;
mod int8;
mod objective;
mod onnx;
mod precision;
pub mod pretrained;
mod quantize;
mod tensor_file;
mod tensor_rows;

pub use architecture::{Architecture, Calibration, HeadKind, MOST_MARGIN};
pub use backbones::{Backbone, Defaults, Dropping};
pub use extend::NewClass;
pub use int8::{ActivationScales, QuantizedLayerOutput};
pub use objective::{LossGroup, LossTerm, Losses, Mixing, Objective};
pub use precision::Precision;
pub use tensor_file::TensorFile;

use crate::Result;
use crate::data::{Digests, Imagery, Sample};
use crate::engine::nn::{Init, Linear, Parameters, Piece};
use crate::engine::ops::input::Normalisation;
use crate::engine::random::Stream;
use crate::engine::{DType, Device, Tape, Tensor};
use crate::progress::Progress;
use backbones::{Network, Pass, Scope};
use c2net::C2NetHead;

/// ImageNet's, which most pretrained backbones expect.
pub const NORMALISATION: Normalisation =
    Normalisation { mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225] };
/// Begins the name of every backbone tensor.
pub const BACKBONE_PREFIX: &str = "backbone.";
/// Begins the name of every tensor of the feature refinement module.
pub const FRM_PREFIX: &str = "frm.";

/// A classifier and its weights, on a device.
pub struct Classifier {
    architecture: Architecture,
    parameters: Parameters,
    backbone: Box<dyn Network>,
    head: Head,
    int8: Option<int8::Int8>,
    /// The images that it learnt from, if that was recorded.
    pub training_images: Option<Digests>,
}

enum Head {
    C2Net(Box<C2NetHead>),
    Linear(Linear),
}

/// Which of the model's two classifiers answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Branch {
    /// The model's answer
    Main,
    /// The counterfactual branch's own answer under the real attention maps, Y_A
    Attention,
}

/// An inference pass over a batch.
pub struct Inferred {
    pub logits: Tensor,
    /// What the last layer classifies.
    pub embedding: Tensor,
    /// `[N, side, side, maps]`
    pub attention: Option<Tensor>,
}

impl Inferred {
    pub fn all(self) -> impl Iterator<Item = Tensor> {
        [self.logits, self.embedding].into_iter().chain(self.attention)
    }
}

impl Classifier {
    /// A model with freshly drawn weights.
    pub fn random(architecture: Architecture, device: &Device, seed: u64) -> Result<Self> {
        let model = Self::blank(architecture, device)?;
        model.parameters.initialise(seed)?;
        Ok(model)
    }

    /// A model for checks and benchmarks, in which no weight or scale is zero, so that every layer matters.
    /// `tests/reference/make_fixtures.py` has the same formula.
    pub fn patterned(architecture: Architecture, device: &Device, seed: u64) -> Result<Self> {
        let model = Self::blank(architecture, device)?;
        let pattern = |piece: &Piece| {
            let (centre, spread) = match (piece.name.rsplit('.').next(), piece.shape.len()) {
                (Some("running_var"), _) => (1.0, 0.3),
                // The last scale of a block is small, as after training, or a deep network would amplify rounding.
                (Some("weight"), 1) if piece.init == Init::Constant(0.0) => (0.25, 0.1),
                (Some("weight"), 1) => (0.8, 0.2),
                (_, 1) => (0.0, 0.1),
                _ => (0.0, (6.0 * piece.shape[0] as f64 / piece.elements() as f64).sqrt()),
            };
            let stream = Stream::new(seed).named(&piece.name);
            Ok((0..piece.elements())
                .map(|index| (centre + spread * f64::from(stream.symmetric(index))) as f32)
                .collect())
        };
        for parameter in model.parameters.iter() {
            parameter.state.write(&parameter.from_pieces::<crate::Error>(pattern)?)?;
        }
        Ok(model)
    }

    /// A model whose weights are all zero.
    pub(crate) fn blank(architecture: Architecture, device: &Device) -> Result<Self> {
        architecture.validate().map_err(crate::Error::Setting)?;
        let mut parameters = Parameters::new(device);
        let backbone = (architecture.backbone.definition().build)(&mut Scope::new(&mut parameters, BACKBONE_PREFIX))?;
        let channels = backbone.channels();
        let classes = architecture.classes.len();
        let head = match architecture.head {
            HeadKind::C2net => Head::C2Net(Box::new(C2NetHead::new(&mut parameters, channels, &architecture)?)),
            HeadKind::Linear => Head::Linear(Linear::new(&mut parameters, "fc", [channels, classes], true)?),
        };
        Ok(Self { architecture, parameters, backbone, head, int8: None, training_images: None })
    }

    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// What makes its backbone's input of the bytes of an image.
    pub fn normalisation(&self) -> Normalisation {
        self.architecture.backbone.definition().normalisation
    }

    pub fn device(&self) -> &Device {
        self.parameters.device()
    }

    /// Records inference on letterboxed `pixels`, `u8[N, S, S, 3]`. `dtype` is from [`Precision::for_model`].
    pub fn infer(&self, tape: &mut Tape, pixels: Tensor, dtype: DType, branch: Branch) -> Result<Inferred> {
        self.infer_for(self.device().is_cuda(), tape, pixels, dtype, branch)
    }

    /// The same as it would be on a card, or on the CPU, wherever the model is.
    pub fn infer_for(
        &self,
        on_cuda: bool,
        tape: &mut Tape,
        pixels: Tensor,
        dtype: DType,
        branch: Branch,
    ) -> Result<Inferred> {
        let int8 = self.int8.as_ref().filter(|_| dtype == DType::U8);
        // An int8 model's stem and head are in floats, and on a card f32 would need cuDNN.
        let float_type = match int8 {
            Some(_) if on_cuda => DType::F16,
            Some(_) => DType::F32,
            None => dtype,
        };
        let views = tape.layer("input").views(pixels, None, self.normalisation(), float_type)?;
        let trunk = match int8 {
            Some(int8) => self.blocks(tape, views)?.record_in_bytes(tape, int8)?,
            None => self.backbone.trunk(&mut Pass::inference(tape), views)?,
        };
        Ok(match (&self.head, branch) {
            (Head::C2Net(head), Branch::Main) => head.infer(tape, trunk)?,
            (Head::C2Net(head), Branch::Attention) => head.infer_by_attention(tape, trunk)?,
            (Head::Linear(fc), Branch::Main) => {
                let embedding = tape.layer("pool").mean_pool(trunk)?;
                Inferred { logits: fc.apply(tape, embedding)?, embedding, attention: None }
            }
            (Head::Linear(_), Branch::Attention) => {
                return Err(crate::Error::Setting("a linear head has no attention branch".into()));
            }
        })
    }

    pub fn embedding_length(&self) -> usize {
        if let Head::C2Net(_) = self.head {
            self.architecture.heads * self.architecture.width
        } else {
            self.trunk_channels()
        }
    }

    /// The side of an attention map, and how many there are.
    pub fn attention_shape(&self) -> [usize; 2] {
        let [_, side, _, maps] = self.noise_shape(1);
        [side, if let Head::C2Net(_) = self.head { maps } else { 0 }]
    }

    /// Rows as long as an embedding. A linear head has none.
    pub fn proxies(&self) -> Result<Vec<f32>> {
        Ok(if let Head::C2Net(head) = &self.head { head.proxies().to_vec()? } else { Vec::new() })
    }

    pub fn set_calibration(&mut self, calibration: Option<Calibration>) {
        self.architecture.calibration = calibration;
    }

    pub(crate) fn set_imagery(&mut self, imagery: Vec<Imagery>) {
        self.architecture.imagery = imagery;
    }

    /// Whether it learnt from each sample. `None` if it has no record of that.
    pub fn learnt_from(&self, samples: &[Sample], progress: &dyn Progress) -> Option<Vec<bool>> {
        Some(self.training_images.as_ref()?.find(samples, &self.architecture.remembered(), progress))
    }

    /// The shape of the counterfactual's noise for so many views.
    pub fn noise_shape(&self, views: usize) -> [usize; 4] {
        let side = self.architecture.size.div_ceil(self.architecture.backbone.definition().stride);
        [views, side, side, self.architecture.heads]
    }

    /// Records a training pass. The first half of `views` shows each image once, and the second half once more.
    /// `labels` is `u32[views]`, and `noise` is uniform on (0, 1).
    pub fn losses(
        &self,
        tape: &mut Tape,
        views: Tensor,
        labels: Tensor,
        noise: Tensor,
        objective: Objective,
    ) -> Result<Losses> {
        let trunk = self.backbone.trunk(&mut Pass::training(tape, objective.dropping), views)?;
        self.head_losses(tape, trunk, labels, noise, objective)
    }

    /// The channels of the backbone's output.
    pub fn trunk_channels(&self) -> usize {
        self.backbone.channels()
    }

    /// The part of [`Classifier::losses`] that follows the backbone.
    pub fn head_losses(
        &self,
        tape: &mut Tape,
        trunk: Tensor,
        labels: Tensor,
        noise: Tensor,
        objective: Objective,
    ) -> Result<Losses> {
        Ok(match &self.head {
            Head::C2Net(head) => head.losses(tape, trunk, labels, noise, objective)?,
            Head::Linear(fc) => {
                let logits = tape.layer("pool").mean_pool(trunk).and_then(|pooled| fc.apply(tape, pooled))?;
                let loss = |tape: &mut Tape| objective.cross_entropy(tape, logits, labels);
                Losses { terms: vec![LossTerm::record(tape, "cls", LossGroup::Classification, &loss)?], logits }
            }
        })
    }
}
