use crate::cli::commands::bars::Bars;
use crate::cli::commands::interrupt;
use crate::cli::shared::{DeviceArgs, say, table};
use crate::inference::Kernels;
use crate::report::Scores;
use crate::train::ablation::{EXPERIMENTS, Experiment};
use crate::train::series::Series;
use crate::train::{Ending, Request};
use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of class folders, or of train/, val/ and test/ folders of those
    data: PathBuf,
    /// The folder for the runs. The same command goes on with what is there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The runs of each variant, with seeds from --seed upwards
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    seeds: u32,
    /// Of the paper
    #[arg(long, value_delimiter = ',', default_value = "1,3,4,5", value_parser = PossibleValuesParser::new(["1", "3", "4", "5"]).try_map(|table| table.parse::<u8>()))]
    tables: Vec<u8>,
    /// Only these variants
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "tables", value_parser = PossibleValuesParser::new(EXPERIMENTS.map(|variant| variant.name)))]
    only: Vec<String>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// A CSV file with rows of `folder,display name`
    #[arg(long, value_name = "FILE")]
    class_names: Option<PathBuf>,
    #[command(flatten)]
    options: crate::cli::commands::train::Options,
}

/// Accuracies are from 0 to 1, with one for each seed.
#[derive(Serialize)]
struct Row {
    variant: &'static str,
    tables: &'static [u8],
    split: String,
    overall_accuracy: Vec<f64>,
    average_accuracy: Vec<f64>,
    published_overall_accuracy: f64,
    published_average_accuracy: f64,
}

fn rows(variant: &Experiment, runs: &[BTreeMap<String, Scores>], split: &str) -> Option<Row> {
    let by_seed =
        |pick: fn(&Scores) -> Option<f64>| runs.iter().map(|run| run.get(split).and_then(pick)).collect::<Option<_>>();
    Some(Row {
        variant: variant.name,
        tables: variant.tables,
        split: split.into(),
        overall_accuracy: by_seed(|scores| scores.overall_accuracy)?,
        average_accuracy: by_seed(|scores| scores.average_accuracy)?,
        published_overall_accuracy: variant.published[0] / 100.0,
        published_average_accuracy: variant.published[1] / 100.0,
    })
}

/// The mean in percent, with the sample's deviation.
pub fn summarise(shares: &[f64]) -> String {
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    let squares: f64 = shares.iter().map(|share| (share - mean).powi(2)).sum();
    let deviation =
        (shares.len() > 1).then(|| format!(" ± {:.2}", 100.0 * (squares / (shares.len() - 1) as f64).sqrt()));
    format!("{:.2}{}", 100.0 * mean, deviation.unwrap_or_default())
}

fn as_table(rows: &[Row]) -> String {
    let mut lines = vec![
        ["split", "variant", "tables", "seeds", "overall", "average", "paper's overall", "paper's average"]
            .map(String::from)
            .into(),
    ];
    for row in rows {
        let tables = row.tables.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
        let mut line = vec![row.split.clone(), row.variant.into(), tables, row.overall_accuracy.len().to_string()];
        line.extend(
            [
                &row.overall_accuracy[..],
                &row.average_accuracy,
                &[row.published_overall_accuracy],
                &[row.published_average_accuracy],
            ]
            .map(summarise),
        );
        lines.push(line);
    }
    table(&lines, 3)
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let given = crate::cli::commands::train::with_precision(
        super::train::with_class_names(args.options.given()?, args.class_names.as_deref()),
        device_args,
    )?;
    let ablation = Series::open(Request {
        data_name: &args.data,
        data: &args.data,
        out: &args.out,
        given,
        resume: true,
        offline: device_args.offline,
    })?;
    let wanted = |variant: &&Experiment| match &args.only[..] {
        [] => variant.tables.iter().any(|table| args.tables.contains(table)),
        names => names.iter().any(|name| name == variant.name),
    };
    let mut variants: Vec<_> = EXPERIMENTS.iter().filter(wanted).map(|variant| (variant, Vec::new())).collect();
    let device = device_args.open(device_args.cuda_options(), Kernels::Cudnn)?;
    let stop = interrupt::watch()?;
    // Seed by seed, so that a smaller --seeds can show a whole table early.
    for repeat in 0..args.seeds {
        for (variant, runs) in &mut variants {
            let Some(scores) =
                ablation.scores(variant.name, variant.settings(), repeat, &device, stop, &Bars::default())?
            else {
                return Ok(interrupt::status(Ending::Interrupted, "the same command"));
            };
            runs.push(scores);
        }
    }
    let of_split = |split| variants.iter().filter_map(move |(variant, runs)| rows(variant, runs, split));
    let rows: Vec<Row> = of_split("validation").chain(of_split("test")).collect();
    say("the paper's figures are for ResNet-50 at 224 after 200 epochs, on the test split of FGSC-23");
    write!(std::io::stdout(), "{}", if args.json { serde_json::to_string(&rows)? + "\n" } else { as_table(&rows) })?;
    Ok(ExitCode::SUCCESS)
}
