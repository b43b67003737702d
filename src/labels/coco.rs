//! COCO's annotation files, and a detector's list of results.

use super::json::{Document, cell, parse};
use super::{Label, LabelFile, Naming, Shape};
use crate::data::Region;
use crate::{Error, Result};
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

fn numbers(list: &Value) -> Option<Vec<f64>> {
    list.as_array()?.iter().map(Value::as_f64).collect()
}

fn shape(annotation: &Value) -> std::result::Result<Shape, String> {
    if annotation["iscrowd"] == 1 || annotation["iscrowd"] == true {
        return Err("the annotation is a crowd, and not one ship".into());
    }
    // Ultralytics writes an oriented box's corners as `poly`.
    match (numbers(&annotation["poly"]).as_deref(), numbers(&annotation["bbox"]).as_deref()) {
        (Some(corners @ [_, _, _, _, _, _, _, _]), _) => Shape::polygon(corners),
        (_, Some(&[x, y, width, height])) => Ok(Shape::Upright(Region { x, y, width, height })),
        _ => Err(format!("bbox is {}, and must be x, y, width and height", annotation["bbox"])),
    }
}

/// Numbers mean nothing without the file that lists the images, even where some file happens to be named so.
pub fn read_results(
    path: &Arc<Path>,
    results: impl Iterator<Item = (u64, Value)>,
    images: Option<&Path>,
) -> Result<LabelFile> {
    let text = images.map(super::read_text).transpose()?;
    let document = images.zip(text.as_deref()).map(|(images, text)| parse::<Document<'_>>(images, text)).transpose()?;
    let file = read(path, results, document.as_ref());
    if images.is_none() && file.rows.iter().any(|row| row.scene.is_empty()) {
        return Err(Error::file(path, "numbers its images; name the COCO file that lists them with --coco-images"));
    }
    Ok(file)
}

pub fn read(
    path: &Arc<Path>,
    annotations: impl Iterator<Item = (u64, Value)>,
    document: Option<&Document<'_>>,
) -> LabelFile {
    fn by_id(list: &[Value]) -> HashMap<String, &Value> {
        list.iter().map(|entry| (cell(&entry["id"]), entry)).collect()
    }
    let images = document.map(|document| by_id(&document.images)).unwrap_or_default();
    let categories = document.map(|document| by_id(&document.categories)).unwrap_or_default();
    let row = |(line, annotation): (u64, Value)| {
        let image_id = &annotation["image_id"];
        let image = images.get(&cell(image_id)).copied().unwrap_or(&Value::Null);
        let scene = [&image["file_name"], &annotation["file_name"], image_id].into_iter().find_map(Value::as_str);
        let category = cell(&annotation["category_id"]);
        let class = categories.get(&category).map_or(category, |category| cell(&category["name"]));
        let side = |name: &str| image[name].as_u64().filter(|&side| side > 0).map(|side| side as usize);
        let shape = scene.ok_or(format!("there is no image with the id {image_id}")).and_then(|_| shape(&annotation));
        Label {
            others: vec![class.clone(), cell(&annotation["score"]), cell(&annotation["id"])],
            class: Some(class).filter(|class| !class.is_empty()),
            scene: scene.unwrap_or_default().into(),
            scene_sides: side("width").zip(side("height")).map(Into::into),
            ..Label::new(path, line, shape)
        }
    };
    let mut rows: Vec<Label> = annotations.map(row).collect();
    let mut columns: Vec<String> = ["label", "confidence", "id"].map(String::from).into();
    for column in [2, 1] {
        if rows.iter().all(|row| row.others[column].is_empty()) {
            columns.remove(column);
            rows.iter_mut().for_each(|row| drop(row.others.remove(column)));
        }
    }
    LabelFile { path: path.clone(), naming: Naming::Row, columns, rows }
}
