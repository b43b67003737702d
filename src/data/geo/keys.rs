//! A GeoTIFF's keys, and the coordinate system that they describe.

use proj_core::{CrsDef, LinearUnit, ProjectedCrsDef, lookup_epsg};
use tiff_reader::Ifd;

// Tags.
const DIRECTORY: u16 = 34735;
const NUMBERS: u16 = 34736;
const TEXTS: u16 = 34737;
// Keys.
const MODEL_TYPE: u16 = 1024;
const RASTER_TYPE: u16 = 1025;
const GEOGRAPHIC_SYSTEM: u16 = 2048;
const DATUM: u16 = 2050;
const PRIME_MERIDIAN: u16 = 2051;
const ANGULAR_UNIT: u16 = 2054;
const ELLIPSOID: u16 = 2056;
const SEMI_MAJOR_AXIS: u16 = 2057;
const INVERSE_FLATTENING: u16 = 2059;
const MERIDIAN_LONGITUDE: u16 = 2061;
const SHIFT_TO_WGS84: u16 = 2062;
const PROJECTED_SYSTEM: u16 = 3072;
const LINEAR_UNIT: u16 = 3076;
const LINEAR_UNIT_SIZE: u16 = 3077;
// Their values.
const GEOGRAPHIC_MODEL: u16 = 2;
const PIXEL_IS_POINT: u16 = 2;
const USER_DEFINED: u16 = 32767;
pub const WGS84: u16 = 4326;

/// A GeoTIFF's key directory, with the numbers and texts that it points into.
pub struct Keys<'a> {
    /// Each is the key, the tag that holds its value or else 0, the count, and the value or its place.
    entries: &'a [[u16; 4]],
    numbers: Vec<f64>,
    texts: &'a str,
}

pub fn from_registry(code: u16) -> Result<CrsDef, String> {
    lookup_epsg(code.into())
        .and_then(|system| system.horizontal_crs())
        .ok_or(format!("is in EPSG:{code}, which cannot be reprojected"))
}

/// The OGC name of a system.
pub fn urn(code: u32) -> String {
    // EPSG:4326 puts latitude first, and our coordinates do not.
    if code == u32::from(WGS84) {
        "urn:ogc:def:crs:OGC:1.3:CRS84".into()
    } else {
        format!("urn:ogc:def:crs:EPSG::{code}")
    }
}

impl<'a> Keys<'a> {
    pub fn of(tags: &'a Ifd) -> Self {
        let directory = tags.tag(DIRECTORY).and_then(|tag| tag.value.as_u16_slice()).unwrap_or_default();
        Self {
            entries: directory.as_chunks().0.get(1..).unwrap_or_default(),
            numbers: tags.tag(NUMBERS).and_then(|tag| tag.value.as_f64_vec()).unwrap_or_default(),
            texts: tags.tag(TEXTS).and_then(|tag| tag.value.as_str()).unwrap_or_default(),
        }
    }

    fn value(&self, wanted: u16) -> Option<u16> {
        self.entries.iter().find_map(|&[key, tag, _, value]| (key == wanted && tag == 0).then_some(value))
    }

    /// A value that is an entry in a registry.
    pub fn code(&self, key: u16) -> Option<u16> {
        self.value(key).filter(|code| (1..USER_DEFINED).contains(code))
    }

    pub fn numbers(&self, wanted: u16) -> &[f64] {
        let entry = self.entries.iter().find(|entry| entry[..2] == [wanted, NUMBERS]);
        entry.and_then(|&[.., count, first]| self.numbers.get(first.into()..)?.get(..count.into())).unwrap_or_default()
    }

    pub fn pixel_is_point(&self) -> bool {
        self.value(RASTER_TYPE) == Some(PIXEL_IS_POINT)
    }

    /// Whether the file says anything of its coordinate system.
    pub fn has_system(&self) -> bool {
        self.value(GEOGRAPHIC_SYSTEM).or(self.value(PROJECTED_SYSTEM)).is_some()
    }

    fn is_geographic(&self) -> bool {
        self.value(MODEL_TYPE).map_or(self.value(PROJECTED_SYSTEM).is_none(), |model| model == GEOGRAPHIC_MODEL)
    }

    fn system_code(&self) -> Option<u16> {
        self.code(if self.is_geographic() { GEOGRAPHIC_SYSTEM } else { PROJECTED_SYSTEM })
    }

    /// An OGC name. A system without a code has the file's words and numbers, since the words are often just "unknown".
    pub fn name(&self) -> String {
        match self.system_code() {
            Some(code) => urn(code.into()),
            None => {
                let codes = self.entries.iter().filter(|entry| entry[0] > RASTER_TYPE && entry[1] == 0);
                let codes: Vec<u16> = codes.map(|entry| entry[3]).collect();
                format!("no EPSG code: {} {codes:?} {:?}", self.texts.trim_end_matches(['\0', '|']), self.numbers)
            }
        }
    }

    fn metres_per_unit(&self) -> Option<f64> {
        match self.value(LINEAR_UNIT)? {
            9001 => Some(1.0),
            9002 => Some(LinearUnit::foot().meters_per_unit()),
            9003 => Some(LinearUnit::us_survey_foot().meters_per_unit()),
            9036 => Some(1000.0),
            _ => self.numbers(LINEAR_UNIT_SIZE).first().copied(),
        }
    }

    /// The geographic system of one that has no code. `None` unless it is in degrees from Greenwich on a known datum.
    fn base(&self) -> Option<u16> {
        let is_zero = |key| self.numbers(key).iter().all(|&number| number == 0.0);
        let is_usual = matches!(self.value(ANGULAR_UNIT), None | Some(9102 | 9122))
            && matches!(self.code(PRIME_MERIDIAN), None | Some(8901))
            && is_zero(MERIDIAN_LONGITUDE);
        // The code of a datum's geographic system is its own less 2000.
        let of_datum = self.code(DATUM).filter(|datum| (6100..6800).contains(datum)).map(|datum| datum - 2000);
        // With no datum named, WGS 84's ellipsoid or GRS 80 stands for WGS 84, as it does in PROJ.
        let has_its_size = self.numbers(SEMI_MAJOR_AXIS) == [6_378_137.0]
            && self.numbers(INVERSE_FLATTENING).first().is_some_and(|inverse| (inverse - 298.257_223).abs() < 1e-5);
        let is_wgs84 = (matches!(self.code(ELLIPSOID), Some(7019 | 7030)) || has_its_size) && is_zero(SHIFT_TO_WGS84);
        let unnamed = (is_wgs84 && self.code(DATUM).is_none()).then_some(WGS84);
        self.code(GEOGRAPHIC_SYSTEM)
            .filter(|code| !(4800..4830).contains(code))
            .or(of_datum)
            .or(unnamed)
            .filter(|_| is_usual)
    }

    pub fn system(&self) -> Result<CrsDef, String> {
        if let Some(code) = self.system_code() {
            let system = from_registry(code)?;
            let units = system.as_projected().map(ProjectedCrsDef::linear_unit_to_meter).zip(self.metres_per_unit());
            if units.is_some_and(|(own, given)| (own / given - 1.0).abs() > 1e-9) {
                return Err(format!("is in EPSG:{code}, but in another unit than that has"));
            }
            return Ok(system);
        }
        let unknown = || "has a coordinate system with no EPSG code, which cannot be reprojected".to_owned();
        // Web Mercator's keys are those of a true Mercator, and only its name tells that it lies up to 40 km away.
        let is_web_mercator =
            ["auxiliary_sphere", "pseudo"].iter().any(|word| self.texts.to_lowercase().contains(word));
        let base = from_registry(self.base().filter(|_| !is_web_mercator).ok_or_else(unknown)?)?;
        if self.is_geographic() {
            return Ok(base);
        }
        let unit = self
            .metres_per_unit()
            .and_then(|metres| LinearUnit::from_meters_per_unit(metres).ok())
            .ok_or_else(unknown)?;
        let method = super::parameters::method(self, unit.meters_per_unit()).ok_or_else(unknown)?;
        let code = base.epsg();
        let datum = base.datum().clone();
        Ok(CrsDef::Projected(ProjectedCrsDef::new_with_base_geographic_crs(0, code, datum, method, unit, "")))
    }
}
