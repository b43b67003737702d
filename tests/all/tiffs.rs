//! TIFFs that another writer made, against the pixels that it was given.

use crate::support::{C2NET, Finished, Workspace, chip_of, encode, finish, oracle};
use c2net::data::{Scene, Window, decode};
use c2net::{Reading, Region};
use image::{ImageFormat, RgbImage};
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
        let scene = Scene::open(&workspace.path(name)).unwrap();
        let reading = Reading::default();
        let whole = scene.read(scene.whole(), &reading).unwrap();
        let part = scene.read(Window { x: 29, y: 13, width: 16, height: 24 }, &reading).unwrap();
        assert!(part == image::imageops::crop_imm(&whole, 29, 13, 16, 24).to_image(), "{name}");
    }
    for name in ["tall-None-False.tif", "tall-lzw-True.tif", "tall-zlib-False.tif", "tall-zstd-True.tif"] {
        let scene = Scene::open(&workspace.path(name)).unwrap();
        let reading = Reading::default();
        let whole = decode(&workspace.path(name), &reading).unwrap();
        // Upwards, so that the streams must start again.
        for y in [1400, 1080, 3] {
            let part = scene.read(Window { x: 500, y, width: 40, height: 70 }, &reading).unwrap();
            assert!(part == image::imageops::crop_imm(&whole, 500, y as u32, 40, 70).to_image(), "{name}");
        }
        let bytes = workspace.read(name);
        let cut = Scene::from_bytes(name.as_ref(), &bytes[..bytes.len() * 9 / 10]).unwrap();
        assert!(cut.read(cut.whole(), &reading).unwrap_err().to_string().contains("truncated"));
    }
    let vast = Scene::open(&workspace.path("vast.tif")).unwrap();
    let read = |x| {
        vast.read(
            Region { x, y: 9.0, width: 70.0, height: 30.0 }.clipped(vast.view(None)?.sides()).unwrap(),
            &Reading::default(),
        )
    };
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
    let run = workspace
        .c2net("predict model utm.tif degrees.tif palette-tiles.tif --boxes boxes.csv --format geojson --crs source");
    let mixed: Value =
        serde_json::from_str(&run.fails(1, &["the earlier results are in", "has no GeoTIFF transform"]).stdout)
            .unwrap();
    assert_eq!(mixed["crs"]["properties"]["name"], "urn:ogc:def:crs:EPSG::32631");
    let ring = json!([[[102.0, 48.0], [102.0, 40.75], [107.0, 40.75], [107.0, 48.0], [102.0, 48.0]]]);
    assert_eq!(mixed["features"][0]["geometry"]["coordinates"], ring);
    assert!(mixed["features"][0]["properties"]["id"] == "007" && mixed["features"][1]["geometry"].is_null());
    let whole: Value = serde_json::from_str(
        &workspace.c2net("predict model degrees.tif --format geojson --crs source").succeeds().stdout,
    )
    .unwrap();
    assert_eq!(whole["crs"]["properties"]["name"], "urn:ogc:def:crs:OGC:1.3:CRS84");
    assert_eq!(whole["features"][0]["geometry"]["coordinates"][0][0], json!([99.75, 50.125]));
}

fn a_box_takes_the_memory_of_a_box(workspace: &Workspace) {
    let limited = |options: &str| {
        let script =
            format!("ulimit -v 900000; exec \"$0\" predict model one-strip.tif --device cpu --threads 2 {options}");
        finish(workspace.command("sh", "-c").args([&script, C2NET]))
    };
    workspace.write("corner.csv", "x,y,width,height\n19955,19963,45,37\n");
    let answer = |run: Finished| run.succeeds().json_lines()[0]["logits"].clone();
    assert_eq!(
        answer(limited("--boxes corner.csv --format jsonl --logits")),
        answer(workspace.c2net("predict model utm.tif --format jsonl --logits"))
    );
    assert!(!limited("").fails(1, &["MiB of memory"]).stderr.contains("damaged"));
}

fn a_model_remembers_its_bands(workspace: &Workspace) {
    let names = ["tiles-False-lzw-True-u2-8.tif", "strips-True-zlib-True-u2-4.tif"];
    for (class, name) in ["a", "b"].into_iter().zip(names) {
        workspace.write(&format!("data/{class}/1.tif"), workspace.read(name));
    }
    // It has no fourth band, and must not make photographs count as files like the others.
    workspace.write("data/a/synthetic-000000.png", encode(&RgbImage::new(8, 8).into(), ImageFormat::Png));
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
    workspace
        .c2net("eval run/model.safetensors data --bands 5,2,1 --include-training-images")
        .fails(1, &["has 4 bands"]);
    workspace.c2net("predict run/model.safetensors data --range 9,1").fails(2, &["range must be"]);

    // Files of other kinds are read as if it remembered nothing.
    workspace.ships("pictures", &[("a", 2), ("b", 2)]);
    for other in ["pictures/a/0.png", "strips-False-None-False-u2-3.tif"] {
        let run = format!("predict run/model.safetensors {other} --explain why --format jsonl");
        let seen = workspace.c2net(&run).succeeds().json_lines()[0]["explain"][0].as_str().unwrap().to_owned();
        let plain = chip_of(&workspace.path(other), 32, &Reading::default()).unwrap();
        assert!(image::open(workspace.path(&seen)).unwrap().into_rgb8().into_raw() == plain, "{other}");
    }
    let inherits = |data: &str| {
        workspace.c2net(&format!("train {data} --out {data}.run --init run/model.safetensors --epochs 1")).succeeds();
        workspace.text(&format!("{data}.run/config.toml")).contains("bands")
    };
    assert!(inherits("data") && !inherits("pictures"));
    workspace.write("pictures/b/9.tif", workspace.read(names[0]));
    workspace.c2net("train pictures --out mixed --init run/model.safetensors").fails(1, &["--bands"]);
}

/// One test, since writing the files is most of its time.
#[test]
fn every_layout_compression_predictor_depth_and_band_count() {
    let Some(workspace) = with_tiffs() else { return };
    every_file_gives_its_pixels(&workspace);
    windows_are_parts_of_the_whole(&workspace);
    geojson_places_boxes(&workspace);
    a_box_takes_the_memory_of_a_box(&workspace);
    a_model_remembers_its_bands(&workspace);
}
