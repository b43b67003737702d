//! GeoJSON polygons, and finding the scenes that they lie in.

use super::json::cell;
use super::{Label, LabelFile, MAX_COLUMNS, Naming, Shape, class_column};
use crate::data::geo::ground::{Geocentric, distance, geocentric};
use crate::data::geo::{ToWgs84, named_system};
use crate::data::{Point, Region, Scene};
use crate::error::{AtPath, Error, Result};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use std::sync::Arc;

/// A position may have a height after its two coordinates.
type Polygon = Vec<Vec<Vec<f64>>>;

/// The corners of a feature's outer ring, or of the outer rings of all its parts.
fn corners(geometry: &Value) -> std::result::Result<Vec<Point>, String> {
    let coordinates = &geometry["coordinates"];
    let polygons = match geometry["type"].as_str() {
        Some("Polygon") => Polygon::deserialize(coordinates).map(|polygon| vec![polygon]),
        Some("MultiPolygon") => Vec::deserialize(coordinates),
        other => {
            return Err(format!(
                "the feature is {}, and not a polygon",
                other.map_or("empty".into(), |kind| format!("a {kind}"))
            ));
        }
    };
    let polygons = polygons.map_err(|cause| format!("the polygon's coordinates are not sound: {cause}"))?;
    let positions = polygons.iter().flat_map(|rings| rings.first()).flatten();
    let points: Option<Vec<Point>> = positions.map(|position| position.first_chunk().copied()).collect();
    Shape::corners(points.ok_or("a position has fewer than two numbers")?)
}

pub fn read(path: &Arc<Path>, features: impl Iterator<Item = (u64, Value)>, crs: &Value) -> Result<LabelFile> {
    let name = crs["properties"]["name"].as_str().or(crs.is_null().then_some("CRS84"));
    let system = named_system(name.ok_or("has a crs with no name").at(path)?).at(path)?;
    let mut transform: Option<ToWgs84> = None;
    let mut columns: Vec<String> = Vec::new();
    let mut rows = Vec::new();
    for (line, feature) in features {
        let shape = corners(&feature["geometry"]).and_then(|points| {
            if system.is_geographic() && points.iter().any(|[x, y]| x.abs() > 360.0 || y.abs() > 90.0) {
                return Err(
                    "its coordinates are not longitude and latitude; name their system in the file's crs".into()
                );
            }
            let transform = match &transform {
                Some(transform) => transform,
                None => {
                    transform.insert(ToWgs84::new(&system, points[0]).map_err(|cause| format!("the file {cause}"))?)
                }
            };
            points
                .into_iter()
                .map(|point| transform.convert(point))
                .collect::<std::result::Result<_, _>>()
                .map(Shape::OnMap)
        });
        let mut others = vec![String::new(); columns.len()];
        for (title, value) in feature["properties"].as_object().into_iter().flatten() {
            match columns.iter().position(|column| column == title) {
                Some(column) => others[column] = cell(value),
                None if columns.len() < MAX_COLUMNS => {
                    columns.push(title.clone());
                    others.push(cell(value));
                }
                None => return Err(Error::file(path, format!("is over the limit of {MAX_COLUMNS} properties"))),
            }
        }
        rows.push(Label { others, ..Label::new(path, line, shape) });
    }
    if let Some(column) = class_column(&columns) {
        rows.iter_mut().for_each(|row| row.class = row.others.get(column).filter(|class| !class.is_empty()).cloned());
    }
    Ok(LabelFile { path: path.clone(), naming: Naming::Place, columns, rows })
}

/// Outlines on the map, in order along the axis that they spread over most, so that a scene finds those near it quickly.
pub struct Atlas<'a> {
    axis: usize,
    /// Each with its first corner and its place among the labels.
    outlines: Vec<(Geocentric, usize, &'a [Point])>,
}

impl<'a> Atlas<'a> {
    pub fn new(labels: &'a [Label]) -> Self {
        let outline = |(place, label): (usize, &'a Label)| match &label.shape {
            Ok(Shape::OnMap(points)) => Some((geocentric(points[0]), place, &points[..])),
            _ => None,
        };
        let mut outlines: Vec<_> = labels.iter().enumerate().filter_map(outline).collect();
        let spread = |axis: usize| {
            let along = || outlines.iter().map(|(corner, ..)| corner[axis]);
            along().fold(f64::MIN, f64::max) - along().fold(f64::MAX, f64::min)
        };
        let axis = (0..3).max_by(|&a, &b| spread(a).total_cmp(&spread(b))).unwrap_or(0);
        outlines.sort_by(|a, b| a.0[axis].total_cmp(&b.0[axis]));
        Self { axis, outlines }
    }

    /// The labels whose middles lie in the scene, by their places and in order, each with its outline in the scene's pixels.
    pub fn within(&self, image: &Path) -> Result<Vec<(usize, Vec<Point>)>> {
        /// No ship's corner is further from its middle, in metres.
        const LONGEST: f64 = 1000.0;
        let scene = Scene::open(image)?;
        let georeference = scene.georeference()?;
        let to_pixels = georeference.to_pixels().at(image)?;
        let whole = Region::from(scene.whole());
        let on_ground = |pixel| georeference.to_wgs84(pixel).map(geocentric).at(image);
        let centre = on_ground([whole.width / 2.0, whole.height / 2.0])?;
        let mut reach = 0.0_f64;
        for corner in whole.corners() {
            reach = reach.max(1.1 * distance(centre, on_ground(corner)?) + LONGEST);
        }
        let [first, end] = [-reach, reach]
            .map(|side| self.outlines.partition_point(|(corner, ..)| corner[self.axis] < centre[self.axis] + side));
        let near = self.outlines[first..end].iter().filter(|(corner, ..)| distance(centre, *corner) <= reach);
        let inside = |&(_, place, points): &(Geocentric, usize, &[Point])| {
            let pixels: Vec<Point> = points.iter().map(|&point| to_pixels(point)).collect::<Option<_>>()?;
            let Region { x, y, width, height } = Region::around(&pixels);
            let is_inside =
                (0.0..whole.width).contains(&(x + width / 2.0)) && (0.0..whole.height).contains(&(y + height / 2.0));
            is_inside.then_some((place, pixels))
        };
        let mut found: Vec<_> = near.filter_map(inside).collect();
        found.sort_by_key(|(place, _)| *place);
        Ok(found)
    }
}
