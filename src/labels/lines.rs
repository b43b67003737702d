//! The formats with a box on each line and spaces between its words: DOTA, DOTA's results, YOLO and YOLO-OBB.

use super::shape::number;
use super::table::LARGEST_FRACTION;
use super::{Label, LabelFile, Naming, Shape};
use crate::error::{AtPath, Result};
use std::path::Path;
use std::sync::Arc;

const UNKNOWN: &str = "has no header with the columns of a box, such as x,y,width,height, and is not DOTA, YOLO, COCO, VOC, HRSC2016 or GeoJSON";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    /// Four corners in pixels, the class, and whether it is difficult.
    Dota,
    /// The scene, a confidence and four corners. The file is named after the class.
    DotaResults,
    /// The class's number, and in fractions a centre and a size or else corners. A confidence may follow.
    Yolo,
}

fn are_numbers(words: &[&str]) -> bool {
    words.iter().all(|word| word.parse::<f64>().is_ok())
}

fn format_of(words: &[&str]) -> Option<Format> {
    match words.len() {
        5.. if are_numbers(words) => Some(Format::Yolo),
        9.. if are_numbers(&words[..8]) => Some(Format::Dota),
        10 if are_numbers(&words[1..]) => Some(Format::DotaResults),
        _ => None,
    }
}

fn coordinates(words: &[&str]) -> std::result::Result<Vec<f64>, String> {
    words.iter().map(|word| number("a coordinate", word)).collect()
}

/// A shape, its class, and its confidence or difficulty.
type Parsed = std::result::Result<(Shape, String, String), String>;

fn dota(words: &[&str]) -> Parsed {
    let (corners, rest) =
        words.split_at_checked(8).filter(|_| words.len() > 8).ok_or("expected four corners and a class")?;
    let (class, difficult) = match rest {
        [class @ .., last @ ("0" | "1" | "2")] if !class.is_empty() => (class, *last),
        class => (class, ""),
    };
    Ok((Shape::polygon(&coordinates(corners)?)?, class.join(" "), difficult.into()))
}

fn dota_result(words: &[&str], class: &str) -> Parsed {
    let [_scene, confidence, corners @ ..] = words else { return Err("expected a scene and a confidence".into()) };
    if corners.len() != 8 {
        return Err("expected a scene, a confidence and four corners".into());
    }
    Ok((Shape::polygon(&coordinates(corners)?)?, class.into(), (*confidence).into()))
}

fn yolo(words: &[&str]) -> Parsed {
    // Some tools write the class as 3.0.
    let class = number("the class", words[0])?;
    if class < 0.0 || class.fract() != 0.0 {
        return Err(format!("the class is {}, which is not a whole number", words[0]));
    }
    let (fractions, confidence) = words[1..].split_at((words.len() - 1) / 2 * 2);
    let fractions = coordinates(fractions)?;
    // An oriented box at the image's edge has corners well outside it.
    let largest = if fractions.len() == 4 { LARGEST_FRACTION } else { 2.0 };
    if fractions.iter().any(|fraction| fraction.abs() > largest) {
        return Err("YOLO's numbers are fractions of the scene's sides, and these are not".into());
    }
    let shape = match fractions[..] {
        [x, y, width, height] => Shape::turned([x, y, width, height], 0.0)?,
        _ if fractions.len() >= 8 => Shape::polygon(&fractions)?,
        _ => {
            return Err(
                "expected a class, then four numbers or at least four corners, then at most a confidence".into()
            );
        }
    };
    Ok((Shape::Fractions(shape.into()), class.to_string(), confidence.concat()))
}

pub fn read(path: &Arc<Path>, text: &str) -> Result<LabelFile> {
    let is_heading = |line: &str| line.starts_with("imagesource:") || line.starts_with("gsd:");
    let numbered = (1..).zip(super::trimmed_lines(text));
    let lines = numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#') && !is_heading(line));
    let lines: Vec<(u64, Vec<&str>)> =
        lines.map(|(number, line)| (number, line.split_whitespace().collect())).collect();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let results_class = stem.strip_prefix("Task1_");
    let format = match lines.iter().find_map(|(_, words)| format_of(words)) {
        _ if lines.is_empty() => {
            return Ok(LabelFile { path: path.clone(), naming: Naming::Stem, columns: Vec::new(), rows: Vec::new() });
        }
        // Where scenes or classes are numbered, only the heading or the file's name tells these from YOLO.
        _ if is_heading(text.trim_start()) => Format::Dota,
        _ if results_class.is_some() => Format::DotaResults,
        found => found.ok_or(UNKNOWN).at(path)?,
    };
    let row = |(line, words): &(u64, Vec<&str>)| {
        let parsed = match format {
            Format::Dota => dota(words),
            Format::DotaResults => dota_result(words, results_class.unwrap_or(&stem)),
            Format::Yolo => yolo(words),
        };
        let scene = if format == Format::DotaResults { words[0].into() } else { String::new() };
        match parsed {
            Ok((shape, class, remark)) => Label {
                others: vec![class.clone(), remark],
                class: Some(class),
                scene,
                ..Label::new(path, *line, Ok(shape))
            },
            Err(cause) => Label { scene, ..Label::new(path, *line, Err(cause)) },
        }
    };
    let rows: Vec<Label> = lines.iter().map(row).collect();
    let mut columns = vec!["label".to_owned()];
    if rows.iter().any(|row| row.others.get(1).is_some_and(|remark| !remark.is_empty())) {
        columns.push(if format == Format::Dota { "difficult" } else { "confidence" }.into());
    }
    let naming = if format == Format::DotaResults { Naming::Row } else { Naming::Stem };
    Ok(LabelFile { path: path.clone(), naming, columns, rows })
}
