//! Distances on the ground, which no projection's own units give truly.

use crate::data::Point;

const SEMI_MAJOR_AXIS: f64 = 6_378_137.0;
const ECCENTRICITY_SQUARED: f64 = 6.694_379_990_14e-3;

/// A point in metres from the Earth's centre.
pub type Geocentric = [f64; 3];

pub fn geocentric([longitude, latitude]: Point) -> Geocentric {
    let (sine, cosine) = latitude.to_radians().sin_cos();
    let radius = SEMI_MAJOR_AXIS / (1.0 - ECCENTRICITY_SQUARED * sine * sine).sqrt();
    let longitude = longitude.to_radians();
    [radius * cosine * longitude.cos(), radius * cosine * longitude.sin(), radius * (1.0 - ECCENTRICITY_SQUARED) * sine]
}

fn dot(a: Geocentric, b: Geocentric) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn from_to(from: Geocentric, to: Geocentric) -> Geocentric {
    std::array::from_fn(|axis| to[axis] - from[axis])
}

/// The straight line between two points, in metres.
pub fn distance(a: Geocentric, b: Geocentric) -> f64 {
    dot(from_to(a, b), from_to(a, b)).sqrt()
}

/// The longer and the shorter side of the smallest rectangle that holds the outline and lies along one of its edges.
pub fn length_and_width(outline: &[Point]) -> [f64; 2] {
    let [longitude, latitude] = outline[0].map(f64::to_radians);
    let east = [-longitude.sin(), longitude.cos(), 0.0];
    let north = [-latitude.sin() * longitude.cos(), -latitude.sin() * longitude.sin(), latitude.cos()];
    let origin = geocentric(outline[0]);
    let flat = |&point: &Point| [east, north].map(|axis| dot(axis, from_to(origin, geocentric(point))));
    let points: Vec<Point> = outline.iter().map(flat).collect();
    let extent = |[x, y]: Point| {
        let along = || points.iter().map(|point| point[0] * x + point[1] * y);
        along().fold(f64::MIN, f64::max) - along().fold(f64::MAX, f64::min)
    };
    let sides_along = |(from, to): (&Point, &Point)| {
        let (sine, cosine) = (to[1] - from[1]).atan2(to[0] - from[0]).sin_cos();
        [extent([cosine, sine]), extent([-sine, cosine])]
    };
    let rectangles = points.iter().zip(points.iter().cycle().skip(1)).map(sides_along);
    let [a, b] = rectangles.min_by(|a, b| (a[0] * a[1]).total_cmp(&(b[0] * b[1]))).unwrap_or_default();
    [a.max(b), a.min(b)]
}
