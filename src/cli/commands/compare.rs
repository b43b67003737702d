//! The second paper's table: each backbone trained on a real data set and on its hybrid, and scored on the same test split.

use super::ablate::summarise;
use super::bars::Bars;
use super::{interrupt, train};
use crate::Error;
use crate::cli::shared::{DeviceArgs, table, usage};
use crate::data::{DataSet, Digest, Reading, Survey};
use crate::inference::Kernels;
use crate::models::Backbone;
use crate::train::series::Series;
use crate::train::{Ending, Request, Settings};
use anyhow::Result;
use serde::Serialize;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const PAPERS_EIGHT: &str =
    "resnet110,resnext50_32x4d,densenet121,pyramidnet110,shufflenet_v2,wide_resnet50_2,efficientnetv2_s,swin_tiny";

#[derive(clap::Args)]
pub struct Args {
    /// A data set with train/ and test/
    real: PathBuf,
    /// What `synth build` made of it, or any data set with the same test/
    hybrid: PathBuf,
    /// The folder for the runs. The same command goes on with what is there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The backbones to train; the default is the paper's eight
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = PAPERS_EIGHT)]
    backbones: Vec<Backbone>,
    /// The runs of each backbone on each data set, with seeds from --seed upwards
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    seeds: u32,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: train::Options,
}

/// On the test split, from 0 to 1, with one for each seed.
#[derive(Default, Serialize)]
struct Accuracies {
    overall_accuracy: Vec<f64>,
    average_accuracy: Vec<f64>,
}

#[derive(Serialize)]
struct Row {
    backbone: Backbone,
    real: Accuracies,
    hybrid: Accuracies,
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let side_by_side = |real: &[f64], hybrid: &[f64]| {
            let gains: Vec<f64> = hybrid.iter().zip(real).map(|(hybrid, real)| hybrid - real).collect();
            [real, hybrid, &gains].map(summarise)
        };
        let overall = side_by_side(&self.real.overall_accuracy, &self.hybrid.overall_accuracy);
        let average = side_by_side(&self.real.average_accuracy, &self.hybrid.average_accuracy);
        [self.backbone.to_string()].into_iter().chain(overall).chain(average).collect()
    }
}

/// The class and the pixels of each test image, in order.
fn test_images(data: &Path, reading: &Reading) -> Result<Vec<(String, Digest)>> {
    let test = DataSet::read(data)?.test.ok_or_else(|| Error::file(data, "has no test folder to score"))?;
    let names = test.names();
    let samples = test.samples((0..names.len()).map(Some).collect(), "the data")?;
    let digests = Survey::of(&samples, reading, "checking test images", &Bars::default())?.digests;
    let mut images: Vec<_> = samples.iter().map(|sample| names[sample.label].clone()).zip(digests).collect();
    images.sort();
    Ok(images)
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let given = train::with_precision(args.options.given()?, device_args)?;
    if given.contains_key("backbone") || given.contains_key("init") {
        return Err(usage("compare takes --backbones, and neither --backbone nor --init"));
    }
    let with_backbone = |backbone: Backbone| toml::Table::from_iter([("backbone".into(), backbone.to_string().into())]);
    let mut reading = Reading::default();
    for &backbone in &args.backbones {
        reading = Settings::resolve(&given.clone().into_iter().chain(with_backbone(backbone)).collect())?.reading();
    }
    let device = device_args.open(device_args.cuda_options(), Kernels::Cudnn)?;
    if test_images(&args.real, &reading)? != test_images(&args.hybrid, &reading)? {
        return Err(Error::file(
            &args.hybrid,
            "has other test images than the real data, so their scores could not be compared",
        )
        .into());
    }
    let folders = ["real", "hybrid"].map(|name| args.out.join(name));
    let open = |data, out| {
        Series::open(Request {
            data,
            data_name: data,
            out,
            given: given.clone(),
            resume: true,
            offline: device_args.offline,
        })
    };
    let both = [open(&args.real, &folders[0])?, open(&args.hybrid, &folders[1])?];

    let stop = interrupt::watch()?;
    let mut rows: Vec<Row> = args
        .backbones
        .iter()
        .map(|&backbone| Row { backbone, real: Accuracies::default(), hybrid: Accuracies::default() })
        .collect();
    // Seed by seed, so that a smaller --seeds can show a whole table early.
    for repeat in 0..args.seeds {
        for Row { backbone, real, hybrid } in &mut rows {
            for (series, accuracies) in both.iter().zip([real, hybrid]) {
                let name = backbone.to_string();
                let Some(scores) =
                    series.scores(&name, with_backbone(*backbone), repeat, &device, stop, &Bars::default())?
                else {
                    return Ok(interrupt::status(Ending::Interrupted, "the same command"));
                };
                let test = scores.get("test");
                accuracies.overall_accuracy.push(test.and_then(|test| test.overall_accuracy).unwrap_or(f64::NAN));
                accuracies.average_accuracy.push(test.and_then(|test| test.average_accuracy).unwrap_or(f64::NAN));
            }
        }
    }
    let titles = ["backbone", "overall, real", "hybrid", "gain", "average, real", "hybrid", "gain"].map(String::from);
    let lines: Vec<Vec<String>> = [titles.into()].into_iter().chain(rows.iter().map(Row::cells)).collect();
    write!(std::io::stdout(), "{}", if args.json { serde_json::to_string(&rows)? + "\n" } else { table(&lines, 1) })?;
    Ok(ExitCode::SUCCESS)
}
