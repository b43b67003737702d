//! Where a scene's pixels lie.

mod antimeridian;
pub mod ground;
mod keys;
mod parameters;
mod wgs84;
mod world_file;

pub use wgs84::{ToWgs84, named_system};

use super::side_cars::Overrides;
use super::{Point, Region};
use keys::Keys;
use proj_core::CrsDef;
use std::path::Path;
use tiff_reader::Ifd;

const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
/// The points on each edge of an outline, which show which way round the world the edge goes.
const STEPS: usize = 4;

/// Closed and anticlockwise, as GeoJSON wants it.
pub type Ring = Vec<[f64; 2]>;

/// The coordinates of results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Crs {
    /// Longitude and latitude, as RFC 7946 has them
    Wgs84,
    /// The scene's own system
    Source,
}

/// Each coordinate is `[0] · column + [1] · row + [2]`, at the corners of pixels.
type Affine = [[f64; 3]; 2];

/// Where a ship is, and how large its outline is.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Position {
    pub longitude: f64,
    pub latitude: f64,
    pub length_m: f64,
    pub width_m: f64,
}

/// Turns a scene's pixels into places on a map.
pub struct Georeference {
    affine: Affine,
    /// The middle of the scene, in its own system.
    centre: Point,
    system_name: String,
    to_wgs84: Result<Box<ToWgs84>, String>,
}

fn affine(tags: &Ifd, keys: &Keys<'_>) -> Option<Affine> {
    let numbers = |code| tags.tag(code).and_then(|tag| tag.value.as_f64_vec()).unwrap_or_default();
    let mut affine = match (&numbers(TRANSFORMATION)[..], &numbers(PIXEL_SCALE)[..], &numbers(TIE_POINTS)[..]) {
        (&[a, b, _, c, d, e, _, f, ..], ..) => [[a, b, c], [d, e, f]],
        // GDAL takes north to be up even where the scale's sign says otherwise.
        (_, &[across, down, ..], &[column, row, _, x, y, ..]) => {
            [[across, 0.0, x - column * across], [0.0, -down.abs(), y + row * down.abs()]]
        }
        _ => return None,
    };
    if keys.pixel_is_point() {
        affine.iter_mut().for_each(|row| row[2] -= (row[0] + row[1]) / 2.0);
    }
    affine.as_flattened().iter().all(|value| value.is_finite()).then_some(affine)
}

fn closed_anticlockwise(mut ring: Ring) -> Ring {
    ring.push(ring[0]);
    let edges = ring.iter().zip(&ring[1..]);
    if edges.map(|(from, to)| (to[0] - from[0]) * (to[1] + from[1] - 2.0 * ring[0][1])).sum::<f64>() > 0.0 {
        ring.reverse();
    }
    ring
}

fn placed(affine: &Affine, [column, row]: Point) -> Point {
    affine.map(|[a, b, c]| a * column + b * row + c)
}

/// A system's name, and the system itself if it can be reprojected.
fn system_of(
    image: &Path,
    keys: Option<&Keys<'_>>,
    overrides: &Overrides,
) -> Result<(String, Result<CrsDef, String>), String> {
    let text = match (&overrides.system, keys.filter(|keys| keys.has_system())) {
        (Some(text), _) => Some(text.clone()),
        (None, Some(keys)) => return Ok((keys.name(), keys.system())),
        (None, None) => world_file::system(image)?,
    };
    let Some(text) = text else {
        return Ok(("unknown".into(), Err("names no coordinate system; put a .prj file beside it".into())));
    };
    let system = named_system(&text);
    let code = system.as_ref().map_or(0, CrsDef::epsg);
    Ok((if code == 0 { format!("no EPSG code: {}", text.trim()) } else { keys::urn(code) }, system))
}

impl Georeference {
    /// As in GDAL, an `.aux.xml` file comes before the tags, and those before a world file.
    pub(super) fn of(
        image: &Path,
        tags: Option<&Ifd>,
        overrides: &Overrides,
        sides: [usize; 2],
    ) -> Result<Self, String> {
        if overrides.has_control_points {
            return Err("is placed by control points in its .aux.xml file, which are not read".into());
        }
        let keys = tags.map(Keys::of);
        let affine =
            match (overrides.transform.as_deref(), tags.zip(keys.as_ref()).and_then(|(tags, keys)| affine(tags, keys)))
            {
                (Some(&[c, a, b, f, d, e]), _) => [[a, b, c], [d, e, f]],
                (Some(_), _) => return Err("has a GeoTransform in its .aux.xml file that is not six numbers".into()),
                (None, Some(tagged)) => tagged,
                (None, None) => world_file::affine(image)?.ok_or("has no GeoTIFF transform and no world file")?,
            };
        let [[a, b, _], [d, e, _]] = affine;
        if !(a * e - b * d).is_normal() {
            return Err("has a transform that gives its pixels no area".into());
        }
        let centre = placed(&affine, sides.map(|side| side as f64 / 2.0));
        let (system_name, system) = system_of(image, keys.as_ref(), overrides)?;
        let to_wgs84 = system.and_then(|system| ToWgs84::new(&system, centre)).map(Box::new);
        Ok(Self { affine, centre, system_name, to_wgs84 })
    }

    /// The name of the scene's own system.
    pub fn system(&self) -> &str {
        &self.system_name
    }

    /// The longitude and latitude of a stored pixel.
    pub fn to_wgs84(&self, pixel: Point) -> Result<Point, String> {
        self.to_wgs84.as_ref()?.convert(placed(&self.affine, pixel))
    }

    /// The way back from those.
    pub fn to_pixels(&self) -> Result<impl Fn(Point) -> Option<Point> + use<>, String> {
        let inverse = self.to_wgs84.as_ref()?.inverse(self.centre)?;
        let [[a, b, c], [d, e, f]] = self.affine;
        let area = a * e - b * d;
        Ok(move |place| {
            inverse(place).map(|[x, y]| [(e * (x - c) - b * (y - f)) / area, (a * (y - f) - d * (x - c)) / area])
        })
    }

    /// Of the middle of the box around an outline of stored pixels. The size is the outline's own.
    pub fn position(&self, outline: &[Point]) -> Result<Position, String> {
        let Region { x, y, width, height } = Region::around(outline);
        let [longitude, latitude] = self.to_wgs84([x + width / 2.0, y + height / 2.0])?;
        let places = outline.iter().map(|&pixel| self.to_wgs84(pixel)).collect::<Result<Vec<_>, _>>()?;
        let [length_m, width_m] = ground::length_and_width(&places).map(|metres| (100.0 * metres).round() / 100.0);
        Ok(Position { longitude, latitude, length_m, width_m })
    }

    /// An outline of stored pixels on the map, in two parts if it crosses the antimeridian.
    pub fn rings(&self, outline: &[Point], crs: Crs) -> Result<Vec<Ring>, String> {
        if crs == Crs::Source {
            return Ok(vec![closed_anticlockwise(outline.iter().map(|&pixel| placed(&self.affine, pixel)).collect())]);
        }
        self.to_wgs84.as_ref().map_err(|cause| format!("{cause} (see --crs source)"))?;
        let mut path = Vec::new();
        for step in 0..=outline.len() * STEPS {
            let [from, to] = [0, 1].map(|ahead| outline[(step / STEPS + ahead) % outline.len()]);
            let share = (step % STEPS) as f64 / STEPS as f64;
            path.push(self.to_wgs84([0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * share))?);
        }
        let path =
            antimeridian::unwrapped(path).ok_or("surrounds a pole, so it has no outline in longitude and latitude")?;
        let corners = path.into_iter().step_by(STEPS).take(outline.len()).collect();
        Ok(antimeridian::cut(corners).into_iter().map(closed_anticlockwise).collect())
    }
}
