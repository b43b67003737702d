//! The formats of `predict`. A batch's lines go out together, as soon as they and those before them are known.

use super::annotate::Annotator;
use super::chips::Item;
use crate::cli::shared::say;
use crate::data::{Point, Position, Region};
use crate::files::{csv_cell, csv_text, path_text, printable};
use crate::inference::Prediction;
use crate::labels::Labels;
use crate::models::Architecture;
use serde::Serialize;
use serde_json::json;
use std::collections::HashMap;
use std::io::{BufWriter, Result, Stdout, Write, stdout};
use std::path::PathBuf;

/// A column of the boxes file that would take one of these names gets `input_` before it.
const OWN_NAMES: [&str; 21] = [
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
    "outline",
    "embedding",
    "longitude",
    "latitude",
    "length_m",
    "width_m",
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
    /// It is empty unless it is to be printed.
    pub embedding: Vec<f32>,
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
    #[serde(skip_serializing_if = "<[f32]>::is_empty")]
    embedding: &'a [f32],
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
    #[serde(skip_serializing_if = "Option::is_none")]
    outline: Option<&'a [Point]>,
    #[serde(flatten)]
    on_earth: Option<Position>,
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

/// What is printed beside each answer's class.
pub struct Columns {
    pub top_k: usize,
    pub has_logits: bool,
    /// It is 0 where embeddings are not printed.
    pub embedding_length: usize,
    pub has_boxes: bool,
    pub has_outlines: bool,
    /// The labels' own columns, under titles that are none of ours.
    pub others: Vec<String>,
}

impl Columns {
    pub fn titles_of(labels: &Labels) -> Vec<String> {
        let free_name = |title: &String| {
            let is_own = OWN_NAMES.contains(&&*title.to_lowercase())
                || ["label_", "probability_", "logit_", "embedding_"].iter().any(|start| title.starts_with(start));
            let mut renamed = std::iter::successors(Some(title.clone()), |name| Some(format!("input_{name}"))).skip(1);
            renamed.find(|name| !labels.columns.contains(name)).filter(|_| is_own).unwrap_or(title.clone())
        };
        labels.columns.iter().map(free_name).collect()
    }
}

/// Prints items in their turns, whatever order they come in.
pub struct Printer<'a> {
    format: Format,
    model: &'a Architecture,
    columns: Columns,
    /// The cells of CSV that only an answer has.
    answer_width: usize,
    annotator: Option<Annotator>,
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
        columns: Columns,
        annotator: Option<Annotator>,
    ) -> Result<Self> {
        let out = BufWriter::with_capacity(64 << 10, stdout());
        let mut printer =
            Self { format, model, columns, answer_width: 0, annotator, out, lines: 0, waiting: HashMap::new() };
        printer.answer_width = printer.answer_titles().len();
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
    pub fn finish(mut self, system: Option<String>) -> anyhow::Result<()> {
        if self.format == Format::Geojson {
            let crs = system.map(|name| format!(r#","crs":{}"#, json!({"type": "name", "properties": {"name": name}})));
            writeln!(self.out, "\n]{}}}", crs.unwrap_or_default())?;
        }
        self.flush()?;
        self.annotator.map_or(Ok(()), |mut annotator| annotator.finish_scene())
    }

    fn answer<'b>(
        &self,
        Outcome { logits, embedding, probabilities, prediction, explanations }: &'b Outcome,
    ) -> Answer<'b>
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
            top: classes[..self.columns.top_k].iter().map(guess).collect(),
            logits: self.columns.has_logits.then_some(&logits[..]),
            embedding,
            novelty: prediction.novelty,
            novel: prediction.is_novel,
            explain: explanations.iter().map(|path| path_text(path)).collect(),
        }
    }

    /// An item without an outcome has an error.
    pub fn print(&mut self, item: Item, outcome: Option<Outcome>) -> anyhow::Result<()> {
        self.waiting.insert(item.turn, (item, outcome));
        while let Some((item, outcome)) = self.waiting.remove(&self.lines) {
            self.print_now(&item, outcome.as_ref())?;
            self.lines += 1;
            if let Some((annotator, outcome)) = self.annotator.as_mut().zip(outcome) {
                let class = outcome.prediction.class;
                annotator.add(item, class, outcome.probabilities[class])?;
            }
        }
        Ok(())
    }

    fn print_now(&mut self, item: &Item, outcome: Option<&Outcome>) -> Result<()> {
        let path = path_text(&item.path);
        let cells = item.label.iter().flat_map(|label| &label.others).map(|cell| cell.as_str().into());
        let given_region = || item.label.as_ref()?.shape.as_ref().ok()?.region();
        let line = Line {
            path: &path,
            answer: outcome.map(|outcome| self.answer(outcome)),
            error: item.error.as_deref(),
            region: item.located.as_ref().and_then(|located| located.region).or_else(given_region),
            outline: item.located.as_ref().and_then(|located| located.outline.as_deref()),
            on_earth: item.on_earth,
            others: self.columns.others.iter().cloned().zip(cells).collect(),
        };
        line.error.iter().for_each(|cause| say(&printable(&format!("error: {path}{}: {cause}", line.of_box()))));
        match self.format {
            Format::Jsonl => self.out.write_all((serde_json::to_string(&line)? + "\n").as_bytes()),
            Format::Table => self.print_table(&line),
            Format::Csv => self.print_csv(&line),
            Format::Geojson => {
                let geometry = match &item.rings[..] {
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
            line.on_earth.map(|place| {
                format!("  at {:.5}, {:.5}, {:.0} m long", place.longitude, place.latitude, place.length_m)
            }),
            answer.logits.map(|logits| format!("  logits {logits:?}")),
            (!answer.embedding.is_empty()).then(|| format!("  embedding {:?}", answer.embedding)),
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
        titles
            .extend((2..=self.columns.top_k).flat_map(|rank| [format!("label_{rank}"), format!("probability_{rank}")]));
        titles.extend(
            self.model.classes.iter().filter(|_| self.columns.has_logits).map(|class| format!("logit_{class}")),
        );
        titles.extend((0..self.columns.embedding_length).map(|index| format!("embedding_{index}")));
        titles
    }

    fn closing_titles(&self) -> Vec<String> {
        let mut titles = vec!["error", "novelty", "novel"];
        if self.columns.has_boxes {
            titles.extend(["x", "y", "width", "height"]);
        }
        titles.extend(self.columns.others.iter().map(String::as_str));
        titles.extend(self.columns.has_outlines.then_some("outline"));
        titles.extend(["longitude", "latitude", "length_m", "width_m"]);
        titles.into_iter().map(|title| csv_text(title).into_owned()).collect()
    }

    fn print_csv(&mut self, line: &Line<'_>) -> Result<()> {
        let text = |cell: &str| csv_text(cell).into_owned();
        let answer = line.answer.as_ref();
        let mut cells = vec![text(line.path)];
        if let Some(answer) = answer {
            let of_guess = |guess: &Guess<'_>| [text(guess.label), guess.probability.to_string()];
            cells.extend(of_guess(&answer.best).into_iter().chain(answer.best.folder.map(text)));
            cells.extend(answer.top[1..].iter().flat_map(of_guess));
            cells.extend(answer.logits.into_iter().flatten().chain(answer.embedding).map(f32::to_string));
        }
        cells.resize(self.answer_width, String::new());
        let closing = [
            line.error.map(text),
            answer.map(|answer| answer.novelty.to_string()),
            answer.and_then(|answer| Some(answer.novel?.to_string())),
        ];
        cells.extend(closing.map(Option::unwrap_or_default));
        let numbers =
            |values: Option<[f64; 4]>| values.map(|values| values.map(|value| value.to_string())).unwrap_or_default();
        if self.columns.has_boxes {
            cells.extend(numbers(line.region.map(|Region { x, y, width, height }| [x, y, width, height])));
        }
        let other = |title| line.others.get(title).and_then(|cell| cell.as_str()).map_or(String::new(), csv_cell);
        cells.extend(self.columns.others.iter().map(other));
        if self.columns.has_outlines {
            cells.push(line.outline.map(well_known_text).unwrap_or_default());
        }
        cells.extend(numbers(
            line.on_earth.map(|place| [place.longitude, place.latitude, place.length_m, place.width_m]),
        ));
        csv_line(&mut self.out, &cells)
    }
}

fn well_known_text(outline: &[Point]) -> String {
    let corners: Vec<String> = outline.iter().chain(outline.first()).map(|[x, y]| format!("{x} {y}")).collect();
    format!("POLYGON (({}))", corners.join(", "))
}

impl Line<'_> {
    fn of_box(&self) -> String {
        let short = |value: f64| (100.0 * value).round() / 100.0;
        let sides = self.region.map(|Region { x, y, width, height }| [x, y, width, height].map(short));
        sides.map(|[x, y, width, height]| format!(" [{x},{y},{width},{height}]")).unwrap_or_default()
    }
}
