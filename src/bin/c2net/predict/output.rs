//! The formats of `predict`. A batch's lines go out together, as soon as they and those before them are known.

use super::chips::Item;
use crate::shared::say;
use c2net::data::{BoxRow, Boxes, Region};
use c2net::files::{csv_text, path_text, printable};
use c2net::inference::Prediction;
use c2net::models::Architecture;
use serde::Serialize;
use serde_json::json;
use std::collections::HashMap;
use std::io::{BufWriter, Result, Stdout, Write, stdout};
use std::path::PathBuf;

/// A column of the boxes file that would take one of these names gets `input_` before it.
const OWN_NAMES: [&str; 15] = [
    "label",
    "folder",
    "probability",
    "top",
    "logits",
    "error",
    "novelty",
    "novel",
    "explain",
    "box",
    "x",
    "y",
    "width",
    "height",
    "path",
];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Jsonl,
    Csv,
    Geojson,
}

/// What the model made of one item.
pub struct Outcome {
    pub logits: Vec<f32>,
    pub probabilities: Vec<f32>,
    pub prediction: Prediction,
    pub explanations: Vec<PathBuf>,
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
    #[serde(flatten)]
    best: Guess<'a>,
    top: Vec<Guess<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logits: Option<&'a [f32]>,
    novelty: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    novel: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    explain: Vec<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    path: &'a str,
    #[serde(flatten)]
    answer: Option<Answer<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(rename = "box", skip_serializing_if = "Option::is_none")]
    region: Option<Region>,
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

/// Prints items in their turns, whatever order they come in.
pub struct Printer<'a> {
    format: Format,
    model: &'a Architecture,
    top_k: usize,
    with_logits: bool,
    boxes: Option<&'a Boxes>,
    other_columns: Vec<String>,
    /// A system call for each line would take as long as a card does for its image.
    out: BufWriter<Stdout>,
    lines: usize,
    /// By their turns, which have not come yet.
    waiting: HashMap<usize, (Item, Option<Outcome>)>,
}

fn csv_line(out: &mut impl Write, cells: &[String]) -> Result<()> {
    let mut csv = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    csv.write_record(cells)?;
    csv.flush()?;
    out.write_all(csv.get_ref())
}

impl<'a> Printer<'a> {
    /// Prints the header, if the format has one.
    pub fn new(
        format: Format,
        model: &'a Architecture,
        top_k: usize,
        with_logits: bool,
        boxes: Option<&'a Boxes>,
    ) -> Result<Self> {
        let given = boxes.map_or(&[][..], |boxes| &boxes.other_columns);
        let free_name = |title: &String| {
            let is_own = OWN_NAMES.contains(&&*title.to_lowercase())
                || ["label_", "probability_", "logit_"].iter().any(|start| title.starts_with(start));
            let mut renamed = std::iter::successors(Some(title.clone()), |name| Some(format!("input_{name}"))).skip(1);
            renamed.find(|name| !given.contains(name)).filter(|_| is_own).unwrap_or(title.clone())
        };
        let top_k = top_k.min(model.classes.len());
        let other_columns = given.iter().map(free_name).collect();
        let mut printer = Self {
            format,
            model,
            top_k,
            with_logits,
            boxes,
            other_columns,
            out: BufWriter::with_capacity(64 << 10, stdout()),
            lines: 0,
            waiting: HashMap::new(),
        };
        match format {
            Format::Table => printer.table_line("label", "probability", "path", "")?,
            Format::Csv => {
                let titles = [printer.answer_titles(), printer.closing_titles()].concat();
                csv_line(&mut printer.out, &titles)?;
            }
            Format::Geojson => write!(printer.out, r#"{{"type":"FeatureCollection","features":["#)?,
            Format::Jsonl => {}
        }
        printer.flush()?;
        Ok(printer)
    }

    /// Sends out the lines so far.
    pub fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }

    /// `system` names the coordinates of the features.
    pub fn finish(mut self, system: Option<String>) -> Result<()> {
        if self.format != Format::Geojson {
            return Ok(());
        }
        let crs = system.map(|name| format!(r#","crs":{}"#, json!({"type": "name", "properties": {"name": name}})));
        writeln!(self.out, "\n]{}}}", crs.unwrap_or_default())?;
        self.flush()
    }

    fn answer<'b>(&self, Outcome { logits, probabilities, prediction, explanations }: &'b Outcome) -> Answer<'b>
    where
        'a: 'b,
    {
        let mut classes: Vec<usize> = (0..logits.len()).collect();
        classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let guess = |&class: &usize| {
            let folder = self.model.class_names.is_some().then_some(self.model.classes[class].as_str());
            Guess { label: &self.model.labels()[class], folder, probability: probabilities[class] }
        };
        Answer {
            best: guess(&classes[0]),
            top: classes[..self.top_k].iter().map(guess).collect(),
            logits: self.with_logits.then_some(&logits[..]),
            novelty: prediction.novelty,
            novel: prediction.is_novel,
            explain: explanations.iter().map(|path| path_text(path)).collect(),
        }
    }

    /// An item without an outcome has an error.
    pub fn print(&mut self, item: Item, outcome: Option<Outcome>) -> Result<()> {
        self.waiting.insert(item.turn, (item, outcome));
        while let Some((item, outcome)) = self.waiting.remove(&self.lines) {
            self.print_now(&item, outcome.as_ref())?;
            self.lines += 1;
        }
        Ok(())
    }

    fn print_now(&mut self, item: &Item, outcome: Option<&Outcome>) -> Result<()> {
        let path = path_text(&item.path);
        let row = self.boxes.zip(item.row).map(|(boxes, row)| &boxes.rows[row]);
        let others = self
            .other_columns
            .iter()
            .cloned()
            .zip(row.iter().flat_map(|row| &row.others).map(|cell| cell.as_str().into()));
        let line = Line {
            path: &path,
            answer: outcome.map(|outcome| self.answer(outcome)),
            error: item.error.as_deref(),
            region: row.and_then(|row| row.region.clone().ok()),
            others: others.collect(),
        };
        line.error.iter().for_each(|cause| say(&printable(&format!("error: {path}{}: {cause}", line.of_box()))));
        match self.format {
            Format::Jsonl => self.out.write_all((serde_json::to_string(&line)? + "\n").as_bytes()),
            Format::Table => self.print_table(&line),
            Format::Csv => self.print_csv(&line, row),
            Format::Geojson => {
                let geometry = match &item.outline[..] {
                    [] => json!(null),
                    [ring] => json!({"type": "Polygon", "coordinates": [ring]}),
                    parts => json!({"type": "MultiPolygon", "coordinates": parts.chunks(1).collect::<Vec<_>>()}),
                };
                let geometry = serde_json::to_string(&geometry)?;
                let properties = serde_json::to_string(&line)?;
                let comma = if self.lines > 0 { "," } else { "" };
                write!(
                    self.out,
                    "{comma}\n{{\"type\":\"Feature\",\"geometry\":{geometry},\"properties\":{properties}}}"
                )
            }
        }
    }

    fn table_line(&mut self, label: &str, probability: &str, path: &str, more: &str) -> Result<()> {
        let width = self.model.labels().iter().map(|label| label.chars().count()).fold(5, usize::max);
        writeln!(self.out, "{}", printable(&format!("{label:<width$}  {probability:>11}  {path}{more}")))
    }

    fn print_table(&mut self, line: &Line<'_>) -> Result<()> {
        let cells = line.others.iter().map(|(title, cell)| format!(" {title}={}", cell.as_str().unwrap_or_default()));
        let subject = format!("{}{}{}", line.path, line.of_box(), cells.collect::<String>());
        let Some(answer) = &line.answer else {
            return self.table_line("-", "-", &subject, &format!("  (error: {})", line.error.unwrap_or_default()));
        };
        let others: Vec<String> =
            answer.top[1..].iter().map(|guess| format!("{} {:.4}", guess.label, guess.probability)).collect();
        let notes = [
            (!others.is_empty()).then(|| format!("  (then {})", others.join(", "))),
            (answer.novel == Some(true)).then(|| format!("  (unlike every class: novelty {:.2})", answer.novelty)),
            answer.logits.map(|logits| format!("  logits {logits:?}")),
        ];
        self.table_line(
            answer.best.label,
            &format!("{:.4}", answer.best.probability),
            &subject,
            &notes.into_iter().flatten().collect::<String>(),
        )
    }

    fn answer_titles(&self) -> Vec<String> {
        let mut titles: Vec<String> = ["path", "label", "probability"].map(String::from).into();
        titles.extend(self.model.class_names.is_some().then(|| "folder".into()));
        titles.extend((2..=self.top_k).flat_map(|rank| [format!("label_{rank}"), format!("probability_{rank}")]));
        titles.extend(self.model.classes.iter().filter(|_| self.with_logits).map(|class| format!("logit_{class}")));
        titles
    }

    fn closing_titles(&self) -> Vec<String> {
        let own =
            &["error", "novelty", "novel", "x", "y", "width", "height"][..if self.boxes.is_some() { 7 } else { 3 }];
        own.iter()
            .copied()
            .chain(self.other_columns.iter().map(String::as_str))
            .map(|title| csv_text(title).into_owned())
            .collect()
    }

    fn print_csv(&mut self, line: &Line<'_>, row: Option<&BoxRow>) -> Result<()> {
        let text = |cell: &str| csv_text(cell).into_owned();
        let answer = line.answer.as_ref();
        let mut cells = vec![text(line.path)];
        if let Some(answer) = answer {
            let of_guess = |guess: &Guess<'_>| [text(guess.label), guess.probability.to_string()];
            cells.extend(of_guess(&answer.best).into_iter().chain(answer.best.folder.map(text)));
            cells.extend(answer.top[1..].iter().flat_map(of_guess));
            cells.extend(answer.logits.into_iter().flatten().map(f32::to_string));
        }
        let answer_width = self.answer_titles().len();
        let closing_width = self.closing_titles().len();
        cells.resize(answer_width, String::new());
        let closing = [
            line.error.map(text),
            answer.map(|answer| answer.novelty.to_string()),
            answer.and_then(|answer| Some(answer.novel?.to_string())),
        ];
        cells.extend(closing.map(Option::unwrap_or_default));
        if let Some(row) = row {
            cells.extend(
                line.region
                    .map(|Region { x, y, width, height }| [x, y, width, height].map(|value| value.to_string()))
                    .unwrap_or_default(),
            );
            // A number, such as a longitude, is no formula even with a sign.
            cells.extend(
                row.others
                    .iter()
                    .map(|cell| if cell.parse().is_ok_and(f64::is_finite) { cell.clone() } else { text(cell) }),
            );
        }
        cells.resize(answer_width + closing_width, String::new());
        csv_line(&mut self.out, &cells)
    }
}

impl Line<'_> {
    fn of_box(&self) -> String {
        self.region.map(|Region { x, y, width, height }| format!(" [{x},{y},{width},{height}]")).unwrap_or_default()
    }
}
