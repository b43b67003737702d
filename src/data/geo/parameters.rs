//! Projections that a GeoTIFF gives by their parameters, and not by a code.

use super::keys::Keys;
use proj_core::ProjectionMethod::{self, *};

const PROJECTION: u16 = 3074;
const METHOD: u16 = 3075;
// Writers differ in which key holds a parameter, so each has the keys of a natural origin, a false origin and a centre.
const FIRST_PARALLEL: &[u16] = &[3078];
const SECOND_PARALLEL: &[u16] = &[3079];
const LONGITUDE: &[u16] = &[3095, 3080, 3084, 3088];
const LATITUDE: &[u16] = &[3081, 3085, 3089];
const EASTING: &[u16] = &[3082, 3086, 3090];
const NORTHING: &[u16] = &[3083, 3087, 3091];
const SCALE: &[u16] = &[3092, 3093];

fn utm(zone: u16, false_northing: f64) -> ProjectionMethod {
    let lon0 = 6.0 * f64::from(zone) - 183.0;
    TransverseMercator { lon0, lat0: 0.0, k0: 0.9996, false_easting: 500_000.0, false_northing }
}

/// `None` for a method that is not read.
pub fn method(keys: &Keys<'_>, metres_per_unit: f64) -> Option<ProjectionMethod> {
    match keys.code(PROJECTION) {
        Some(code @ 16001..=16060) => return Some(utm(code - 16000, 0.0)),
        Some(code @ 16101..=16160) => return Some(utm(code - 16100, 10_000_000.0)),
        _ => {}
    }
    let number = |choices: &[u16]| choices.iter().find_map(|&key| keys.numbers(key).first().copied());
    let lon0 = number(LONGITUDE)?;
    let lat0 = number(LATITUDE).unwrap_or(0.0);
    let k0 = number(SCALE).unwrap_or(1.0);
    let [false_easting, false_northing] = [EASTING, NORTHING].map(|key| number(key).unwrap_or(0.0) * metres_per_unit);
    let [first, second] = [FIRST_PARALLEL, SECOND_PARALLEL].map(number);
    Some(match keys.code(METHOD)? {
        1 => TransverseMercator { lon0, lat0, k0, false_easting, false_northing },
        7 if lat0 == 0.0 => Mercator { lon0, lat_ts: first.unwrap_or(0.0), k0, false_easting, false_northing },
        8 => LambertConformalConic { lon0, lat0, lat1: first?, lat2: second?, k0: 1.0, false_easting, false_northing },
        9 => LambertConformalConic { lon0, lat0, lat1: lat0, lat2: lat0, k0, false_easting, false_northing },
        10 => LambertAzimuthalEqualArea { lon0, lat0, false_easting, false_northing },
        11 => AlbersEqualArea { lon0, lat0, lat1: first?, lat2: second?, false_easting, false_northing },
        12 => AzimuthalEquidistant { lon0, lat0, false_easting, false_northing },
        15 => PolarStereographic { lon0, lat_ts: number(LATITUDE)?, k0, false_easting, false_northing },
        16 => ObliqueStereographic { lon0, lat0, k0, false_easting, false_northing },
        18 => CassiniSoldner { lon0, lat0, false_easting, false_northing },
        22 => AmericanPolyconic { lon0, lat0, false_easting, false_northing },
        _ => return None,
    })
}
