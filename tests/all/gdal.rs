//! No-data and maps, against what GDAL makes of the same files.

use crate::support::{Workspace, finish, oracle};
use c2net::Reading;
use c2net::data::{decode, find_images};
use serde_json::{Value, from_value, json};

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
    let moved = workspace.c2net("predict model place-0.tif --format geojson --crs source").succeeds().stdout;
    assert!(moved.contains("[5.0,9.0]"), "{moved}");
}

#[test]
fn a_ship_has_the_position_and_size_that_gdal_gives_and_is_found_again_from_the_map() {
    let Some((workspace, cases)) = with_cases("ships") else { return };
    workspace.model("model", &["a", "b"]);
    workspace.write("ship.csv", "x1,y1,x2,y2,x3,y3,x4,y4\n6,14,30,4,35,16,11,26");
    for case in &cases {
        let [longitude, latitude]: [f64; 2] = from_value(case["centre"].clone()).unwrap();
        let [length, width]: [f64; 2] = from_value(case["sides"].clone()).unwrap();
        // The ship is 26 pixels long.
        let half_pixel = length / 52.0;
        let polygon = |ring: &Value| json!({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}});
        workspace.write("wgs84.geojson", polygon(&case["corners"]).to_string());
        let name = format!("urn:ogc:def:crs:{}", case["system"].as_str().unwrap().replace(':', "::"));
        let crs = json!({"type": "name", "properties": {"name": name}});
        workspace.write("source.geojson", json!({"crs": crs, "features": [polygon(&case["source"])]}).to_string());
        let files = from_value::<Vec<String>>(case["files"].clone()).unwrap().join(" ");
        for labels in ["ship.csv", "wgs84.geojson", "source.geojson"] {
            let answers = workspace
                .c2net(&format!("predict model {files} --boxes {labels} --format jsonl"))
                .succeeds()
                .json_lines();
            assert_eq!(answers.len(), 3, "{case}");
            for answer in answers {
                let number = |name: &str| answer[name].as_f64().unwrap_or(f64::NAN);
                let east = (number("longitude") - longitude) * latitude.to_radians().cos();
                assert!(111_320.0 * east.hypot(number("latitude") - latitude) < half_pixel, "{answer}\n{case}");
                assert!(
                    (number("length_m") - length).abs() < 0.1 && (number("width_m") - width).abs() < 0.1,
                    "{answer}\n{case}"
                );
                let [x, y]: [f64; 2] = from_value(answer["outline"][0].clone()).unwrap();
                assert!((x - 6.0).hypot(y - 14.0) < 0.5, "{answer}\n{case}");
            }
        }
    }
    assert_eq!(cases.len(), 6);
}
