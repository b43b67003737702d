//! A stage's network with its weights, its file, and running it on chips of any size.

use super::canvas::{Canvas, Chip};
use super::networks::{Form, Harmonizer, Stage, Translator, UNet};
use crate::engine::device::cpu::math::sigmoid;
use crate::engine::nn::{Mode, Parameters};
use crate::engine::program::Placement;
use crate::engine::{DType, Device, Program, Spec, Tape, Tensor};
use crate::models::{Precision, TensorFile};
use crate::{Error, Result};
use image::{GrayImage, RgbImage};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

pub(super) enum Network {
    Segmenter(UNet),
    /// The generators of the background and of the foreground.
    Aligner(Box<[Translator; 2]>),
    Harmonizer(Harmonizer),
}

/// The networks of one stage, on a device.
pub struct StageModel {
    pub(super) stage: Stage,
    pub(super) form: Form,
    pub(super) parameters: Parameters,
    pub(super) network: Network,
}

/// What a generator does to a chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    AlignBackground,
    AlignForeground,
    Harmonize,
}

impl StageModel {
    /// Its weights are all zero.
    pub fn blank(stage: Stage, form: Form, device: &Device) -> Result<Self> {
        form.validate().map_err(Error::Setting)?;
        let mut parameters = Parameters::new(device);
        let network = match stage {
            Stage::Segmenter => Network::Segmenter(UNet::new(&mut parameters, form)?),
            Stage::Aligner => {
                let [background, foreground] =
                    ["background", "foreground"].map(|name| Translator::new(&mut parameters, name, form));
                Network::Aligner([background?, foreground?].into())
            }
            Stage::Harmonizer => Network::Harmonizer(Harmonizer::new(&mut parameters, form)?),
        };
        Ok(Self { stage, form, parameters, network })
    }

    pub fn load(path: &Path, stage: Stage, device: &Device) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let form: Form = file.about(stage.name())?;
        form.validate().map_err(|cause| file.error(cause))?;
        let model = Self::blank(stage, form, device)?;
        file.load_all(&model.parameters.iter().collect::<Vec<_>>())?;
        Ok(model)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        TensorFile::save(
            path,
            self.stage.name(),
            &self.form,
            &self.parameters.iter().collect::<Vec<_>>(),
            &Default::default(),
        )
    }

    /// A tape for each of its networks, on one canvas.
    pub(super) fn record(&self, dtype: DType) -> Result<Vec<(Tape, Ports)>> {
        let record = |variant: usize| {
            let mut tape = Tape::new();
            let side = self.form.size;
            let image = tape.input(Spec::f32(&[1, side, side, 3]));
            let mut region = None;
            let mut mask = |tape: &mut Tape| *region.insert(tape.input(Spec::f32(&[1, side, side, 1])));
            let result = match &self.network {
                Network::Segmenter(unet) => unet.apply(&mut tape, image, dtype, Mode::Inference),
                Network::Aligner(generators) => {
                    let region = mask(&mut tape);
                    generators[variant].change(&mut tape, image, region, dtype)
                }
                Network::Harmonizer(generator) => {
                    let region = mask(&mut tape);
                    generator.change(&mut tape, image, region, dtype)
                }
            }?;
            let ports = Ports { image, region, result: tape.output(result) };
            Ok((tape, ports))
        };
        (0..if self.stage == Stage::Aligner { 2 } else { 1 }).map(record).collect()
    }
}

pub(super) struct Ports {
    image: Tensor,
    region: Option<Tensor>,
    result: Tensor,
}

/// A compiled model, which follows its weights as they are trained. Threads take turns at the network.
pub struct StageRunner {
    stage: Stage,
    side: usize,
    program: Mutex<Program>,
    ports: Vec<Ports>,
}

impl StageRunner {
    pub fn new(model: &StageModel, precision: Precision) -> Result<Self> {
        if precision == Precision::Int8 {
            return Err(Error::Setting("int8 is only for classifiers".into()));
        }
        let device = model.parameters.device();
        let (tapes, ports) = model.record(precision.for_inference(device)?)?.into_iter().unzip();
        let program = Mutex::new(Program::with_tapes(device, tapes, Placement::Arena)?);
        Ok(Self { stage: model.stage, side: model.form.size, program, ports })
    }

    pub fn load(path: &Path, stage: Stage, device: &Device, precision: Precision) -> Result<Self> {
        Self::new(&StageModel::load(path, stage, device)?, precision)
    }

    fn run(&self, stage: Stage, variant: usize, canvas: &Canvas, on_ship: bool, result: &mut [f32]) -> Result<()> {
        if stage != self.stage {
            return Err(Error::Setting(format!("this takes the {}, not the {}", stage.name(), self.stage.name())));
        }
        let ports = &self.ports[variant];
        let mut program = self.program.lock().unwrap_or_else(PoisonError::into_inner);
        program.select(variant)?;
        program.write(ports.image, canvas.colours.as_flattened())?;
        ports.region.map_or(Ok(()), |region| program.write(region, &canvas.region(on_ship)))?;
        program.run().and_then(|()| program.read(ports.result, result))?;
        let finite = result.iter().all(|value| value.is_finite());
        if finite { Ok(()) } else { Err(Error::NotFinite(format!("the {}'s result is not finite", stage.name()))) }
    }

    /// It takes no notice of the chip's own mask.
    pub fn segment(&self, chip: &Chip) -> Result<GrayImage> {
        let canvas = Canvas::of(chip, self.side);
        let mut shares = vec![0.0; self.side * self.side];
        self.run(Stage::Segmenter, 0, &canvas, true, &mut shares)?;
        shares.iter_mut().for_each(|logit| *logit = sigmoid(*logit));
        Ok(canvas.outline(chip.image.dimensions(), &shares))
    }

    pub fn retouch(&self, change: Change, chip: &Chip) -> Result<RgbImage> {
        let stage = if change == Change::Harmonize { Stage::Harmonizer } else { Stage::Aligner };
        let on_ship = change != Change::AlignBackground;
        let canvas = Canvas::of(chip, self.side);
        let mut found = vec![[0.0; 6]; self.side * self.side];
        self.run(stage, usize::from(change == Change::AlignForeground), &canvas, on_ship, found.as_flattened_mut())?;
        Ok(canvas.retouch(chip, on_ship, &found))
    }
}
