//! What `check` runs, in an order that the supervisor and its workers agree on.

use crate::check::{Case, Verdict, WholeModel, model_cases, small_cases, tape_cases, tile_cases};
use crate::engine::device::cuda::Limits;
use crate::engine::{DType, Device};
use crate::models::Backbone::{self, Resnet18, Resnet34, Resnet50, Resnet101};
use crate::models::Precision::{Bf16, F16, F32, Int8};
use crate::models::{Architecture, HeadKind};
use crate::synth::{Preset, Stage, tapes};
use anyhow::Result;

/// The sets of checks that `--groups` names.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Group {
    /// Every op at small and odd sizes
    Ops,
    /// Every tile of our own convolutions that the GPU can run
    Tiles,
    /// A tiny model, whole
    Tiny,
    /// Every op of ResNet-50 at 224 and ResNet-18 at 128, at its real size
    Shapes,
    /// Those models, whole
    Models,
    /// Each of the other backbones, whole, at its smallest size from 64 on
    Backbones,
    /// Every op of the small segmenter, aligner and harmonizer, at its real size
    Synth,
}

/// One check: a case of the table, or a whole model.
pub enum Item {
    Case(Case),
    Whole(WholeModel),
}

impl Item {
    pub fn name(&self) -> String {
        match self {
            Self::Case(case) => case.name.clone(),
            Self::Whole(model) => model.name(),
        }
    }

    pub fn check(&self, device: &Device, cpu: &Device) -> crate::Result<Verdict> {
        Ok(match self {
            Self::Case(case) => case.check(device)?,
            Self::Whole(model) => model.check(device, cpu)?,
        })
    }
}

fn whole(architecture: &Architecture, batch: usize, steps: u64, on_cuda: bool) -> Vec<Item> {
    let only_for_inference: &[_] = if on_cuda { &[F16, Int8] } else { &[Int8] };
    let precisions = [F32, Bf16].into_iter().chain(only_for_inference.iter().copied().filter(|_| steps == 0));
    precisions
        .map(|precision| Item::Whole(WholeModel { architecture: architecture.clone(), precision, batch, steps }))
        .collect()
}

impl Group {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map_or(String::new(), |value| value.get_name().into())
    }

    /// `card` is `None` for the CPU.
    pub fn items(self, card: Option<Limits>) -> Result<Vec<Item>> {
        let on_cuda = card.is_some();
        let [tiny, small, full] = [(Resnet18, 48), (Resnet18, 128), (Resnet50, 224)]
            .map(|(backbone, size)| Architecture::numbered(23, backbone, size));
        let linear = tiny.clone().with(|model| model.head = HeadKind::Linear);
        let whole = |architecture, batch, steps| whole(architecture, batch, steps, on_cuda);
        Ok(match self {
            Self::Ops => small_cases(on_cuda).into_iter().map(Item::Case).collect(),
            Self::Tiles => card.into_iter().flat_map(tile_cases).map(Item::Case).collect(),
            // Three steps, because CUDA's first is eager, its second captures a graph and its third replays it.
            Self::Tiny => {
                [whole(&tiny, 2, 0), whole(&linear, 1, 0), whole(&tiny, 3, 3)].into_iter().flatten().collect()
            }
            Self::Shapes => {
                let mut sets = vec![
                    (&full, DType::Bf16, 16),
                    (&full, DType::F32, 1),
                    (&small, DType::Bf16, 3),
                    (&full, DType::U8, 1),
                ];
                if on_cuda {
                    sets.extend([(&full, DType::F16, 1), (&full, DType::U8, 4)]);
                }
                let cases = sets
                    .into_iter()
                    .map(|(model, dtype, batch)| model_cases(model, dtype, batch, on_cuda))
                    .collect::<crate::Result<Vec<_>>>()?;
                cases.into_iter().flatten().map(Item::Case).collect()
            }
            Self::Backbones => {
                let others = Backbone::ALL
                    .iter()
                    .filter(|backbone| ![Resnet18, Resnet34, Resnet50, Resnet101].contains(backbone));
                let runs = [(F32, 0), (Bf16, 0), (F32, 3)].into_iter().chain(on_cuda.then_some((F16, 0)));
                let items = others.flat_map(|&backbone| {
                    let architecture = Architecture::numbered(
                        23,
                        backbone,
                        64_usize.next_multiple_of(backbone.definition().size_step),
                    );
                    runs.clone().map(move |(precision, steps)| WholeModel {
                        architecture: architecture.clone(),
                        precision,
                        batch: 2,
                        steps,
                    })
                });
                items.map(Item::Whole).collect()
            }
            Self::Synth => {
                let cases =
                    |stage: Stage| Ok(tape_cases(stage.name(), tapes(stage, Preset::Small, DType::Bf16, None)?));
                Stage::ALL
                    .into_iter()
                    .map(cases)
                    .collect::<Result<Vec<_>>>()?
                    .into_iter()
                    .flatten()
                    .map(Item::Case)
                    .collect()
            }
            Self::Models => {
                [whole(&full, 1, 0), whole(&small, 16, 0), whole(&full, 2, 3)].into_iter().flatten().collect()
            }
        })
    }
}
