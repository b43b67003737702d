//! From a scene's coordinate system to longitude and latitude in WGS 84.

use super::keys::{WGS84, from_registry};
use proj_core::{AreaOfInterest, Coord, CrsDef, ProjectionMethod, SelectionOptions, Transform};

/// In degrees of latitude. No real datum lies so far from WGS 84.
const LARGEST_SHIFT: f64 = 0.02;
/// Of GRS 80 and WGS 84. Datums with it are modern, and lie within a few metres of each other unless a shift is published.
const MODERN_AXIS: f64 = 6_378_137.0;
const WEB_MERCATOR: u16 = 3857;

/// The system of an EPSG code or its URN, or of well-known text. Its first coordinate is the longitude or the easting.
pub fn named_system(name: &str) -> Result<CrsDef, String> {
    let name = name.trim();
    if name.ends_with("CRS84") {
        return from_registry(WGS84);
    }
    // A URN has the registry's order of axes, which no GeoJSON or world file follows.
    let code = name.rsplit([':', '/']).next().and_then(|code| code.parse().ok());
    if let Some(code) = code.filter(|_| name.to_uppercase().contains("EPSG")) {
        return from_registry(code);
    }
    from_text(name)
}

/// The EPSG code with which well-known text ends, which is that of the whole system.
fn closing_code(text: &str) -> Option<u16> {
    let code = text.rsplit_once(r#"AUTHORITY["EPSG",""#)?.1.strip_suffix(r#""]]"#)?;
    code.parse().ok()
}

fn from_text(name: &str) -> Result<CrsDef, String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        format!("has a coordinate system that cannot be read ({cause}); name it by its code, such as EPSG:27700")
    };
    // GDAL writes Web Mercator as the plain one with an extension, which the parser would pass over.
    let has_extension = name.contains("EXTENSION[");
    let system = match (proj_wkt::parse_crs(name), closing_code(name)) {
        (_, Some(WEB_MERCATOR)) => return from_registry(WEB_MERCATOR),
        _ if has_extension => return Err(unreadable(&"it has an extension")),
        // Both axes of a polar grid run north or south, which the parser refuses.
        (Err(_), Some(code)) if name.contains("Polar_Stereographic") => return from_registry(code),
        (parsed, _) => parsed.map_err(|cause| unreadable(&cause))?,
    };
    let first_axis =
        name.to_uppercase().split("AXIS[").nth(1).and_then(|axis| axis.split(']').next()).map(String::from);
    match u16::try_from(system.epsg()) {
        Ok(code @ 1..) => from_registry(code),
        _ if first_axis.is_some_and(|axis| axis.contains("NORTH") || axis.contains("LAT")) => {
            Err("has a coordinate system with no EPSG code whose northing comes first".into())
        }
        _ => Ok(system),
    }
}

/// A transformation from one system, with the datum shift that suits its scene.
pub struct ToWgs84(Transform);

impl ToWgs84 {
    /// An old datum has another shift in each region, so it takes the scene's `centre`.
    pub fn new(system: &CrsDef, centre: [f64; 2]) -> Result<Self, String> {
        let method = system.as_projected().map(|projected| projected.method());
        if matches!(method, Some(ProjectionMethod::EquidistantCylindrical { .. })) {
            return Err("is equidistant cylindrical, which programs draw in two ways, kilometres apart".into());
        }
        let name = if system.name().is_empty() { "a system of its own" } else { system.name() };
        let refusal = |_| format!("is in {name}, which has no known way to WGS 84");
        let is_modern = system.datum().ellipsoid().semi_major_axis() == MODERN_AXIS;
        let base =
            system.base_geographic_crs_epsg().and_then(|code| u16::try_from(code).ok()).filter(|&code| code != 0);
        let base = base
            .or(is_modern.then_some(WGS84))
            .ok_or("is on a datum with no EPSG code, which cannot be reprojected; name its system by its code")?;
        let base = from_registry(base)?;
        let unshifted = Self(Transform::from_crs_defs(system, &base).map_err(refusal)?);
        let [longitude, latitude] = unshifted.convert(centre)?;
        let area = AreaOfInterest::geographic_point(Coord::new(longitude, latitude));
        let options = SelectionOptions::new().with_area_of_interest(area);
        let shifted = match Transform::from_crs_defs_with_selection_options(system, &from_registry(WGS84)?, options) {
            Ok(transform) => Self(transform),
            Err(_) if is_modern => return Ok(unshifted),
            Err(cause) => return Err(refusal(cause)),
        };
        let is_plausible = (shifted.convert(centre)?[1] - latitude).abs() < LARGEST_SHIFT;
        is_plausible
            .then_some(shifted)
            .ok_or(format!("is in {}, whose shift to WGS 84 is not to be trusted", system.name()))
    }

    /// The way back. It gives `None` for a place that the system cannot hold, and longitudes near those of `centre`.
    pub fn inverse(&self, centre: [f64; 2]) -> Result<impl Fn([f64; 2]) -> Option<[f64; 2]> + use<>, String> {
        let inverse =
            self.0.inverse().map_err(|cause| format!("is in a system with no way back from WGS 84 ({cause})"))?;
        let is_geographic = self.0.source_crs().is_geographic();
        Ok(move |[longitude, latitude]: [f64; 2]| {
            let (x, y): (f64, f64) = inverse.convert((longitude, latitude)).ok()?;
            let turns = if is_geographic { ((x - centre[0]) / 360.0).round() } else { 0.0 };
            Some([x - 360.0 * turns, y])
        })
    }

    pub fn convert(&self, [x, y]: [f64; 2]) -> Result<[f64; 2], String> {
        // Some scenes count longitudes from 0 to 360.
        let x = if self.0.source_crs().is_geographic() && x.abs() > 180.0 { x - 360.0 * x.signum() } else { x };
        self.0.convert((x, y)).map(Into::into).map_err(|cause| format!("lies where it cannot be reprojected ({cause})"))
    }
}
