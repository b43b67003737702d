use super::bars::Bars;
use crate::Error;
use crate::cli::shared::{DeviceArgs, say};
use crate::data::{ChipSet, DataSet, Reading, Sample, SampleReader, Survey, read_class_names};
use crate::inference::{Runner, RunnerOptions};
use crate::models::{Classifier, NewClass};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// A folder with a sub-folder of chips for each new class. Of a data set with splits, train/ is used
    data: PathBuf,
    /// The new model, which must not exist
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// A CSV file with rows of `folder,display name` for the new classes
    #[arg(long, value_name = "FILE")]
    class_names: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    if args.out.symlink_metadata().is_ok() {
        return Err(Error::file(&args.out, "exists already; choose another --out").into());
    }
    let mut folders = DataSet::read(&args.data)?.train.ok_or_else(|| Error::file(&args.data, "has no train folder"))?;
    let device = device_args.open(device_args.cuda_options(), device_args.inference_kernels())?;
    let model = Classifier::load(&args.model, &device)?;
    let architecture = model.architecture();
    let mut known = architecture.find_classes(&folders.names()).into_iter();
    let (old, new): (Vec<_>, Vec<_>) = folders.classes.into_iter().partition(|_| known.next().flatten().is_some());
    folders.classes = new;
    if let Some((name, _)) = folders.classes.iter().find(|(_, images)| images.is_empty()) {
        return Err(Error::file(&folders.folder.join(name), "holds no images; a new class needs some").into());
    } else if folders.classes.is_empty() {
        return Err(Error::file(
            &folders.folder,
            "holds only classes that the model has; to improve those, use train --init",
        )
        .into());
    } else if !old.is_empty() {
        say(&format!("the model has {} of these classes already, and they stay as they are", old.len()));
    }
    let names = folders.names();
    let display_names = match &args.class_names {
        Some(path) => Some(read_class_names(path, &names)?),
        None => ChipSet::of(&args.data)?.and_then(|set| set.class_names(&names)),
    };
    let new_class = |(index, folder): (usize, &String)| NewClass {
        folder: folder.clone(),
        display_name: display_names.as_ref().map(|names| names[index].clone()),
        embeddings: Vec::new(),
    };
    let mut classes: Vec<NewClass> = names.iter().enumerate().map(new_class).collect();

    let bars = Bars::default();
    let samples: Vec<Sample> = folders.samples((0..names.len()).map(Some).collect(), "the data")?;
    let reader = SampleReader::new(architecture.readings(args.reading)?);
    let digests = Survey::of(&samples, &reader.readings, "checking images", &bars)?.digests;
    let options =
        RunnerOptions { precision: device_args.precision()?, details: true, ..RunnerOptions::for_device(&device) };
    let mut labels = samples.iter().map(|sample| sample.label);
    Runner::new(&model, options)?.run_samples(&samples, &reader, "embedding", &bars, |outputs| {
        labels.next().into_iter().for_each(|label| classes[label].embeddings.push(outputs.embedding.to_vec()));
    })?;

    let mut extended = model.extended(&classes)?;
    // A model with no record keeps none, since one of these chips alone would pass for the whole.
    extended.training_images = extended.training_images.map(|record| record.iter().chain(digests).collect());
    extended.save(&args.out)?;
    say(&format!("added {} from {} chips, and wrote {}", names.join(", "), samples.len(), args.out.display()));
    Ok(ExitCode::SUCCESS)
}
