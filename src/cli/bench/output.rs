//! The three formats of results.

use crate::files::csv_text;
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::io::Write;

/// How results are printed.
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

/// Drops the columns that have a title and nothing else.
pub fn without_empty_columns(mut rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    for column in (0..rows[0].len()).rev() {
        if rows[1..].iter().all(|row| row[column].is_empty()) {
            rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
    rows
}

/// Shortens the longest of the first `text_columns`, from the middle of its cells, until the table fits `width`.
pub fn fitted(mut rows: Vec<Vec<String>>, text_columns: usize, width: usize) -> Vec<Vec<String>> {
    let longest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut widths: Vec<usize> = (0..rows[0].len()).map(longest).collect();
    let gaps = 2 * (widths.len() - 1);
    for _ in width..widths.iter().sum::<usize>() + gaps {
        widths[..text_columns].iter_mut().max().into_iter().for_each(|widest| *widest -= 1);
    }
    for (cell, &room) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&widths)) {
        let characters: Vec<char> = cell.chars().collect();
        if characters.len() > room {
            let end = &characters[characters.len() - (room - 1) / 2..];
            *cell = characters[..room / 2].iter().chain(&['…']).chain(end).collect();
        }
    }
    rows
}
