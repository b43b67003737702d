//! The formats of `predict`. Each line goes out as soon as it is known.

use crate::shared::say;
use c2net::classifier::ranked;
use c2net::files::csv_text;
use c2net::models::Architecture;
use serde::Serialize;
use std::io::{Result, Write, stdout};
use std::path::Path;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Jsonl,
    Csv,
}

#[derive(Clone, Serialize)]
struct Guess<'a> {
    label: &'a str,
    /// The folder's name, where the label is a display name.
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<&'a str>,
    probability: f32,
}

#[derive(Serialize)]
struct Answer<'a> {
    path: &'a str,
    #[serde(flatten)]
    best: Guess<'a>,
    top: Vec<Guess<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logits: Option<&'a [f32]>,
}

pub struct Printer<'a> {
    format: Format,
    model: &'a Architecture,
    top_k: usize,
    with_logits: bool,
}

fn csv_line(cells: &[String]) -> Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(cells)?;
    csv.flush()?;
    stdout().write_all(csv.get_ref())
}

/// Keeps a name from breaking a line or driving the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

impl<'a> Printer<'a> {
    /// Prints the header, if the format has one.
    pub fn new(format: Format, model: &'a Architecture, top_k: usize, with_logits: bool) -> Result<Self> {
        let printer = Self { format, model, top_k: top_k.min(model.classes.len()), with_logits };
        match format {
            Format::Table => printer.table_line("label", "probability", "path", "")?,
            Format::Csv => csv_line(&printer.csv_header())?,
            Format::Jsonl => {}
        }
        Ok(printer)
    }

    fn table_line(&self, label: &str, probability: &str, path: &str, more: &str) -> Result<()> {
        let width = self.model.labels().iter().map(|label| label.chars().count()).fold(5, usize::max);
        writeln!(stdout(), "{}", printable(&format!("{label:<width$}  {probability:>11}  {path}{more}")))
    }

    fn csv_header(&self) -> Vec<String> {
        let mut header: Vec<String> = ["path", "label", "probability"].map(String::from).into();
        header.extend(self.model.class_names.is_some().then(|| "folder".into()));
        header.extend((2..=self.top_k).flat_map(|rank| [format!("label_{rank}"), format!("probability_{rank}")]));
        header.extend(self.model.classes.iter().filter(|_| self.with_logits).map(|class| format!("logit_{class}")));
        header.push("error".into());
        header
    }

    pub fn answer(&mut self, path: &Path, logits: &[f32]) -> Result<()> {
        let guess = |(class, probability): (usize, f32)| {
            let folder = self.model.class_names.is_some().then_some(self.model.classes[class].as_str());
            Guess { label: &self.model.labels()[class], folder, probability }
        };
        let top: Vec<Guess<'_>> = ranked(logits).into_iter().take(self.top_k).map(guess).collect();
        let (path, best, logits) = (&*path.to_string_lossy(), top[0].clone(), self.with_logits.then_some(logits));
        match self.format {
            Format::Jsonl => writeln!(stdout(), "{}", serde_json::to_string(&Answer { path, best, top, logits })?),
            Format::Table => {
                let others: Vec<String> =
                    top[1..].iter().map(|guess| format!("{} {:.4}", guess.label, guess.probability)).collect();
                let others = if others.is_empty() { String::new() } else { format!("  (then {})", others.join(", ")) };
                let logits = logits.map(|logits| format!("  logits {logits:?}")).unwrap_or_default();
                self.table_line(best.label, &format!("{:.4}", best.probability), path, &(others + &logits))
            }
            Format::Csv => {
                let cells = |guess: &Guess<'_>| [csv_text(guess.label).into_owned(), guess.probability.to_string()];
                let mut line = vec![csv_text(path).into_owned()];
                line.extend(cells(&best));
                line.extend(best.folder.map(|folder| csv_text(folder).into_owned()));
                line.extend(top[1..].iter().flat_map(cells));
                line.extend(logits.into_iter().flatten().map(f32::to_string));
                line.push(String::new());
                csv_line(&line)
            }
        }
    }

    pub fn failure(&mut self, path: &Path, cause: &str) -> Result<()> {
        let path = path.to_string_lossy();
        say(&printable(&format!("error: {path}: {cause}")));
        match self.format {
            Format::Jsonl => writeln!(stdout(), "{}", serde_json::json!({ "path": path, "error": cause })),
            Format::Table => self.table_line("-", "-", &path, &format!("  (error: {cause})")),
            Format::Csv => {
                let mut line = vec![csv_text(&path).into_owned()];
                line.resize(self.csv_header().len() - 1, String::new());
                line.push(csv_text(cause).into_owned());
                csv_line(&line)
            }
        }
    }
}
