//! The `--boxes` file: a table with `x,y,width,height` or `xmin,ymin,xmax,ymax`, and any other columns.

use super::Region;
use crate::error::{AtPath, Error, Result};
use csv::StringRecord;
use std::path::{Path, PathBuf};

const MAX_MEBIBYTES: u64 = 64;
const BY_SIZE: [&str; 4] = ["x", "y", "width", "height"];
const BY_CORNERS: [&str; 4] = ["xmin", "ymin", "xmax", "ymax"];
const ANGLES: [&str; 7] = ["angle", "angledeg", "angledegrees", "anglerad", "theta", "rotation", "rot"];
/// A detector's fractions can reach a little past the image's edge.
const LARGEST_FRACTION: f64 = 1.1;
/// How far down to look for the header, past titles and notes.
const HEADER_ROWS: usize = 50;

/// A boxes file that has been read.
pub struct Boxes {
    pub file: PathBuf,
    pub has_paths: bool,
    /// The titles of the columns that are neither the box nor the path.
    pub other_columns: Vec<String>,
    pub rows: Vec<BoxRow>,
}

/// One row of it, with its line in the file.
pub struct BoxRow {
    pub line: u64,
    pub path: String,
    /// Or what is wrong with the row, which does not stop the others.
    pub region: std::result::Result<Region, String>,
    pub others: Vec<String>,
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    reader
        .from_reader(text.as_bytes())
        .into_records()
        .flatten()
        .filter(|record| record.iter().any(|cell| !cell.is_empty()))
}

/// A column's title in lower case, and without what stands between its words.
pub fn plain_title(title: &str) -> String {
    title.to_lowercase().replace([' ', '_', '-', '(', ')', '\u{a0}'], "")
}

fn columns_of(header: &StringRecord, titles: [&str; 4]) -> Option<[usize; 4]> {
    let [a, b, c, d] = titles.map(|wanted| header.iter().position(|title| plain_title(title) == wanted));
    Some([a?, b?, c?, d?])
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

impl Boxes {
    pub fn read(path: &Path) -> Result<Self> {
        let text = crate::files::read_text_within(path, MAX_MEBIBYTES)?;
        let is_header =
            |record: &StringRecord| columns_of(record, BY_SIZE).or(columns_of(record, BY_CORNERS)).is_some();
        let find = |delimiter| {
            Some((delimiter, records(&text, delimiter).take(HEADER_ROWS).position(|record| is_header(&record))?))
        };
        let missing = "has no header with x,y,width,height or xmin,ymin,xmax,ymax";
        let (delimiter, above) = [b',', b';', b'\t', b'|'].into_iter().find_map(find).ok_or(missing).at(path)?;
        let mut records = records(&text, delimiter).skip(above);
        let header = records.next().unwrap_or_default();
        let records: Vec<StringRecord> = records.filter(|record| !is_header(record)).collect();

        let (columns, by_corners) = match (columns_of(&header, BY_SIZE), columns_of(&header, BY_CORNERS)) {
            (Some(columns), None) => (columns, false),
            (None, Some(columns)) => (columns, true),
            _ => return Err(Error::file(path, "has both x,y,width,height and xmin,ymin,xmax,ymax; rename one set")),
        };
        let titles: Vec<String> = header.iter().map(plain_title).collect();
        if let Some((_, title)) =
            titles.iter().enumerate().find(|(at, title)| !title.is_empty() && titles[..*at].contains(title))
        {
            return Err(Error::file(path, format!("has two columns named \"{title}\"")));
        }
        let path_column = titles.iter().position(|title| title == "path");
        let is_used = |&column: &usize| {
            !titles[column].is_empty()
                || records.iter().any(|record| record.get(column).is_some_and(|cell| !cell.is_empty()))
        };
        let others: Vec<usize> = (0..titles.len())
            .filter(|column| !columns.contains(column) && Some(*column) != path_column)
            .filter(is_used)
            .collect();
        let decimals = Decimals::of(
            records.iter().flat_map(|record| columns.iter().filter_map(|&column| record.get(column))),
            delimiter,
        );

        let angle_column = titles.iter().position(|title| ANGLES.contains(&title.as_str()));

        let row = |record: &StringRecord| {
            let line = record.position().map_or(0, csv::Position::line);
            let cell = |column| record.get(column).unwrap_or_default();
            let region = || {
                if record.iter().skip(titles.len()).any(|cell| !cell.is_empty()) {
                    return Err("the row has more cells than the header; quote any that holds the separator".into());
                }
                let is_upright = |angle: &str| angle.is_empty() || angle.replace(',', ".").parse() == Ok(0.0);
                if let Some(column) = angle_column.filter(|&column| !is_upright(cell(column))) {
                    let remedy = "give the upright box around it, and rename that column";
                    return Err(format!("the box is turned by its {} of {}; {remedy}", &header[column], cell(column)));
                }
                let [x, y, third, fourth] = columns.map(|column| decimals.parse(&header[column], cell(column)));
                let x = x?;
                let y = y?;
                let (width, height) = if by_corners { (third? - x, fourth? - y) } else { (third?, fourth?) };
                Ok(Region { x, y, width, height })
            };
            let region = region().map_err(|cause: String| format!("line {line} of {}: {cause}", path.display()));
            BoxRow {
                line,
                path: path_column.map_or("", cell).into(),
                region,
                others: others.iter().map(|&column| cell(column).into()).collect(),
            }
        };
        // An open quote would swallow the rows after it, without a word.
        let swallows = |cell: &str| {
            cell.lines().skip(1).any(|line| line.matches(char::from(delimiter)).count() + 1 >= titles.len())
        };
        if let Some(record) = records.iter().find(|record| record.iter().any(swallows)) {
            return Err(Error::file(
                path,
                format!("line {} opens a quote that takes in the rows below it", row(record).line),
            ));
        }
        let title = |&column: &usize| {
            if titles[column].is_empty() { format!("column_{}", column + 1) } else { header[column].into() }
        };
        let (other_columns, rows): (_, Vec<BoxRow>) =
            (others.iter().map(title).collect(), records.iter().map(row).collect());
        let numbers = rows
            .iter()
            .flat_map(|row| &row.region)
            .flat_map(|region| [region.x, region.y, region.width, region.height]);
        if numbers.map(f64::abs).reduce(f64::max).is_some_and(|largest| largest <= LARGEST_FRACTION) {
            return Err(Error::file(
                path,
                "its boxes all lie within 0 to 1, so they look like fractions; give them in pixels",
            ));
        }
        Ok(Self { file: path.into(), has_paths: path_column.is_some(), other_columns, rows })
    }
}
