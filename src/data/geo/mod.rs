//! Where a GeoTIFF's pixels lie.

mod antimeridian;
mod keys;
mod parameters;
mod wgs84;

use super::Window;
use super::side_cars::Overrides;
use keys::Keys;
use tiff_reader::Ifd;
use wgs84::ToWgs84;

pub(super) const NO_TRANSFORM: &str = "has no GeoTIFF transform";
const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
/// The points on each edge of a window, which show which way round the world the edge goes.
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

/// Turns a scene's pixels into places on a map.
pub struct Georeference {
    /// Each coordinate is `[0] · column + [1] · row + [2]`, at the corners of pixels.
    affine: [[f64; 3]; 2],
    target: Target,
}

enum Target {
    /// The scene's own system, with its name.
    Source(String),
    Wgs84(Box<ToWgs84>),
}

fn affine(tags: &Ifd, keys: &Keys<'_>) -> Option<[[f64; 3]; 2]> {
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

impl Georeference {
    pub(super) fn of(tags: &Ifd, overrides: &Overrides, crs: Crs) -> Result<Self, String> {
        let keys = Keys::of(tags);
        let affine @ [[a, b, c], [d, e, f]] = affine(tags, &keys).ok_or(NO_TRANSFORM)?;
        let is_same =
            |other: &Vec<f64>| other.iter().zip([c, a, b, f, d, e]).all(|(x, y)| (x - y).abs() <= 1e-9 * y.abs());
        if overrides.has_control_points || !overrides.transform.as_ref().is_none_or(is_same) {
            return Err("is placed anew by its .aux.xml file, which is not read for that".into());
        }
        let target = match crs {
            Crs::Source => Target::Source(keys.name()),
            Crs::Wgs84 => {
                let centre =
                    affine.map(|[a, b, c]| (a * f64::from(tags.width()) + b * f64::from(tags.height())) / 2.0 + c);
                let transform = keys.system().and_then(|system| ToWgs84::new(&system, centre));
                Target::Wgs84(transform.map_err(|cause| format!("{cause} (see --crs source)"))?.into())
            }
        };
        Ok(Self { affine, target })
    }

    /// The name of the scene's own system, if results stay in it.
    pub fn system(&self) -> Option<&str> {
        if let Target::Source(name) = &self.target { Some(name) } else { None }
    }

    /// The window's outline, in two parts if it crosses the antimeridian.
    pub fn outline(&self, Window { x, y, width, height }: Window) -> Result<Vec<Ring>, String> {
        let corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)];
        let corners = corners.map(|(column, row)| self.affine.map(|[a, b, c]| a * column as f64 + b * row as f64 + c));
        let Target::Wgs84(transform) = &self.target else {
            return Ok(vec![closed_anticlockwise(corners[..4].to_vec())]);
        };
        let mut path = Vec::new();
        for step in 0..=4 * STEPS {
            let from = corners[step / STEPS];
            let to = corners[(step / STEPS + 1).min(4)];
            let point = [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * (step % STEPS) as f64 / STEPS as f64);
            path.push(transform.convert(point)?);
        }
        let path =
            antimeridian::unwrapped(path).ok_or("surrounds a pole, so it has no outline in longitude and latitude")?;
        let corners = path.into_iter().step_by(STEPS).take(4).collect();
        Ok(antimeridian::cut(corners).into_iter().map(closed_anticlockwise).collect())
    }
}
