//! From a scene's coordinate system to longitude and latitude in WGS 84.

use super::keys::{WGS84, from_registry};
use proj_core::{AreaOfInterest, Coord, CrsDef, ProjectionMethod, SelectionOptions, Transform};

/// In degrees of latitude. No real datum lies so far from WGS 84.
const LARGEST_SHIFT: f64 = 0.02;
/// Of GRS 80 and WGS 84. Datums with it are modern, and lie within a few metres of each other unless a shift is published.
const MODERN_AXIS: f64 = 6_378_137.0;

/// A transformation from one system, with the datum shift that suits its scene.
pub struct ToWgs84(Transform);

impl ToWgs84 {
    /// An old datum has another shift in each region, so it takes the scene's `centre`.
    pub fn new(system: &CrsDef, centre: [f64; 2]) -> Result<Self, String> {
        let method = system.as_projected().map(|projected| projected.method());
        if matches!(method, Some(ProjectionMethod::EquidistantCylindrical { .. })) {
            return Err("is equidistant cylindrical, which programs draw in two ways, kilometres apart".into());
        }
        let refusal = |_| format!("is in {}, which has no known way to WGS 84", system.name());
        let base = from_registry(system.base_geographic_crs_epsg().unwrap_or_default().try_into().unwrap_or_default())?;
        let unshifted = Self(Transform::from_crs_defs(system, &base).map_err(refusal)?);
        let [longitude, latitude] = unshifted.convert(centre)?;
        let area = AreaOfInterest::geographic_point(Coord::new(longitude, latitude));
        let options = SelectionOptions::new().with_area_of_interest(area);
        let shifted = match Transform::from_crs_defs_with_selection_options(system, &from_registry(WGS84)?, options) {
            Ok(transform) => Self(transform),
            Err(_) if system.datum().ellipsoid().semi_major_axis() == MODERN_AXIS => return Ok(unshifted),
            Err(cause) => return Err(refusal(cause)),
        };
        let is_plausible = (shifted.convert(centre)?[1] - latitude).abs() < LARGEST_SHIFT;
        is_plausible
            .then_some(shifted)
            .ok_or(format!("is in {}, whose shift to WGS 84 is not to be trusted", system.name()))
    }

    pub fn convert(&self, [x, y]: [f64; 2]) -> Result<[f64; 2], String> {
        // Some scenes count longitudes from 0 to 360.
        let x = if self.0.source_crs().is_geographic() && x.abs() > 180.0 { x - 360.0 * x.signum() } else { x };
        self.0.convert((x, y)).map(Into::into).map_err(|cause| format!("lies where it cannot be reprojected ({cause})"))
    }
}
