//! The three formats of results.

use anyhow::Result;
use c2net::files::csv_text;
use serde::Serialize;
use serde_json::Value;
use std::io::Write;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

/// A nested key becomes `outer.inner`, and a list stays JSON.
fn flatten(name: &str, value: &Value, cells: &mut Vec<(String, String)>) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                flatten(format!("{name}.{key}").trim_start_matches('.'), value, cells);
            }
        }
        Value::Null => cells.push((name.into(), String::new())),
        Value::String(text) => cells.push((name.into(), csv_text(text).into())),
        other => cells.push((name.into(), other.to_string())),
    }
}

fn csv(rows: &[impl Serialize]) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    for (index, row) in rows.iter().enumerate() {
        let mut cells = Vec::new();
        flatten("", &serde_json::to_value(row)?, &mut cells);
        if index == 0 {
            csv.write_record(cells.iter().map(|cell| &cell.0))?;
        }
        csv.write_record(cells.iter().map(|cell| &cell.1))?;
    }
    Ok(csv.into_inner()?)
}

impl Format {
    /// Prints `whole` as JSON, `rows` as CSV, or the table.
    pub fn print(self, whole: &impl Serialize, rows: &[impl Serialize], table: impl FnOnce() -> String) -> Result<()> {
        let bytes = match self {
            Self::Table => table().into_bytes(),
            Self::Json => (serde_json::to_string_pretty(whole)? + "\n").into_bytes(),
            Self::Csv => csv(rows)?,
        };
        Ok(std::io::stdout().write_all(&bytes)?)
    }
}

/// Two things' fields, side by side.
#[derive(Serialize)]
pub struct Both<A, B> {
    #[serde(flatten)]
    pub first: A,
    #[serde(flatten)]
    pub second: B,
}

pub fn cells(titles: &[&str]) -> Vec<String> {
    titles.iter().map(ToString::to_string).collect()
}

pub fn whole_percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
