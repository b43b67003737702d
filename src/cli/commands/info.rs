use crate::cli::shared::{DeviceArgs, table};
use crate::models::{Classifier, TensorFile};
use anyhow::Result;
use serde_json::{Value, json};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, device_args: &DeviceArgs) -> Result<ExitCode> {
    let file = TensorFile::open(&args.model)?;
    let model = Classifier::of(&file, &device_args.cpu(1)?)?;
    let architecture = model.architecture();
    let parameters: usize = model.parameters().trainable().map(|parameter| parameter.state.spec().elements()).sum();
    let facts = json!({
        "hash": file.hash()?,
        "backbone": architecture.backbone,
        "head": architecture.head,
        "size": architecture.size,
        "weights": if model.is_int8() { "int8" } else { "float" },
        "parameters": parameters,
        "embedding_length": model.embedding_length(),
        "margin": architecture.margin,
        "bands": architecture.reading.bands,
        "range": architecture.reading.range,
        "nodata": architecture.reading.nodata,
        "temperature": architecture.calibration.map(|calibration| calibration.temperature),
        "novelty_threshold": architecture.calibration.map(|calibration| calibration.novelty_threshold),
        "training_images": model.training_images.as_ref().map(|record| record.iter().count()),
        "labels": architecture.labels(),
        "classes": architecture.classes,
    });
    if args.json {
        writeln!(std::io::stdout(), "{facts}")?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut rows = Vec::new();
    for (name, value) in
        facts.as_object().into_iter().flatten().filter(|(name, _)| !["labels", "classes"].contains(&name.as_str()))
    {
        let text = match value {
            Value::Null => "-".into(),
            Value::String(text) => text.clone(),
            Value::Number(number) if number.is_f64() => format!("{}", number.as_f64().unwrap_or_default() as f32),
            other => other.to_string(),
        };
        rows.push(vec![name.replace('_', " "), text]);
    }
    for (index, (label, folder)) in architecture.labels().iter().zip(&architecture.classes).enumerate() {
        rows.push(vec![
            format!("class {index}"),
            if label == folder { label.clone() } else { format!("{label} (folder {folder})") },
        ]);
    }
    write!(std::io::stdout(), "{}", table(&rows, 2))?;
    Ok(ExitCode::SUCCESS)
}
