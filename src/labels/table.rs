//! CSV: a header with the columns of a box and any others, or with none of a box and a whole image for each row.

use super::{CLASS_TITLES, Label, LabelFile, Naming, Shape, class_column, plain_title};
use crate::data::Region;
use crate::error::{AtPath, Error, Result};
use csv::StringRecord;
use std::path::Path;
use std::sync::Arc;

const ANGLES: [&str; 7] = ["angle", "angledeg", "angledegrees", "anglerad", "theta", "rotation", "rot"];
/// With one of these, a table means boxes, whatever it lacks of them.
const PARTS_OF_A_BOX: [&str; 14] =
    ["x", "y", "x1", "x0", "xmin", "cx", "xcenter", "left", "top", "box", "bbox", "geometry", "polygon", "wkt"];
/// A detector's fractions can reach a little past the image's edge.
pub const LARGEST_FRACTION: f64 = 1.1;
/// How far down to look for the header, past titles and notes.
const HEADER_ROWS: usize = 50;

/// The ways in which columns can give a box.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Size,
    Corners,
    Centre,
    Quadrilateral,
}

const FORMS: [(Form, &[&str]); 6] = [
    (Form::Size, &["x", "y", "width", "height"]),
    (Form::Corners, &["xmin", "ymin", "xmax", "ymax"]),
    (Form::Centre, &["cx", "cy", "width", "height"]),
    (Form::Centre, &["cx", "cy", "w", "h"]),
    (Form::Quadrilateral, &["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]),
    (Form::Corners, &["x1", "y1", "x2", "y2"]),
];

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    reader
        .from_reader(text.as_bytes())
        .into_records()
        .flatten()
        .filter(|record| record.iter().any(|cell| !cell.is_empty()))
}

/// Each form whose columns the header has, with their places.
fn forms_in(header: &StringRecord) -> Vec<(Form, Vec<usize>)> {
    let titles: Vec<String> = header.iter().map(plain_title).collect();
    let place = |wanted: &&str| titles.iter().position(|title| title == wanted);
    let has_third_corner = place(&"x3").is_some();
    let forms = FORMS.iter().filter(|(_, wanted)| !(has_third_corner && wanted.last() == Some(&"y2")));
    forms.filter_map(|(form, wanted)| Some((*form, wanted.iter().map(place).collect::<Option<_>>()?))).collect()
}

fn heads_whole_images(header: &StringRecord) -> bool {
    let has = |titles: &[&str]| header.iter().any(|title| titles.contains(&&*plain_title(title)));
    header.len() > 1 && has(&CLASS_TITLES) && !has(&PARTS_OF_A_BOX)
}

/// Tells `12,5` and `12.5` from thousands, by what the file's other numbers show.
struct Decimals {
    comma: bool,
    point: bool,
}

/// Whether its separator could as well set off thousands.
fn may_be_grouped(number: &str, separator: char) -> bool {
    let parts = number.trim_start_matches(['-', '+']).split_once(separator);
    parts.is_some_and(|(before, after)| (1..=3).contains(&before.len()) && !before.starts_with('0') && after.len() == 3)
}

impl Decimals {
    fn of<'a>(numbers: impl Iterator<Item = &'a str> + Clone, delimiter: u8) -> Self {
        let shown =
            |separator| numbers.clone().any(|number| number.contains(separator) && !may_be_grouped(number, separator));
        let comma = shown(',');
        let point = shown('.');
        // Spreadsheets separate with semicolons where the comma is the decimal mark.
        Self { comma, point: point || (!comma && delimiter != b';') }
    }

    fn parse(&self, title: &str, number: &str) -> std::result::Result<f64, String> {
        if (may_be_grouped(number, ',') && (self.point || !self.comma)) || (may_be_grouped(number, '.') && !self.point)
        {
            return Err(format!(
                "{title} is \"{number}\", which may be thousands or a fraction; write it without separators, or with four decimals"
            ));
        }
        number
            .replace(',', ".")
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
            .ok_or_else(|| format!("{title} is \"{number}\", which is not a number"))
    }
}

/// A table below its header.
struct Table {
    header: StringRecord,
    /// The header's cells, plain.
    titles: Vec<String>,
    records: Vec<StringRecord>,
    delimiter: u8,
}

fn line_of(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

/// How a table's rows give their shapes.
struct Shapes {
    form: Option<Form>,
    columns: Vec<usize>,
    /// The angle's column, and the radians in one of its units.
    angle: Option<(usize, f64)>,
    decimals: Decimals,
}

impl Table {
    fn find(text: &str) -> Option<Self> {
        let heads_boxes = |record: &StringRecord| !forms_in(record).is_empty();
        let under = |is_header: &dyn Fn(&StringRecord) -> bool| {
            [b',', b';', b'\t', b'|'].into_iter().find_map(|delimiter| {
                let above = records(text, delimiter).take(HEADER_ROWS).position(|record| is_header(&record))?;
                let mut records = records(text, delimiter).skip(above);
                let header = records.next()?;
                let titles: Vec<String> = header.iter().map(plain_title).collect();
                // Files that have been joined repeat their header.
                let repeats_header =
                    |record: &StringRecord| record.iter().zip(&titles).all(|(cell, title)| plain_title(cell) == *title);
                let records = records.filter(|record| !repeats_header(record)).collect();
                Some(Self { header, titles, records, delimiter })
            })
        };
        under(&heads_boxes).or_else(|| under(&heads_whole_images))
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.records.iter().filter_map(move |record| record.get(column))
    }

    fn numbers(&self, column: usize) -> impl Iterator<Item = Option<f64>> + Clone {
        self.cells(column).map(|cell| cell.replace(',', ".").parse().ok())
    }

    fn require_sound(&self) -> std::result::Result<(), String> {
        let mut seen = std::collections::HashSet::new();
        if let Some(title) = self.titles.iter().find(|title| !title.is_empty() && !seen.insert(*title)) {
            return Err(format!("has two columns named \"{title}\""));
        }
        // An open quote would swallow the rows after it, without a word.
        let swallows = |cell: &str| {
            cell.lines().skip(1).any(|line| line.matches(char::from(self.delimiter)).count() + 1 >= self.titles.len())
        };
        match self.records.iter().find(|record| record.iter().any(swallows)) {
            Some(record) => Err(format!("line {} opens a quote that takes in the rows below it", line_of(record))),
            None => Ok(()),
        }
    }

    /// The radians in one unit of an angle's column.
    fn angle_unit(&self, column: usize) -> std::result::Result<f64, String> {
        let title = &self.titles[column];
        let angles = || self.numbers(column).flatten();
        let may_be_radians = angles().all(|angle| angle.abs() < 6.3) && angles().any(|angle| angle.fract() != 0.0);
        if may_be_radians && !title.contains("deg") && !title.ends_with("rad") {
            let title = &self.header[column];
            return Err(format!(
                "every {title} is small enough to be in radians; call that column angle_deg or angle_rad"
            ));
        }
        Ok(if title.ends_with("rad") { 1.0 } else { 1_f64.to_radians() })
    }

    fn shapes(&self) -> std::result::Result<Shapes, String> {
        let (form, columns) = match &forms_in(&self.header)[..] {
            [] if (0..self.titles.len())
                .filter(|&column| self.numbers(column).all(|number| number.is_some()))
                .count()
                >= 4 =>
            {
                return Err("has columns of numbers, and none titled as a box's, such as x,y,width,height".into());
            }
            [] => (None, Vec::new()),
            [(form, columns)] => (Some(*form), columns.clone()),
            [(_, first), (_, second), ..] => {
                let [first, second] = [first, second]
                    .map(|columns| columns.iter().map(|&at| &self.header[at]).collect::<Vec<_>>().join(","));
                return Err(format!("has both {first} and {second}; rename one set"));
            }
        };
        // Beside the corners themselves, or with no box, an angle only describes the ship.
        let angle = self.titles.iter().position(|title| ANGLES.contains(&title.as_str()));
        let angle = match (angle, form) {
            (Some(column), Some(Form::Centre)) => Some((column, self.angle_unit(column)?)),
            (Some(column), Some(Form::Size | Form::Corners)) => Some((column, 1.0)),
            _ => None,
        };
        let decimals = Decimals::of(columns.iter().flat_map(|&column| self.cells(column)), self.delimiter);
        Ok(Shapes { form, columns, angle, decimals })
    }

    fn shape_of(&self, record: &StringRecord, shapes: &Shapes) -> std::result::Result<Shape, String> {
        if record.iter().skip(self.titles.len()).any(|cell| !cell.is_empty()) {
            return Err("the row has more cells than the header; quote any that holds the separator".into());
        }
        let cell = |column| record.get(column).unwrap_or_default();
        let number = |&column: &usize| shapes.decimals.parse(&self.header[column], cell(column));
        let numbers = shapes.columns.iter().map(number).collect::<std::result::Result<Vec<f64>, _>>()?;
        let radians = match shapes.angle.filter(|&(column, _)| !cell(column).is_empty()) {
            Some((column, unit)) => unit * super::shape::number(&self.header[column], &cell(column).replace(',', "."))?,
            None => 0.0,
        };
        match (shapes.form, &numbers[..]) {
            (Some(Form::Centre), &[x, y, width, height]) => Shape::turned([x, y, width, height], radians),
            _ if radians != 0.0 => {
                Err("the box is turned by its angle; give its centre as cx,cy, or rename that column".into())
            }
            (Some(Form::Size), &[x, y, width, height]) => Ok(Shape::Upright(Region { x, y, width, height })),
            (Some(Form::Corners), &[left, top, right, bottom]) => Ok(Shape::between([left, top, right, bottom])),
            (Some(_), corners) => Shape::polygon(corners),
            (None, _) => Ok(Shape::Whole),
        }
    }
}

/// `None` for a text that has no header.
pub fn read(path: &Arc<Path>, text: &str) -> Result<Option<LabelFile>> {
    let Some(table) = Table::find(text) else { return Ok(None) };
    table.require_sound().at(path)?;
    let shapes = table.shapes().at(path)?;
    let path_column = table.titles.iter().position(|title| title == "path");
    let is_used =
        |&column: &usize| !table.titles[column].is_empty() || table.cells(column).any(|cell| !cell.is_empty());
    let is_other = |column: &usize| !shapes.columns.contains(column) && Some(*column) != path_column;
    let others: Vec<usize> = (0..table.titles.len()).filter(is_other).filter(is_used).collect();
    let title = |&column: &usize| match table.titles[column].is_empty() {
        true => format!("column_{}", column + 1),
        false => table.header[column].into(),
    };
    let class = class_column(&table.titles);
    let row = |record: &StringRecord| {
        let cell = |column| record.get(column).unwrap_or_default();
        Label {
            class: class.map(cell).filter(|class| !class.is_empty()).map(String::from),
            others: others.iter().map(|&column| cell(column).into()).collect(),
            scene: path_column.map_or("", cell).into(),
            ..Label::new(path, line_of(record), table.shape_of(record, &shapes))
        }
    };
    let rows: Vec<Label> = table.records.iter().map(row).collect();
    let regions = rows.iter().filter_map(|row| row.shape.as_ref().ok()?.region());
    let numbers = regions.flat_map(|region| [region.x, region.y, region.width, region.height]);
    if numbers.map(f64::abs).reduce(f64::max).is_some_and(|largest| largest <= LARGEST_FRACTION) {
        return Err(Error::file(
            path,
            "its boxes all lie within 0 to 1, so they look like fractions; give them in pixels",
        ));
    }
    let naming = if path_column.is_some() { Naming::Row } else { Naming::UnknownColumn };
    Ok(Some(LabelFile { path: path.clone(), naming, columns: others.iter().map(title).collect(), rows }))
}
