//! Where a GeoTIFF's pixels lie, in its own coordinate system.

use super::Window;
use tiff_reader::Ifd;

const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
const KEY_DIRECTORY: u16 = 34735;
const KEY_TEXTS: u16 = 34737;
// Keys in that directory, and values of theirs.
const MODEL_TYPE: u16 = 1024;
const RASTER_TYPE: u16 = 1025;
const GEOGRAPHIC_SYSTEM: u16 = 2048;
const PROJECTED_SYSTEM: u16 = 3072;
const GEOGRAPHIC_MODEL: u16 = 2;
const PIXEL_IS_POINT: u16 = 2;
const USER_DEFINED: u16 = 32767;

pub struct Placement {
    /// Each coordinate is `[0] · column + [1] · row + [2]`, at the corners of pixels.
    affine: [[f64; 3]; 2],
    /// An OGC name, or the file's own words for a system that has no EPSG code.
    pub system: String,
}

impl Placement {
    pub(super) fn of(tags: &Ifd) -> Option<Self> {
        let numbers = |code| tags.tag(code).and_then(|tag| tag.value.as_f64_vec()).unwrap_or_default();
        let mut affine = match (&numbers(TRANSFORMATION)[..], &numbers(PIXEL_SCALE)[..], &numbers(TIE_POINTS)[..]) {
            (&[a, b, _, c, d, e, _, f, ..], ..) => [[a, b, c], [d, e, f]],
            (_, &[across, down, ..], &[column, row, _, x, y, ..]) => {
                [[across, 0.0, x - column * across], [0.0, -down, y + row * down]]
            }
            _ => return None,
        };
        let directory = tags.tag(KEY_DIRECTORY).and_then(|tag| tag.value.as_u16_slice()).unwrap_or_default();
        let key = |wanted| {
            directory
                .as_chunks()
                .0
                .iter()
                .skip(1)
                .find_map(|&[key, place, _, value]| (key == wanted && place == 0).then_some(value))
        };
        if key(RASTER_TYPE) == Some(PIXEL_IS_POINT) {
            affine.iter_mut().for_each(|row| row[2] -= (row[0] + row[1]) / 2.0);
        }
        let geographic = key(MODEL_TYPE).map_or(key(PROJECTED_SYSTEM).is_none(), |model| model == GEOGRAPHIC_MODEL);
        let system = match key(if geographic { GEOGRAPHIC_SYSTEM } else { PROJECTED_SYSTEM }) {
            // EPSG:4326 puts latitude first, and a GeoTIFF does not.
            Some(4326) => "urn:ogc:def:crs:OGC:1.3:CRS84".into(),
            Some(code @ 1..USER_DEFINED) => format!("urn:ogc:def:crs:EPSG::{code}"),
            _ => {
                let words = tags.tag(KEY_TEXTS).and_then(|tag| tag.value.as_str()).unwrap_or_default();
                format!("no EPSG code: {}", words.trim_end_matches(['\0', '|']))
            }
        };
        affine.as_flattened().iter().all(|value| value.is_finite()).then_some(Self { affine, system })
    }

    /// The window's outline, closed and anticlockwise, as GeoJSON wants it.
    pub fn ring(&self, Window { x, y, width, height }: Window) -> [[f64; 2]; 5] {
        let corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)];
        let mut ring = corners.map(|(column, row)| self.affine.map(|[a, b, c]| a * column as f64 + b * row as f64 + c));
        if self.affine[0][0] * self.affine[1][1] < self.affine[0][1] * self.affine[1][0] {
            ring.reverse();
        }
        ring
    }
}
