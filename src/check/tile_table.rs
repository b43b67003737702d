//! The cases of our own convolutions on CUDA: every tile that is built in, and what stands in for a tile.

use super::{Case, Recording};
use crate::engine::DType::{Bf16, F16, F32, U8};
use crate::engine::device::cuda::Limits;
use crate::engine::device::cuda::tiles::Tile;
use crate::engine::ops::conv::Finishing;
use crate::engine::ops::conv::quantized::Quantization;
use crate::engine::ops::tiled::{Candidate, Tiled};
use crate::engine::{Result, Spec, Tensor};

/// Enough to meet every row and column of a tile many times.
const SAMPLES: usize = 4096;

/// Those that such a card can run.
pub fn tile_cases(limits: Limits) -> Vec<Case> {
    let tiles = Tile::shipped().into_iter().filter(|&tile| limits.can_run(tile));
    let mut candidates: Vec<_> = tiles.map(|tile| (Candidate::Tile(tile), tile.element.dtype())).collect();
    for dtype in [F16, Bf16] {
        let others = [Candidate::Plain, Candidate::Cudnn(Finishing::Fused), Candidate::Cudnn(Finishing::Apart)];
        candidates.extend(others.map(|candidate| (candidate, dtype)));
    }
    candidates.push((Candidate::Plain, U8));
    let case =
        |sample: Tiled| Case { samples: SAMPLES, ..Case::new(format!("{sample:?}"), move |r| record(r, sample)) };
    candidates.into_iter().flat_map(|(candidate, dtype)| candidate.samples(dtype)).map(case).collect()
}

/// As in a model, the weights are states and another kernel makes the activations, so the tile starts early.
fn record(r: &mut Recording, sample: Tiled) -> Result<Vec<Tensor>> {
    let input = |Spec { dtype, shape }: &Spec| {
        if *dtype == F32 {
            return r.state(shape);
        }
        let source = r.input(F32, shape);
        match dtype {
            U8 => Ok(r.tape.quantize(source, Quantization { scale: 1.0 / 128.0, signed: true })?.tensor),
            _ => r.tape.cast(source, *dtype),
        }
    };
    let inputs = sample.input_specs().iter().map(input).collect::<Result<Vec<_>>>()?;
    Ok(sample.record(&mut r.tape, &inputs))
}
