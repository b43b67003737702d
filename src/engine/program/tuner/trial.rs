//! Holds a candidate against its reference on the card, once, and remembers the verdict.

use crate::engine::device::cuda::tiles::Tile;
use crate::engine::device::cuda::{Cuda, TuningCache};
use crate::engine::ops::tiled::{Candidate, Tiled};
use crate::engine::program::Placement;
use crate::engine::program::compile::compile;
use crate::engine::random::Stream;
use crate::engine::tape::{Reference, Tolerance, Values, Verdict, values_of};
use crate::engine::{DType, Device, Error, Result, Tape, Tensor};

const RIGHT: &str = "right";
/// It is noted before the attempt, since a fault or a hang may leave no chance afterwards.
const UNFINISHED: &str = "its check on this card never finished";
const SAMPLES: usize = 256;

/// Whether the candidate may run on this card. If it is unfit, the card's notices say why.
pub(super) fn passes(device: &Device, cuda: &Cuda, candidate: Candidate, dtype: DType) -> Result<bool> {
    let subject = match candidate {
        Candidate::Plain => return Ok(true),
        Candidate::Tile(tile) => format!("the tile {tile}"),
        Candidate::Cudnn(_) => match cuda.cudnn() {
            Ok(cudnn) => format!("{candidate} ({cudnn}, in {dtype})"),
            Err(_) => return Ok(false),
        },
    };
    let Some(cache) = cuda.options.cache.as_deref() else { return Ok(true) };
    let key = trial_prefix(cuda) + &subject;
    if cache.get(&key).as_deref() == Some(RIGHT) {
        return Ok(true);
    }
    if cuda.options.notices.mentions(&subject) {
        return Ok(false);
    }
    // With the lock held, an unfinished check is not one that another process is in the middle of.
    let _lock = cache.lock();
    let verdict = match cache.get(&key) {
        Some(verdict) if verdict == RIGHT => verdict,
        Some(verdict) => format!("{verdict} (remembered; `c2net doctor` tests again)"),
        None => attempt(device, cache, &key, &subject, &candidate.samples(dtype))?,
    };
    if verdict == RIGHT {
        return Ok(true);
    }
    // Whoever edits a kernel wants to run that one.
    if !cuda.options.edited_sources.is_empty() {
        return Err(Error::Device(format!("{subject} is unfit: {verdict}")));
    }
    cuda.options.notices.add(&subject, &format!("was passed over: {verdict}"));
    Ok(false)
}

/// Tests again each tile that the card is remembered to have failed with.
pub fn retry_failed_tiles(device: &Device) -> Result<()> {
    let Some((cuda, cache)) = device.as_cuda().and_then(|cuda| Some((cuda, cuda.options.cache.as_deref()?))) else {
        return Ok(());
    };
    let failed =
        cache.entries().into_iter().filter(|(key, verdict)| key.starts_with(&trial_prefix(cuda)) && verdict != RIGHT);
    for (key, _) in failed {
        cache.put(&key, "");
        if let Some(tile) = Tile::shipped().into_iter().find(|tile| key.ends_with(&tile.to_string())) {
            passes(device, cuda, Candidate::Tile(tile), tile.element.dtype())?;
        }
    }
    Ok(())
}

fn trial_prefix(cuda: &Cuda) -> String {
    format!("{}, trial of ", cuda.identity())
}

fn attempt(device: &Device, cache: &dyn TuningCache, key: &str, subject: &str, samples: &[Tiled]) -> Result<String> {
    // An earlier fault is not this candidate's.
    device.wait()?;
    cache.put(key, UNFINISHED);
    let mut verdict = Verdict::default();
    match samples.iter().try_for_each(|sample| check(device, sample, &mut verdict)) {
        Ok(()) => {
            let text =
                if verdict.passed() { RIGHT.into() } else { format!("it gave a wrong answer: {}", verdict.detail) };
            cache.put(key, &text);
            Ok(text)
        }
        Err(Error::Lost(cause)) => {
            cache.put(key, "it caused a fault on this card");
            Err(Error::Lost(format!("{subject} failed, and the next start will pass it over: {cause}")))
        }
        // These do no harm and may have another cause, so the next start tries again.
        Err(error) => {
            cache.put(key, "");
            if let Error::Device(cause) = error { Ok(format!("it did not launch: {cause}")) } else { Err(error) }
        }
    }
}

fn check(device: &Device, sample: &Tiled, verdict: &mut Verdict) -> Result<()> {
    let mut tape = Tape::new();
    let specs = sample.input_specs();
    let inputs: Vec<Tensor> = specs.iter().map(|spec| tape.input(spec.clone())).collect();
    let outputs = sample.record(&mut tape, &inputs);
    tape.outputs.clone_from(&outputs);
    let mut program = compile(device, vec![tape], Placement::Isolated, None)?;
    let mut values: Vec<Values> = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let contents = sample.domain(index).draw(spec, Stream::new(index as u64));
        program.write_host(inputs[index], &contents)?;
        values.push(values_of(contents));
    }
    program.run()?;
    for (&output, expected) in outputs.iter().zip(sample.reference(&values)) {
        let found = program.read_host(output)?;
        let tolerance = Tolerance::of(sample, found.spec().dtype);
        verdict
            .compare(&found, &expected, tolerance, SAMPLES, &|index| format!("element {index} of {}", sample.problem));
    }
    Ok(())
}
