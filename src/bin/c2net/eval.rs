use crate::bars::Bars;
use crate::shared::{DeviceArgs, say, table};
use anyhow::Result;
use c2net::data::{DataSet, Sample, SampleReader, TrainingRecord};
use c2net::inference::{Runner, RunnerOptions};
use c2net::models::{Branch, Classifier, Precision};
use c2net::report::{Findings, Report, Scores, percent};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// A folder of class folders. Of a data set with splits, test/ is scored, or else val/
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
    /// Which of the model's classifiers to score
    #[arg(long, default_value = "main")]
    branch: Branch,
    #[command(flatten)]
    reading: c2net::Reading,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    if let Some(report) =
        args.report.as_ref().filter(|path| !path.extension().is_some_and(|ending| ending == "html" || ending == "htm"))
    {
        return Err(c2net::Error::Setting(format!("--report {} must end in .html", report.display())).into());
    }
    let DataSet { mut train, validation, test, is_split, .. } = DataSet::read(&args.data)?;
    let split = test.or(validation).or(train.take_if(|_| !is_split));
    let split =
        split.ok_or_else(|| c2net::Error::file(&args.data, "has no test or val folder; name the folder to score"))?;
    let model =
        Classifier::open(&args.model, &device_args.open(device_args.cuda_options(), device_args.inference_kernels())?)?;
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
    say(&format!("scoring {} in {}", split.folder.display(), Precision::from(options.precision.for_model(&model)?)));
    let reader = SampleReader { readings: model.architecture().readings(args.reading)?, record };
    let mut runner = Runner::new(&model, options)?;
    let mut findings = Findings::gather(&model, &mut runner, reader, &samples, &args.data, &bars)?;
    let scores = &findings.scores;
    if scores.images == 0 {
        let cause = "holds only images that the model learnt from; score others, or add --include-training-images";
        return Err(c2net::Error::file(&split.folder, cause).into());
    }
    if args.json && (scores.training_images_left_out > 0 || scores.training_images_scored > Some(0)) {
        say(&scores.summary());
    }

    let text = if args.json { serde_json::to_string(scores)? } else { class_table(scores) + "\n" + &scores.summary() };
    let printed = writeln!(std::io::stdout(), "{text}");
    if let Some(path) = &args.report {
        let images = train.into_iter().flat_map(|train| train.classes).flat_map(|(_, images)| images);
        findings.look_for_duplicates(&images.map(|path| Sample { path, label: 0 }).collect::<Vec<_>>(), &bars);
        Report {
            model: model.architecture(),
            history: None,
            splits: vec![(split.folder.display().to_string(), findings)],
        }
        .write(path)?;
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
