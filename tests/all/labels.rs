//! Every format of labels, through `predict`.

use crate::support::{Workspace, encode, finish, seeded};
use c2net::engine::random::Stream;
use c2net::labels::{Labels, Source};
use image::{ImageFormat, Rgb, RgbImage};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const SIDES: [f64; 2] = [200.0, 120.0];
const CLASSES: [&str; 2] = ["tug", "oil tanker"];
const SCENES: [&str; 2] = ["bay.1", "port"];
/// The degrees of longitude and latitude in a pixel.
const STEP: f64 = 1e-5;

/// An oriented ship.
#[derive(Clone, Copy)]
struct Ship {
    scene: usize,
    class: usize,
    centre: [f64; 2],
    size: [f64; 2],
    degrees: f64,
}

const SHIPS: [Ship; 3] = [
    Ship { scene: 0, class: 1, centre: [60.0, 50.0], size: [70.0, 16.0], degrees: 30.0 },
    Ship { scene: 0, class: 0, centre: [150.0, 80.0], size: [40.0, 10.0], degrees: -70.0 },
    Ship { scene: 1, class: 0, centre: [30.0, 95.0], size: [44.0, 20.0], degrees: 10.0 },
];

impl Ship {
    fn corners(&self) -> [[f64; 2]; 4] {
        let (sine, cosine) = self.degrees.to_radians().sin_cos();
        [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[along, across]| {
            let [x, y] = [along * self.size[0], across * self.size[1]];
            [self.centre[0] + cosine * x - sine * y, self.centre[1] + sine * x + cosine * y]
        })
    }

    /// The left, top, right and bottom of the whole pixels around it.
    fn edges(&self) -> [f64; 4] {
        let extreme = |axis: usize, pick: fn(f64, f64) -> f64| {
            self.corners().map(|corner| corner[axis]).into_iter().reduce(pick).unwrap()
        };
        [extreme(0, f64::min), extreme(1, f64::min), extreme(0, f64::max), extreme(1, f64::max)].map(f64::round)
    }

    fn bbox(&self) -> [f64; 4] {
        let [left, top, right, bottom] = self.edges();
        [left, top, right - left, bottom - top]
    }
}

fn joined(numbers: &[f64], separator: &str) -> String {
    numbers.iter().map(|number| format!("{number:.6}")).collect::<Vec<_>>().join(separator)
}

fn fractions(numbers: &[f64]) -> String {
    joined(&numbers.iter().zip(SIDES.iter().cycle()).map(|(number, side)| number / side).collect::<Vec<_>>(), " ")
}

/// The ships in every format, by each file's path. The first part of a path names the format.
fn in_every_format() -> BTreeMap<String, String> {
    let mut files = BTreeMap::<String, String>::new();
    let mut add =
        |path: &str, heading: &str, text: String| *files.entry(path.into()).or_insert(heading.into()) += &text;
    for ship in SHIPS {
        let Ship { centre: [cx, cy], size: [length, beam], degrees, class: number, .. } = ship;
        let scene = SCENES[ship.scene];
        let class = CLASSES[number];
        let corners = ship.corners();
        let corners = corners.as_flattened();
        let [left, top, right, bottom] = ship.edges();
        let [.., width, height] = ship.bbox();
        add(
            "size/a.csv",
            "path,x,y,width,height,label\n",
            format!("{scene}.png,{},{class}\n", joined(&ship.bbox(), ",")),
        );
        add("two/a.csv", "image,x1,y1,x2,y2,class\n", format!("{scene},{},{class}\n", joined(&ship.edges(), ",")));
        add(
            "turned/a.csv",
            "file,cx,cy,width,height,angle,name\n",
            format!("{scene}.png,{cx},{cy},{length},{beam},{degrees},{class}\n"),
        );
        add(
            &format!("four/{scene}.csv"),
            "x1,y1,x2,y2,x3,y3,x4,y4,category\n",
            format!("{},{class}\n", joined(corners, ",")),
        );
        let heading = ["imagesource:GoogleEarth\r\ngsd:null\r\n", ""][ship.scene];
        add(&format!("dota/{scene}.txt"), heading, format!("{} {class} {number}\r\n", joined(corners, " ")));
        let centred = [left + width / 2.0, top + height / 2.0, width, height];
        add(&format!("yolo/{scene}.txt"), "", format!("{number} {} 0.93\r", fractions(&centred)));
        add(&format!("obb/labels/{scene}.txt"), "", format!("{number} {}\n", fractions(corners)));
        let bounds =
            format!("<xmin>{}</xmin><ymin>{}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>", left + 1.0, top + 1.0);
        let heading = "<annotation><size><width>200</width><height>120</height></size>\n";
        add(
            &format!("voc/{scene}.xml"),
            heading,
            format!("<object><name>{class}</name><bndbox>{bounds}</bndbox></object>\n"),
        );
        let tags = [("cx", cx), ("cy", cy), ("w", length), ("h", beam), ("ang", degrees.to_radians())];
        let tags = tags.map(|(tag, value)| format!("<mbox_{tag}>{value}</mbox_{tag}>")).concat();
        let object = format!("<HRSC_Object><Class_ID>{class}</Class_ID>{tags}</HRSC_Object>\n");
        add(&format!("hrsc/{scene}.xml"), "<HRSC_Image><HRSC_Objects>\n", object);
    }
    for scene in SCENES {
        add(&format!("voc/{scene}.xml"), "", "</annotation>".into());
        add(&format!("hrsc/{scene}.xml"), "", "</HRSC_Objects></HRSC_Image>".into());
    }
    add("yolo/classes.txt", "", CLASSES.join("\r"));
    add("obb/data.yaml", "", "nc: 2\nnames:\n  0: tug\n  1: 'oil tanker'  # the larger\n".into());
    let annotations =
        SHIPS.map(|ship| json!({"image_id": 9 - ship.scene, "category_id": ship.class + 1, "bbox": ship.bbox()}));
    let images = [0, 1].map(
        |scene| json!({"id": 9 - scene, "file_name": format!("{}.png", SCENES[scene]), "width": 200, "height": 120}),
    );
    let categories = [0, 1].map(|class| json!({"id": class + 1, "name": CLASSES[class]}));
    add(
        "coco/a.json",
        "",
        format!("{:#}", json!({"images": images, "categories": categories, "annotations": annotations})),
    );
    add("results/a.json", "", json!(annotations).to_string());
    let features = SHIPS.map(|ship| {
        let ring = [0, 1, 2, 3, 0].map(|corner| ship.corners()[corner]).map(|[x, y]| [ship.scene as f64 + STEP * x, 50.0 - STEP * y]);
        json!({"type": "Feature", "properties": {"Class": CLASSES[ship.class]}, "geometry": {"type": "Polygon", "coordinates": [ring]}})
    });
    add("map/a.geojson", "", format!("{:#}", json!({"type": "FeatureCollection", "features": features})));
    files
}

fn with_scenes() -> Workspace {
    let workspace = Workspace::new();
    workspace.model("model", &CLASSES);
    for (number, scene) in SCENES.iter().enumerate() {
        let noise = |x: u32, y: u32| Stream::new(number as u64).bits((200 * y + x) as usize).to_le_bytes();
        let picture = RgbImage::from_fn(200, 120, |x, y| Rgb(noise(x, y)[..3].try_into().unwrap()));
        workspace.write(&format!("scenes/{scene}.png"), encode(&picture.into(), ImageFormat::Png));
        let world = [STEP, 0.0, 0.0, -STEP, number as f64 + STEP / 2.0, 50.0 - STEP / 2.0];
        workspace.write(&format!("scenes/{scene}.pgw"), world.map(|value| format!("{value}\n")).concat());
        workspace.write(&format!("scenes/{scene}.prj"), "EPSG:4326");
    }
    in_every_format().iter().for_each(|(path, text)| workspace.write(path, text));
    workspace
}

const PREDICT: &str = "predict model scenes --format jsonl --logits --boxes";

#[test]
fn the_same_ships_in_every_format_give_the_same_answers() {
    let workspace = with_scenes();
    let sources =
        ["two/a.csv", "turned/a.csv", "four", "dota", "yolo", "obb", "voc", "hrsc", "coco/a.json", "map/a.geojson"];
    let mut by_margin = Vec::new();
    for margin in [0.0, 0.25] {
        let answers =
            |source: &str| workspace.c2net(&format!("{PREDICT} {source} --margin {margin}")).succeeds().json_lines();
        let expected = answers("size/a.csv");
        for source in sources.into_iter().chain(["results/a.json --coco-images coco/a.json"]) {
            let found = answers(source);
            assert_eq!(found.len(), 3, "{source}");
            for ((found, expected), ship) in found.iter().zip(&expected).zip(SHIPS) {
                assert_eq!([&found["path"], &found["logits"]], [&expected["path"], &expected["logits"]], "{source}");
                let class = ["input_label", "class", "name", "category", "Class"]
                    .into_iter()
                    .find_map(|title| found[title].as_str());
                assert_eq!(class, Some(CLASSES[ship.class]), "{source}");
                let outline: Vec<[f64; 2]> = serde_json::from_value(found["outline"].clone()).unwrap_or_default();
                let is_oriented =
                    ["turned", "four", "dota", "obb", "hrsc", "map"].iter().any(|name| source.starts_with(name));
                let is_near = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-3;
                assert_eq!(outline.len(), if is_oriented { 4 } else { 0 }, "{source}");
                assert!(
                    outline.as_flattened().iter().zip(ship.corners().as_flattened()).all(is_near),
                    "{source}: {outline:?}"
                );
            }
        }
        by_margin.push(expected);
    }
    assert!(by_margin[0][0]["logits"] != by_margin[1][0]["logits"] && by_margin[0][0]["box"] == by_margin[1][0]["box"]);
    assert_eq!(workspace.c2net(&format!("{PREDICT} dota")).json_lines()[0]["difficult"], "1");
    assert_eq!(workspace.c2net(&format!("{PREDICT} yolo")).json_lines()[0]["confidence"], "0.93");

    let piped = finish(
        workspace
            .c2net_command(&format!("{PREDICT} -"))
            .stdin(std::fs::File::open(workspace.path("coco/a.json")).unwrap()),
    );
    assert_eq!(piped.succeeds().json_lines()[2]["logits"], by_margin[0][2]["logits"]);
    workspace.write("Task1_tug.txt", format!("port 0.5 {}\n", joined(SHIPS[2].corners().as_flattened(), " ")));
    let result = &workspace.c2net(&format!("{PREDICT} Task1_tug.txt")).succeeds().json_lines()[0];
    assert_eq!([&result["logits"], &result["input_label"]], [&by_margin[0][2]["logits"], &json!("tug")]);
}

#[test]
fn two_links_to_one_file_are_two_scenes() {
    let workspace = with_scenes();
    std::fs::remove_file(workspace.path("scenes/port.png")).unwrap();
    std::os::unix::fs::symlink("bay.1.png", workspace.path("scenes/port.png")).unwrap();
    for source in ["yolo", "size/a.csv"] {
        let answers = workspace.c2net(&format!("{PREDICT} {source}")).succeeds().json_lines();
        assert!(answers.len() == 3 && answers[2]["path"] == "scenes/port.png", "{source}");
    }
}

#[test]
fn a_bad_row_names_its_file_and_line_and_the_others_are_answered() {
    let files = in_every_format();
    for (source, file, [from, to], phrase, answered) in [
        (
            "dota",
            "dota/bay.1.txt",
            ["gsd:null", "gsd:null\n1 2 3 tug"],
            "line 3 of dota/bay.1.txt: expected four corners",
            3,
        ),
        (
            "yolo",
            "yolo/port.txt",
            ["0 0.", "0 30 90 44 20\n0 0."],
            "line 1 of yolo/port.txt: YOLO's numbers are fractions",
            3,
        ),
        ("yolo", "yolo/port.txt", ["0 0.", "2 0."], "classes.txt has no name for the class 2", 2),
        ("voc", "voc/port.xml", ["<xmin>", "<xmin>x"], "line 2 of voc/port.xml: xmin is", 2),
        ("voc", "voc/port.xml", ["200", "400"], "drawn on an image of 400×120, and this is 200×120", 2),
        ("hrsc", "hrsc/port.xml", ["</HRSC_Image>", ""], "hrsc/port.xml: the file is not sound XML", 2),
        (
            "coco/a.json",
            "coco/a.json",
            ["\"image_id\": 9", "\"image_id\": 3"],
            "line 27 of coco/a.json: there is no image with the id 3",
            2,
        ),
        ("map/a.geojson", "map/a.geojson", ["Polygon", "Point"], "line 4 of map/a.geojson: the feature is a Point", 2),
        ("map/a.geojson", "scenes/port.pgw", ["", "1e-5 0 0 -1e-5 7 7"], "lies in none of the inputs", 2),
        ("results/a.json", "results/a.json", ["[", "["], "--coco-images", 0),
        ("dota/port.txt", "dota/port.txt", ["", "not labels"], "is not DOTA, YOLO", 0),
    ] {
        let workspace = with_scenes();
        workspace.write(file, if from.is_empty() { to.into() } else { files[file].replacen(from, to, 1) });
        let lines = workspace.c2net(&format!("{PREDICT} {source}")).fails(1, &[phrase]).json_lines();
        assert_eq!(lines.iter().filter(|line| line["logits"].is_array()).count(), answered, "{phrase}");
    }
}

#[test]
fn answers_have_their_place_and_size_and_are_drawn_on_the_scene() {
    let workspace = with_scenes();
    let csv = workspace
        .c2net("predict model scenes --boxes dota --format csv --embeddings --annotate drawn")
        .succeeds()
        .stdout;
    let row: BTreeMap<String, String> = csv::Reader::from_reader(csv.as_bytes()).deserialize().next().unwrap().unwrap();
    let number = |title: &str| row[title].parse::<f64>().unwrap();
    assert!((number("longitude") - 60.0 * STEP).abs() < 1e-9 && (number("latitude") - 50.0 + 50.0 * STEP).abs() < 1e-9);
    assert!(
        (55.0..70.0).contains(&number("length_m"))
            && row["outline"].starts_with("POLYGON ((")
            && row.contains_key("embedding_255")
    );
    let map: Value =
        serde_json::from_str(&workspace.c2net("predict model scenes --boxes dota --format geojson").succeeds().stdout)
            .unwrap();
    workspace.write("again.geojson", map.to_string());
    let logits =
        |source: &str| workspace.c2net(&format!("{PREDICT} {source}")).succeeds().json_lines()[1]["logits"].clone();
    assert_eq!(logits("again.geojson"), logits("dota"));

    workspace.write("large.png", encode(&RgbImage::new(4096, 1000).into(), ImageFormat::Png));
    workspace.write("large.csv", "x,y,width,height\n2000,400,600,200");
    assert!(
        !workspace
            .c2net("predict model large.png --boxes large.csv --annotate drawn")
            .succeeds()
            .stderr
            .contains("whole scene")
    );
    assert!(workspace.c2net("predict model large.png").succeeds().stderr.contains("looks like a whole scene"));
    let drawn = image::open(workspace.path("drawn/000000-large.jpg")).unwrap().into_luma8();
    assert!(drawn.dimensions() == (2048, 500) && drawn[(1150, 300)][0] > 100 && drawn[(1150, 250)][0] < 20);
    assert_eq!(std::fs::read_dir(workspace.path("drawn")).unwrap().count(), 3);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_damaged_file_is_read_or_refused_by_name(file: prop::sample::Index, place: prop::sample::Index, length in 0..9usize, text in "[-0-9e. ,<>\"\n{]{0,4}") {
        let files: Vec<String> = in_every_format().into_values().collect();
        let mut damaged = file.get(&files).clone();
        let start = place.index(damaged.len());
        damaged.replace_range(start..damaged.len().min(start + length), &text);
        let workspace = Workspace::new();
        workspace.write("damaged", damaged);
        match Labels::read(&Source { paths: vec![workspace.path("damaged")], ..Source::default() }) {
            Ok(labels) => prop_assert!(labels.rows().all(|row| row.others.len() == labels.columns.len() && row.line > 0)),
            Err(error) => prop_assert!(error.to_string().contains("damaged")),
        }
    }
}
