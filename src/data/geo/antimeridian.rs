//! Outlines in longitude and latitude, which RFC 7946 cuts in two at 180°.

type Point = [f64; 2];

/// A closed path of short steps, with longitudes that run on past ±180°. `None` if it goes round the world.
pub fn unwrapped(mut path: Vec<Point>) -> Option<Vec<Point>> {
    for index in 1..path.len() {
        path[index][0] -= 360.0 * ((path[index][0] - path[index - 1][0]) / 360.0).round();
    }
    ((path[0][0] - path.last()?[0]).abs() < 180.0).then_some(path)
}

/// The parts of an unwrapped convex polygon, each with longitudes within ±180°.
pub fn cut(polygon: Vec<Point>) -> Vec<Vec<Point>> {
    let west = polygon.iter().map(|point| point[0]).fold(f64::INFINITY, f64::min);
    let shifted =
        |points: Vec<Point>, degrees: f64| points.into_iter().map(|[x, y]| [x - degrees, y]).collect::<Vec<_>>();
    let polygon = shifted(polygon, 360.0 * ((west + 180.0) / 360.0).floor());
    if polygon.iter().all(|point| point[0] <= 180.0) {
        return vec![polygon];
    }
    let side = |sign: f64| {
        let mut part = Vec::new();
        for (from, to) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
            let [before, after] = [from, to].map(|point| sign * (point[0] - 180.0));
            part.extend((before >= 0.0).then_some(*from));
            part.extend(
                (before * after < 0.0).then(|| [180.0, from[1] + (to[1] - from[1]) * before / (before - after)]),
            );
        }
        part
    };
    vec![side(-1.0), shifted(side(1.0), 360.0)]
}
