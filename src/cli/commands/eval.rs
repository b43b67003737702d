use super::scenes::{Chips, Cutting, LabelArgs};
use crate::cli::commands::bars::Bars;
use crate::cli::shared::{DeviceArgs, say, table};
use crate::data::{DataSet, Sample, SampleReader, TrainingRecord};
use crate::files::{path_text, read_lossily};
use crate::inference::{Runner, RunnerOptions};
use crate::models::{Branch, Classifier, Precision};
use crate::report::{Findings, Report, Scores, percent};
use anyhow::Result;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// A folder of class folders. Of a data set with splits, test/ is scored, or else val/. With --boxes, scenes
    data: PathBuf,
    /// Average over each image's eight flips and quarter turns
    #[arg(long)]
    tta: bool,
    /// Score the images that the model learnt from too
    #[arg(long)]
    include_training_images: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write an HTML report
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Also write each image's true and predicted class
    #[arg(long, value_name = "FILE.csv")]
    predictions: Option<PathBuf>,
    /// Which of the model's classifiers to score
    #[arg(long, default_value = "main")]
    branch: Branch,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    reading: crate::Reading,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    if let Some(report) =
        args.report.as_ref().filter(|path| !path.extension().is_some_and(|ending| ending == "html" || ending == "htm"))
    {
        return Err(crate::Error::Setting(format!("--report {} must end in .html", report.display())).into());
    }
    if let Some(path) = args.predictions.as_ref().filter(|path| path.exists())
        && !Findings::are_predictions(&read_lossily(path, 1024)?.0)
    {
        return Err(
            crate::Error::file(path, "exists, and does not hold earlier predictions; choose another file").into()
        );
    }
    let model =
        Classifier::open(&args.model, &device_args.open(device_args.cuda_options(), device_args.inference_kernels())?)?;
    let Some(scenes) = args.labels.read(std::slice::from_ref(&args.data))? else {
        args.labels.require_unused()?;
        return score(args, device_args, &model, &args.data, None);
    };
    let cutting = Cutting {
        readings: model.architecture().readings(args.reading)?,
        margin: args.labels.margin.unwrap_or(model.architecture().margin),
        is_for_scoring: true,
        skips_training_split: !args.looks_for_duplicates(),
    };
    scenes.with_chips(cutting, |root, chips| score(args, device_args, &model, root, Some(chips)))
}

impl Args {
    fn looks_for_duplicates(&self) -> bool {
        self.report.is_some() || self.predictions.is_some()
    }
}

/// `root` is the data set, which holds `chips` if it was cut from scenes.
fn score(
    args: &Args,
    device_args: &DeviceArgs,
    model: &Classifier,
    root: &Path,
    chips: Option<Chips>,
) -> Result<ExitCode> {
    let DataSet { mut train, validation, test, is_split, .. } = DataSet::read(root)?;
    let split = test.or(validation).or(train.take_if(|_| !is_split));
    let split = split.ok_or_else(|| crate::Error::file(root, "has no test or val folder; name the folder to score"))?;
    let name = match split.folder.strip_prefix(root) {
        Ok(part) if chips.is_some() && is_split => format!("{}, {}", args.data.display(), part.display()),
        _ if chips.is_some() => args.data.display().to_string(),
        _ => split.folder.display().to_string(),
    };
    let samples = model.architecture().samples(&split)?;
    let bars = Bars::default();
    let record = model.training_images.clone().map(|digests| TrainingRecord {
        digests: digests.into(),
        readings: model.architecture().remembered(),
        is_skipped: !args.include_training_images,
    });
    if record.is_none() {
        say("the model has no record of its training images, so they cannot be left out");
    }
    let options = RunnerOptions {
        precision: device_args.precision()?,
        tta: args.tta,
        branch: args.branch,
        details: args.report.is_some(),
        ..RunnerOptions::for_device(model.device())
    };
    say(&format!("scoring {name} in {}", Precision::from(options.precision.for_model(model)?)));
    let reader = SampleReader { readings: model.architecture().readings(args.reading)?, record };
    let mut runner = Runner::new(model, options)?;
    let mut findings = Findings::gather(model, &mut runner, reader, &samples, root, &bars)?;
    findings.origins = chips.map(|chips| chips.origins).unwrap_or_default();
    let scores = &findings.scores;
    if scores.images == 0 {
        let cause = "holds only images that the model learnt from; score others, or add --include-training-images";
        return Err(crate::Error::file(&split.folder, cause).into());
    }
    if args.json && (scores.training_images_left_out > 0 || scores.training_images_scored > Some(0)) {
        say(&scores.summary());
    }

    let text = if args.json { serde_json::to_string(scores)? } else { class_table(scores) + "\n" + &scores.summary() };
    let printed = writeln!(std::io::stdout(), "{text}");
    if args.looks_for_duplicates() {
        let images = train.into_iter().flat_map(|train| train.classes).flat_map(|(_, images)| images);
        findings.look_for_duplicates(&images.map(|path| Sample { path, label: 0 }).collect::<Vec<_>>(), &bars);
    }
    if let Some(path) = &args.predictions {
        findings.write_predictions(path)?;
    }
    if let Some(path) = &args.report {
        let data = &path_text(&args.data);
        Report { model: model.architecture(), data, history: None, splits: vec![(name, findings)] }.write(path)?;
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn class_table(scores: &Scores) -> String {
    let mut rows = vec![["class", "images", "recall", "precision"].map(String::from).into()];
    for class in &scores.classes {
        rows.push(vec![
            class.label.clone(),
            class.support.to_string(),
            percent(class.recall),
            percent(class.precision),
        ]);
    }
    table(&rows, 1)
}
