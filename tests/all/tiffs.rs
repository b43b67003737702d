//! TIFFs that another writer made, against the pixels that it was given.

use crate::support::{Workspace, finish, oracle};
use c2net::data::{Scene, Window, decode};
use c2net::{Reading, Region};
use serde_json::{Value, json};

fn with_tiffs() -> Option<Workspace> {
    let workspace = Workspace::new();
    finish(&mut oracle(&workspace, "write_tiffs.py", ".")?).succeeds();
    Some(workspace)
}

fn every_file_gives_its_pixels(workspace: &Workspace) {
    let cases: Vec<Value> = serde_json::from_slice(&workspace.read("cases.json")).unwrap();
    let failure = |case: &Value| {
        let reading = Reading { bands: serde_json::from_value(case["bands"].clone()).unwrap(), ..Reading::default() };
        let found =
            decode(&workspace.path(case["file"].as_str().unwrap()), &reading).map_err(|error| error.to_string());
        match (found, case["expected"].as_str().map(|name| workspace.read(name))) {
            (Ok(found), Some(expected)) => {
                let worst = found.iter().zip(&expected).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
                (found.len() != expected.len() || u64::from(worst) > case["tolerance"].as_u64().unwrap())
                    .then(|| format!("{case}: off by {worst}"))
            }
            (Err(cause), None) if cause.contains("--bands") || cause.contains("no-data") => None,
            (other, _) => Some(format!("{case}: {:?}", other.err())),
        }
    };
    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    assert!(
        cases.len() > 2500 && failures.is_empty(),
        "{} failed:\n{}",
        failures.len(),
        failures[..failures.len().min(20)].join("\n")
    );
}

fn windows_are_parts_of_the_whole(workspace: &Workspace) {
    for name in [
        "tiles-True-lzw-True-u1-3.tif",
        "strips-False-zstd-True-u1-3.tif",
        "palette-tiles.tif",
        "jpeg-full-chroma-tiles.tif",
    ] {
        let (scene, reading) = (Scene::open(&workspace.path(name)).unwrap(), Reading::default());
        let whole = scene.read(scene.whole(), &reading).unwrap();
        let part = scene.read(Window { x: 29, y: 13, width: 16, height: 24 }, &reading).unwrap();
        assert!(part == image::imageops::crop_imm(&whole, 29, 13, 16, 24).to_image(), "{name}");
    }
    let vast = Scene::open(&workspace.path("vast.tif")).unwrap();
    let read = |x| vast.read(vast.window(&Region { x, y: 9.0, width: 70.0, height: 30.0 }, None)?, &Reading::default());
    assert!(
        vast.read(vast.whole(), &Reading::default())
            .unwrap_err()
            .to_string()
            .contains("30000×30000, over the limit of 500")
    );
    assert!(read(5.0).is_ok() && read(20_000.0).unwrap_err().to_string().contains("no-data"));
}

fn geojson_places_boxes(workspace: &Workspace) {
    workspace.model("model", &["a", "b"]);
    workspace.write("boxes.csv", "x,y,width,height,id\n4,8,10,100,007\n");
    let run = workspace.c2net("predict model utm.tif degrees.tif palette-tiles.tif --boxes boxes.csv --format geojson");
    let mixed: Value =
        serde_json::from_str(&run.fails(1, &["the earlier results are in", "has no GeoTIFF transform"]).stdout)
            .unwrap();
    assert_eq!(mixed["crs"]["properties"]["name"], "urn:ogc:def:crs:EPSG::32631");
    let ring = json!([[[102.0, 48.0], [102.0, 40.75], [107.0, 40.75], [107.0, 48.0], [102.0, 48.0]]]);
    assert_eq!(mixed["features"][0]["geometry"]["coordinates"], ring);
    assert!(mixed["features"][0]["properties"]["id"] == "007" && mixed["features"][1]["geometry"].is_null());
    let whole: Value =
        serde_json::from_str(&workspace.c2net("predict model degrees.tif --format geojson").succeeds().stdout).unwrap();
    assert_eq!(whole["crs"]["properties"]["name"], "urn:ogc:def:crs:OGC:1.3:CRS84");
    assert_eq!(whole["features"][0]["geometry"]["coordinates"][0][0], json!([99.75, 50.125]));
}

fn a_model_remembers_its_bands(workspace: &Workspace) {
    let names = ["tiles-False-lzw-True-u2-8.tif", "strips-True-zlib-True-u2-4.tif"];
    for (class, name) in ["a", "b"].into_iter().zip(names) {
        workspace.write(&format!("data/{class}/1.tif"), workspace.read(name));
    }
    let train = "train data --out run --init model --epochs 1";
    workspace.c2net(train).fails(1, &["has 8 bands", "--bands 3,2,1"]);
    workspace.c2net(&format!("{train} --bands 4,2,1 --range 0,60000 --nodata 9")).succeeds();
    let answer = |options: &str| {
        workspace.c2net(&format!("predict run/model.safetensors data/a --format csv {options}")).succeeds().stdout
    };
    assert!(
        answer("") == answer("--bands 4,2,1 --range 0,60000")
            && answer("") != answer("--bands 1,2,3")
            && answer("") != answer("--range -5,200")
    );
    workspace.c2net("eval run/model.safetensors data --bands 5,2,1").fails(1, &["has 4 bands"]);
    workspace.c2net("predict run/model.safetensors data --range 9,1").fails(2, &["range must be"]);
}

/// One test, since writing the files is most of its time.
#[test]
fn every_layout_compression_predictor_depth_and_band_count() {
    let Some(workspace) = with_tiffs() else { return };
    every_file_gives_its_pixels(&workspace);
    windows_are_parts_of_the_whole(&workspace);
    geojson_places_boxes(&workspace);
    a_model_remembers_its_bands(&workspace);
}
