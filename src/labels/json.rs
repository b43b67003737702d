//! What COCO and GeoJSON share. Their long lists stay text, and are parsed an item at a time.

use super::{LabelFile, Source, coco, geojson};
use crate::error::{AtPath, Error, Result};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use std::path::Path;
use std::sync::Arc;

/// The members of either format's outermost object.
#[derive(Deserialize)]
pub struct Document<'a> {
    #[serde(default, rename = "type")]
    kind: Value,
    #[serde(default)]
    pub crs: Value,
    #[serde(borrow)]
    features: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    annotations: Option<Vec<&'a RawValue>>,
    #[serde(default)]
    pub images: Vec<Value>,
    #[serde(default)]
    pub categories: Vec<Value>,
}

/// Gives the lines of places in a text that come in order.
pub struct LineCounter<'a> {
    text: &'a str,
    offset: usize,
    line: u64,
}

impl<'a> LineCounter<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    pub fn at(&mut self, offset: usize) -> u64 {
        self.line += self.text[self.offset..offset].matches('\n').count() as u64;
        self.offset = offset;
        self.line
    }
}

/// Each item of a list in `text`, with its line.
fn items<'a>(text: &'a str, list: Vec<&'a RawValue>) -> impl Iterator<Item = (u64, Value)> {
    let mut lines = LineCounter::new(text);
    list.into_iter().map(move |raw| {
        let offset = raw.get().as_ptr() as usize - text.as_ptr() as usize;
        (lines.at(offset), serde_json::from_str(raw.get()).unwrap_or_default())
    })
}

/// A value as a table's cell.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn parse<'a, T: Deserialize<'a>>(path: &Path, text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| format!("is not sound COCO or GeoJSON: {cause}")).at(path)
}

pub fn read(path: &Arc<Path>, text: &str, source: &Source) -> Result<LabelFile> {
    if text.trim_start().starts_with('[') {
        return coco::read_results(path, items(text, parse(path, text)?), source.coco_images.as_deref());
    }
    let mut document: Document<'_> = parse(path, text)?;
    match (document.features.take(), document.annotations.take()) {
        (Some(features), _) => geojson::read(path, items(text, features), &document.crs),
        (None, Some(annotations)) => Ok(coco::read(path, items(text, annotations), Some(&document))),
        _ if document.kind == "Feature" => geojson::read(path, items(text, vec![parse(path, text)?]), &document.crs),
        _ => Err(Error::file(path, "is JSON with no features and no annotations, so it is not GeoJSON or COCO")),
    }
}
