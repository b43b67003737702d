use crate::Error;
use crate::cli::commands::bars::Bars;
use crate::cli::shared::{DeviceArgs, say, table, usage};
use crate::data::{DataSet, Reading, Sample, SampleReader, read_chip};
use crate::engine::random::Stream;
use crate::inference::{Kernels, Runner, RunnerOptions, calibrate};
use crate::models::{Classifier, Precision};
use crate::progress::{Progress, Unit};
use crate::report::{Scores, percent};
use anyhow::Result;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// The data set: train/ calibrates, and test/ is scored, or else val/, or else the training images
    data: PathBuf,
    /// The int8 model, which must not exist yet
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// The most training images to calibrate on
    #[arg(long, value_name = "N", default_value = "256", value_parser = clap::value_parser!(u32).range(1..))]
    images: u32,
    #[command(flatten)]
    reading: Reading,
}

/// Up to `count` of them, taking from each class in turn so that the rare ones are seen.
fn spread_over_classes(mut samples: Vec<Sample>, classes: usize, count: usize) -> Vec<Sample> {
    Stream::new(0).shuffle(&mut samples);
    let mut taken = vec![0; classes];
    let turn = |sample: Sample| {
        taken[sample.label] += 1;
        (taken[sample.label], sample)
    };
    let mut turns: Vec<(usize, Sample)> = samples.into_iter().map(turn).collect();
    turns.sort_by_key(|&(turn, _)| turn);
    turns.into_iter().take(count).map(|(_, sample)| sample).collect()
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    if !matches!(device_args.precision()?, Precision::Auto | Precision::Int8) {
        return Err(usage("quantize makes int8, and takes no other --precision"));
    }
    if args.out.symlink_metadata().is_ok() {
        return Err(Error::file(&args.out, "already exists; choose another --out").into());
    }
    if args.out.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        return Err(Error::file(&args.out, "is in a folder that does not exist").into());
    }
    let data = DataSet::read(&args.data)?;
    let bars = Bars::default();
    let train = data.train.ok_or_else(|| Error::file(&args.data, "has no train folder to calibrate on"))?;
    let scored = data.test.as_ref().or(data.validation.as_ref()).unwrap_or(&train);
    let model = Classifier::load(&args.model, &device_args.open(device_args.cuda_options(), Kernels::Cudnn)?)?;
    if model.is_int8() {
        return Err(Error::file(&args.model, "is already int8").into());
    }
    model.require_int8_form().map_err(|cause| Error::file(&args.model, cause))?;
    let architecture = model.architecture().clone();
    let classes = &architecture.classes;
    let samples = architecture.samples(scored)?;

    let readings = architecture.readings(args.reading)?;
    let is_training_split = std::ptr::eq(scored, &train);
    let learnt = model.learnt_from(&samples, &bars).unwrap_or_else(|| vec![is_training_split; samples.len()]);
    let predict = |model: &Classifier, precision: Precision| {
        let mut runner = Runner::new(model, RunnerOptions { precision, ..RunnerOptions::for_device(model.device()) })?;
        runner.predict(&samples, &SampleReader::new(readings.clone()), &format!("scoring in {precision}"), &bars)
    };

    let chosen = spread_over_classes(architecture.samples(&train)?, classes.len(), args.images as usize);
    bars.begin("calibrating", Unit::Images, 0, chosen.len() as u64);
    let read = |sample: &Sample| {
        let mut chip = vec![0; 3 * architecture.size * architecture.size];
        bars.advance(1);
        read_chip(&sample.path, architecture.size, &readings, &mut chip).map(|()| chip)
    };
    let scales = calibrate(&model, chosen.iter().map(read));
    bars.end();
    let scales = scales?;
    let before = predict(&model, Precision::F32)?;
    let model = Classifier::load(&args.model, model.device())?.quantized(scales)?;
    let after = predict(&model, Precision::Int8)?;
    model.save(&args.out)?;
    say(&format!(
        "calibrated on {} images of {}, and wrote {}",
        chosen.len(),
        train.folder.display(),
        args.out.display()
    ));

    let mut rows = vec![["precision", "overall accuracy", "average accuracy"].map(String::from).into()];
    for (name, predictions) in [("f32", &before), ("int8", &after)] {
        let scores = Scores::of_unseen(&architecture, &samples, predictions, &learnt);
        rows.push(vec![name.into(), percent(scores.overall_accuracy), percent(scores.average_accuracy)]);
    }
    if let count @ 1.. = learnt.iter().filter(|&&learnt| learnt).count() {
        say(&format!("the accuracies leave out {count} training images"));
    }
    let changed = before.iter().zip(&after).filter(|(before, after)| before != after).count();
    writeln!(
        std::io::stdout(),
        "{}\n{changed} of the {} answers on {} changed",
        table(&rows, 1),
        samples.len(),
        scored.folder.display()
    )?;
    Ok(ExitCode::SUCCESS)
}
