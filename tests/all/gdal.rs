//! No-data and maps, against what GDAL makes of the same files.

use crate::support::{Workspace, finish, oracle};
use c2net::Reading;
use c2net::data::{decode, find_images};
use serde_json::{Value, from_value};

fn with_cases(kind: &str) -> Option<(Workspace, Vec<Value>)> {
    let workspace = Workspace::new();
    finish(&mut oracle(&workspace, "write_with_gdal.py", ".")?).succeeds();
    let cases = serde_json::from_slice::<Value>(&workspace.read("cases.json")).unwrap()[kind].clone();
    Some((workspace, from_value(cases).unwrap()))
}

#[test]
fn no_data_is_where_gdal_has_it() {
    let Some((workspace, cases)) = with_cases("masks") else { return };
    // Every value that the files hold is brighter than black in this range, but for the lowest floats.
    let fixed = Reading { range: Some([0.0, 2000.0]), ..Reading::default() };
    for case in &cases {
        let path = workspace.path(case["file"].as_str().unwrap());
        let found: Vec<bool> = decode(&path, &fixed).unwrap().pixels().map(|pixel| pixel.0 != [0; 3]).collect();
        assert!(found == from_value::<Vec<bool>>(case["holds_data"].clone()).unwrap(), "{}", case["file"]);
        // A value that took part in the stretch would flatten the rest.
        let levels: std::collections::HashSet<u8> =
            decode(&path, &Reading::default()).unwrap().into_raw().into_iter().collect();
        assert!(levels.len() > 90 || case["is_whole"] == true, "{}", case["file"]);
    }
    assert!(cases.len() >= 20 && cases.iter().filter(|case| case["is_whole"] == true).count() == 3);
    assert!(find_images(&workspace.path("")).all(|path| path.unwrap().extension().unwrap() != "msk"));

    let read = |name: &str, bands| decode(&workspace.path(name), &Reading { bands, ..Reading::default() }).unwrap();
    assert!(read("infrared.tif", None) == read("mask-True.tif", None));
    assert!(read("infrared.tif", Some([1, 2, 3])) == read("place-0.tif", None));
}

#[test]
fn geojson_lies_where_gdal_puts_it_or_is_refused() {
    let Some((workspace, cases)) = with_cases("places") else { return };
    workspace.model("model", &["a", "b"]);
    let files: Vec<&str> = cases.iter().map(|case| case["file"].as_str().unwrap()).collect();
    let run = workspace
        .c2net(&format!("predict model {} --format geojson", files.join(" ")))
        .fails(1, &["--crs source", "a pole"]);
    let collection: Value = serde_json::from_str(&run.stdout).unwrap();
    assert!(collection.get("crs").is_none());
    let mut cut = 0;
    for (index, case) in cases.iter().enumerate() {
        let geometry = &collection["features"][index]["geometry"];
        assert_eq!(geometry.is_null(), case["corners"].is_null(), "{case}\n{}", run.stderr);
        let Ok(corners) = from_value::<Vec<[f64; 2]>>(case["corners"].clone()) else { continue };
        let coordinates = geometry["coordinates"].clone();
        let polygons: Vec<[Vec<[f64; 2]>; 1]> =
            from_value(if geometry["type"] == "Polygon" { vec![coordinates].into() } else { coordinates }).unwrap();
        cut += polygons.len() - 1;
        for [ring] in &polygons {
            let area: f64 = ring.windows(2).map(|edge| (edge[0][0] - edge[1][0]) * (edge[0][1] + edge[1][1])).sum();
            let is_local = ring.iter().all(|point| point[0].abs() <= 180.0 && (point[0] - ring[0][0]).abs() < 1.0);
            assert!(area > 0.0 && is_local && ring.first() == ring.last(), "{case}: {ring:?}");
        }
        // About two metres, which is what the choice of a datum's shift can make.
        let is_near = |a: [f64; 2], b: &[f64; 2]| {
            ((a[0] - b[0] + 540.0) % 360.0 - 180.0).abs() < 2e-5 && (a[1] - b[1]).abs() < 2e-5
        };
        let points = || polygons.iter().flatten().flatten();
        assert!(corners.into_iter().all(|corner| points().any(|point| is_near(corner, point))), "{case}: {geometry}");
    }
    assert_eq!(cut, 2);

    workspace
        .c2net("predict model place-10.tif place-15.tif --format geojson --crs source")
        .fails(1, &["the earlier results are in"]);
    workspace.write("place-0.tif.aux.xml", "<PAMDataset><GeoTransform>5, 1, 0, 9, 0, -1</GeoTransform></PAMDataset>");
    workspace.c2net("predict model place-0.tif --format geojson").fails(1, &["is placed anew"]);
}
