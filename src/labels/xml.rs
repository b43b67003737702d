//! Pascal VOC and HRSC2016, each with a file for a scene.

use super::shape::number;
use super::{Label, LabelFile, Naming, Shape};
use crate::error::{AtPath, Error, Result};
use roxmltree::{Document, Node};
use std::path::Path;
use std::sync::Arc;

fn child<'a, 'b>(node: Node<'a, 'b>, name: &str) -> Option<Node<'a, 'b>> {
    node.children().find(|child| child.has_tag_name(name))
}

fn text<'a>(node: Node<'a, '_>, name: &str) -> &'a str {
    child(node, name).and_then(|child| child.text()).unwrap_or_default().trim()
}

fn numbers<const N: usize>(node: Node<'_, '_>, names: [&str; N]) -> std::result::Result<[f64; N], String> {
    let mut values = [0.0; N];
    for (value, name) in values.iter_mut().zip(names) {
        *value = number(name, text(node, name))?;
    }
    Ok(values)
}

fn voc_shape(object: Node<'_, '_>) -> std::result::Result<Shape, String> {
    // roLabelImg writes this for an oriented box.
    if let Some(turned) = child(object, "robndbox") {
        let [x, y, width, height, radians] = numbers(turned, ["cx", "cy", "w", "h", "angle"])?;
        return Shape::turned([x, y, width, height], radians);
    }
    let upright = child(object, "bndbox").ok_or("the object has no bndbox")?;
    // VOC counts pixels from 1, and both ends are inside the box.
    let [left, top, right, bottom] = numbers(upright, ["xmin", "ymin", "xmax", "ymax"])?;
    Ok(Shape::between([left - 1.0, top - 1.0, right, bottom]))
}

fn hrsc_shape(object: Node<'_, '_>) -> std::result::Result<Shape, String> {
    let [x, y, width, height, radians] = numbers(object, ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"])?;
    Shape::turned([x, y, width, height], radians)
}

pub fn read(path: &Arc<Path>, source: &str) -> Result<LabelFile> {
    let document = Document::parse(source).map_err(|cause| format!("is not sound XML: {cause}")).at(path)?;
    let root = document.root_element();
    let is_voc = root.has_tag_name("annotation");
    if !is_voc && !root.has_tag_name("HRSC_Image") {
        return Err(Error::file(path, format!("is XML of <{}>, and not VOC or HRSC2016", root.tag_name().name())));
    }
    let (sides, [scene_tag, object_tag, class_tag]) = match is_voc {
        true => (
            child(root, "size").and_then(|size| numbers(size, ["width", "height"]).ok()),
            ["filename", "object", "name"],
        ),
        false => (numbers(root, ["Img_SizeWidth", "Img_SizeHeight"]).ok(), ["Img_FileName", "HRSC_Object", "Class_ID"]),
    };
    // Some tools write a size of 0.
    let scene_sides = sides.map(|sides| sides.map(|side| side as usize)).filter(|sides| !sides.contains(&0));
    let mut lines = super::json::LineCounter::new(source);
    let row = |object: Node<'_, '_>| {
        let class = text(object, class_tag);
        let shape = if is_voc { voc_shape(object) } else { hrsc_shape(object) };
        Label {
            class: Some(class.to_owned()).filter(|class| !class.is_empty()),
            others: vec![class.into(), text(object, "difficult").into()],
            scene: text(root, scene_tag).into(),
            scene_sides,
            ..Label::new(path, lines.at(object.range().start), shape)
        }
    };
    let rows = root.descendants().filter(|node| node.has_tag_name(object_tag)).map(row).collect();
    Ok(LabelFile { path: path.clone(), naming: Naming::Stem, columns: vec!["label".into(), "difficult".into()], rows })
}
